"""Runs a signature whose outputs overwrite some of its inputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from cl_delegate.cl import Environment
from cl_delegate.cl.internals import resource_of
from cl_delegate.driver.lifetime import parent_of
from cl_delegate.errors import InputError, one_of
from cl_delegate.graph import Graph, Signature, StateSlot, Value
from cl_delegate.graph.state import with_state
from cl_delegate.runtime.executor.inference_context import Inputs
from cl_delegate.runtime.inputs import checked_input
from cl_delegate.runtime.session import Session
from cl_delegate.runtime.tensor import Tensor, dense_buffer_of, is_dense, overwrite


class InPlaceUpdates:
    """Holds the pairs of a signature's `in_place`, and the graphs that were made for them."""

    def __init__(self, signature: Signature, graph: Graph, pairs: Any) -> None:
        if not isinstance(pairs, Mapping):
            raise InputError(f"in_place maps names of outputs to names of inputs, not {pairs!r}")
        for role, known, given in (
            ("output", signature.outputs, list(pairs)),
            ("input", signature.inputs, list(pairs.values())),
        ):
            for name in given:
                if not isinstance(name, str) or name not in known:
                    names = one_of(map(repr, known))
                    raise InputError(
                        f"in_place names the {role} {name!r}; the signature has {names}"
                    )
            if len({known[name] for name in given}) < len(given):
                raise InputError(f"in_place names one {role} twice")
        self._updates = {signature.outputs[o]: signature.inputs[i] for o, i in pairs.items()}
        self._positions = frozenset(self._updates.values())
        for output, name in pairs.items():
            new, old = (
                graph.outputs[signature.outputs[output]],
                graph.inputs[signature.inputs[name]],
            )
            if (new.dtype, new.quantization) != (old.dtype, old.quantization):
                raise InputError(
                    f"the output {output!r} cannot overwrite the input {name!r}: "
                    "their types or scales differ"
                )

    def checked(
        self, given: Sequence[Any], expected: Sequence[Value], environment: Environment
    ) -> Inputs:
        """Check the inputs. One that is overwritten must be a Tensor with memory of its own."""
        inputs = []
        for position, (item, value) in enumerate(zip(given, expected, strict=True)):
            if position in self._positions:
                if not isinstance(item, Tensor) or not is_dense(item):
                    raise InputError(
                        f"input {value.name!r} is updated in place, so it must be a dense Tensor. "
                        "Make one with cl_delegate.tensor(array)."
                    )
                if item.dtype == np.float16 and value.dtype == np.float32:
                    value = dataclasses.replace(value, dtype=item.dtype)
            inputs.append(checked_input(item, value, environment))
        self._require_own_memory(inputs, expected)
        return inputs

    def run(self, session: Session, graph: Graph, inputs: Inputs, keep_on_gpu: bool) -> list[Any]:
        """Return all outputs, with the input Tensors in the places of those that overwrite them."""
        shapes = [item.shape for item in inputs]
        halves = frozenset(i for i in self._positions if inputs[i].dtype != graph.inputs[i].dtype)
        key: Hashable = graph, tuple(self._updates.items()), halves
        if key not in session.graphs_with_state:
            slots = {i: StateSlot(i, 0, i in halves) for i in self._positions}
            is_whole = _is_one_plan(graph, inputs)
            session.graphs_with_state[key] = (
                with_state(graph, slots, self._updates) if is_whole else None
            )
        if (updating := session.graphs_with_state[key]) is None:
            others = self._run_and_copy(session, graph, inputs, halves, keep_on_gpu)
        else:
            context = session.plans.get(updating, shapes).context  # State cannot be padded.
            others = context.run_resident(inputs) if keep_on_gpu else context.run(inputs)
        rest = iter(others)
        return [
            inputs[self._updates[position]] if position in self._updates else next(rest)
            for position in range(len(graph.outputs))
        ]

    def _run_and_copy(
        self, session: Session, graph: Graph, inputs: Inputs, halves: frozenset[int], keep: bool
    ) -> list[Any]:
        """Run a graph that takes several plans, and copy its results into the inputs."""
        if halves:
            raise InputError(
                f"input {graph.inputs[min(halves)].name!r} must be float32: a model with "
                "variables, control flow or sizes that depend on data cannot keep it in half"
            )
        results = session.context_for(graph, [x.shape for x in inputs]).run_resident(inputs)
        for output, position in self._updates.items():
            if results[output].shape != inputs[position].shape:
                raise InputError(
                    f"an output of the shape {results[output].shape} cannot overwrite the input "
                    f"{graph.inputs[position].name!r} of the shape {inputs[position].shape}"
                )
        for output, position in self._updates.items():
            overwrite(cast(Tensor, inputs[position]), results[output])
        others = [item for position, item in enumerate(results) if position not in self._updates]
        return others if keep else [item.numpy() for item in others]

    def _require_own_memory(self, inputs: Inputs, expected: Sequence[Value]) -> None:
        spans = sorted(
            (*_span(x), i) for i, x in enumerate(inputs) if isinstance(x, Tensor) and is_dense(x)
        )
        for index, (memory, _, end, position) in enumerate(spans):
            for other_memory, start, _, other in spans[index + 1 :]:
                if other_memory != memory or start >= end:
                    break
                if not self._positions.isdisjoint((position, other)):
                    raise InputError(
                        f"the inputs {expected[position].name!r} and {expected[other].name!r} "
                        "share memory, which one of them would overwrite"
                    )


def _is_one_plan(graph: Graph, inputs: Inputs) -> bool:
    # A stored model that runs no such signature needs neither, and they import every operator.
    from cl_delegate.compiler.control_flow.shape_inference import shape_determining_inputs
    from cl_delegate.compiler.control_flow.staging import is_plain
    from cl_delegate.compiler.passes.specialization import NeedsData, specialize

    if not is_plain(graph) or shape_determining_inputs(graph):
        return False
    try:
        specialize(graph, [item.shape for item in inputs])
    except NeedsData:
        return False
    return True


def _span(item: Tensor) -> tuple[int, int, int]:
    """Return the allocation that a Tensor lies in, and the range of its bytes there."""
    buffer = dense_buffer_of(item)
    handle, start = resource_of(buffer)
    if (parent := parent_of(handle)) is not None:
        handle, start = parent, start + handle.offset
    return handle.int_ptr, start, start + buffer.size_in_bytes
