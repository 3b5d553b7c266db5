"""Inlining of composites' decompositions, within limits on size and depth."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from cl_delegate.errors import ModelError, UnsupportedError
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops.definition import refuse_if, require
from cl_delegate.ops.movement.constants import ShapeOptions
from cl_delegate.ops.movement.reshaping import ReshapeOptions
from cl_delegate.ops.stateful.control import COMPOSITE, check_call

# Composites that call each other many times could otherwise make a small file expand without end.
MAX_INLINED_NODES = 200_000
MAX_NESTING = 32


@dataclasses.dataclass(eq=False, kw_only=True)
class InlinedNode(Node):
    original: Node  # The decomposition's own node, of which each call has a copy.


class _Extent(NamedTuple):
    depth: int  # The deepest nesting of calls below the graph.
    nodes: int  # The number of nodes with composites inlined.


# Cached, since many graphs may call the same large one.
_extents = weakref.WeakKeyDictionary[Graph, _Extent]()


def require_bounded_nesting(graph: Graph) -> None:
    _extent(graph, 0)


def _extent(graph: Graph, level: int) -> _Extent:
    if graph not in _extents and level <= MAX_NESTING:
        depth, nodes = 0, len(graph.nodes)
        for node in graph.nodes:
            for callee in node.callees:
                inner = _extent(callee, level + 1)
                depth = max(depth, 1 + inner.depth)
                nodes += inner.nodes if node.op == COMPOSITE else 0
        _extents[graph] = _Extent(depth, nodes)
    fits = graph in _extents and level + _extents[graph].depth <= MAX_NESTING
    require(fits, f"its subgraphs call each other in a circle, or over {MAX_NESTING} deep")
    return _extents[graph]


def decompositions_in(graph: Graph) -> list[Graph]:
    """Return each graph that inlining would copy into this one, at any depth."""
    found, seen = [graph], {graph}
    for caller in found:
        for node in caller.nodes:
            if node.op == COMPOSITE and not seen.issuperset(node.callees):
                found += node.callees
                seen.update(node.callees)
    return found[1:]


def inline_composites(nodes: Iterable[Node], keep: Callable[[Node], bool]) -> Iterator[Node]:
    """Yield the nodes with every composite inlined, except the valid ones that `keep` accepts."""
    total = 0
    for node in nodes:
        if node.op != COMPOSITE:
            yield node
            continue
        try:
            total += sum(_extent(body, 1).nodes for body in node.callees)
            require(total <= MAX_INLINED_NODES, f"it has over {MAX_INLINED_NODES} nodes")
            _check(node)
            parts = None if keep(node) else _copy_of_decomposition(node)
        except (ModelError, UnsupportedError) as error:
            raise type(error)(f"{node.label}: {error}") from None
        yield from [node] if parts is None else inline_composites(parts, keep)


def _check(call: Node) -> None:
    refuse_if(call.refusal, call.refusal or "")
    for value in (*call.operands, *call.outputs):
        refuse_if(
            value.refusal and not value.is_handle, f"its tensor {value.name!r} {value.refusal}"
        )
    check_call(call)
    (body,) = call.callees
    pairs = zip((*call.operands, *call.outputs), (*body.inputs, *body.outputs), strict=True)
    for outer, inner in pairs:
        refuse_if(outer.quantization != inner.quantization, "its decomposition has other scales")


def _copy_of_decomposition(call: Node) -> list[Node]:
    """Copy a composite's body, wired to the call's inputs and outputs and under its node index.

    Variable tensors are not copied, because all calls of a subgraph share its state.
    """
    (body,) = call.callees
    scope = dict(zip(body.inputs, call.operands, strict=True))
    results = list(zip(body.outputs, call.outputs, strict=True))
    destinations = {inner: outer for inner, outer in results if not outer.is_variable}

    def current(value: Value) -> Value:
        return value if value.is_variable else scope.get(value, value)

    nodes: list[Node] = []
    for node in body.nodes:
        inputs = [value and current(value) for value in node.inputs]
        for value in node.outputs:
            require(value.is_variable or value not in scope, "it overwrites a tensor")
            scope[value] = destinations.get(value) or dataclasses.replace(value, data=None)
        copy = InlinedNode(**vars(node), original=node)
        copy.inputs, copy.outputs = inputs, list(map(current, node.outputs))
        copy.index, copy.subgraph = call.index, call.subgraph
        nodes.append(copy)
    for inner, outer in results:
        if current(inner) is not outer:  # An input, a constant, or a result that is listed twice.
            nodes += _identity(call, current(inner), outer)
    return nodes


def _identity(call: Node, source: Value, result: Value) -> list[Node]:
    """Reshape the source to its own shape, which is not known yet. A later pass removes that."""
    shape = Value(f"{result.name}/shape", (len(source.shape),), np.dtype(np.int32))
    return [
        call.derive("SHAPE", [source], shape, ShapeOptions()),
        call.derive("RESHAPE", [source, shape], result, ReshapeOptions()),
    ]
