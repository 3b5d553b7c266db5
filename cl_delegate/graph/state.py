"""State in place: inputs that the graph's outputs overwrite, in memory that the caller owns."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from cl_delegate.graph import Graph, Node, StateSlot, Value


def with_state(graph: Graph, slots: Mapping[int, StateSlot], updates: Mapping[int, int]) -> Graph:
    """Return a copy of the graph in which some inputs are state.

    `slots` places the inputs, by their positions. `updates` maps the position of an output to that
    of the input which it overwrites. A plan returns only the other outputs.
    """
    inputs = {i: dataclasses.replace(graph.inputs[i], state=slot) for i, slot in slots.items()}
    graph = graph.substituting({graph.inputs[i]: value for i, value in inputs.items()})
    for output, position in updates.items():
        graph.nodes.append(store_node(graph.outputs[output], inputs[position]))
        graph.outputs[output] = graph.nodes[-1].output
    return graph


def store_node(source: Value, state: Value) -> Node:
    """Create the node that overwrites an input. It must come after all readers of that input."""
    stored = Value(f"{state.name}/updated", state.shape, source.dtype, state=state.state)
    return Node("COPY", [source], [stored])


def stored_bytes(value: Value) -> int:
    """Count the bytes of a state tensor."""
    assert value.state is not None
    return value.size * (2 if value.state.half else value.dtype.itemsize)
