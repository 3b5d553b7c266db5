"""Decides what stays in float32 in half precision."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

from cl_delegate.compiler import value_ranges
from cl_delegate.compiler.selection import Choice, Chooser, Selector
from cl_delegate.errors import InputError, one_of
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops.conv_problem import SEPARABLE
from cl_delegate.ops.definition import Target
from cl_delegate.options import Options

# The input that must not be rounded: where it underflows, the result is wrong without bound.
_DELICATE_INPUT = {"LOG": 0, "SQRT": 0, "RSQRT": 0, "POW": 0, "BITCAST": 0}
_DELICATE_INPUT |= {"DIV": 1, "FLOOR_DIV": 1, "FLOOR_MOD": 1}


def require_named_nodes(main: Graph, options: Options) -> None:
    """For a model's whole main graph: the compiler may be handed only a part of it."""
    if absent := set(options.float32_nodes) - {node.index for node in main.nodes}:
        raise InputError(
            f"float32_nodes names {one_of(sorted(absent))}, which the model lacks; "
            f"it has {len(main.nodes)} nodes"
        )


def keep_in_float(graph: Graph, named: Collection[int]) -> set[Node]:
    """Marks the tensors of a simplified graph that half cannot be trusted to hold.

    Returns the nodes that must not round their weights or operands either.
    """
    ranges = value_ranges.estimate_ranges(graph)
    # A node that gives integers has one right answer, also if it is taken apart into float steps.
    results = {node.index: node.output for node in graph.nodes}
    exact = {index for index, value in results.items() if value.dtype.kind != "f" and index >= 0}
    whole = exact.union(named)
    delicate = _delicate_values(graph)
    unrounded = set()
    for node in graph.nodes:
        for value in node.outputs:
            at_risk = not ranges[value].fits_half or ranges[value].normalized or value in delicate
            value.keep_float |= at_risk or node.index in whole
        if not value_ranges.is_layer(node) or node.output.dtype.kind != "f":
            continue
        inputs_fit = all(ranges[value].fits_half for value in node.operands if value.data is None)
        if node.index in whole or not inputs_fit or not value_ranges.weights_fit_half(node, ranges):
            unrounded.add(node)
    return unrounded


def _delicate_values(graph: Graph) -> set[Value]:
    """Delicate inputs, and what passes a small value on to one, such as the sum with an epsilon."""
    found = set()
    for node in reversed(graph.nodes):
        if node.op in _DELICATE_INPUT:
            found.add(node.input(_DELICATE_INPUT[node.op]))
        makes_small_values = (
            value_ranges.is_layer(node)
            or value_ranges.is_bounded(node)
            or node.op in value_ranges.SQUARES
        )
        if not makes_small_values and not found.isdisjoint(node.outputs):
            found.update(node.operands)
    return found


class MixedSelector(Selector):
    """Gives the `unrounded` nodes the kernels and the weights of float32."""

    def __init__(
        self,
        targets: Sequence[Target],
        forced: str | None,
        chooser: Chooser,
        unrounded: Collection[Node],
    ) -> None:
        super().__init__(targets, forced, chooser)
        self._unrounded = unrounded

    def _choices_for(self, node: Node, target: Target) -> list[Choice]:
        parts = [node.options.depthwise, node.options.pointwise] if node.op == SEPARABLE else [node]
        if any(part in self._unrounded for part in parts):
            target = dataclasses.replace(target, half=False)
        return super()._choices_for(node, target)
