"""Joins each depthwise convolution with the pointwise one before or after it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from cl_delegate.compiler.fusion import MAX_LINKED_OPERANDS, Group, Link, has_room
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops.conv_problem import (
    EXPANDED,
    SEPARABLE,
    Separable,
    groups_of,
    is_plain_depthwise,
    is_pointwise,
)


def fuse_convolutions(
    graph: Graph, groups: list[Group], gain: Callable[[Node, Node, Node], float]
) -> list[Group]:
    """On the side where `gain(joined, first, second)` is larger, if it is positive."""
    consumers, outputs = graph.consumers(), set(graph.outputs)
    by_result = {group.result: group for group in groups}
    by_anchor = {group.anchor: group for group in groups}
    replaced: dict[Group, Group | None] = {}

    def is_private(value: Value) -> bool:
        return len(consumers[value]) == 1 and value not in outputs

    def is_free_pointwise(group: Group) -> bool:
        is_plain = group.lead.op == "CONV_2D" and groups_of(group.lead) == 1
        return is_plain and group not in replaced and is_pointwise(group.lead)

    def pairs(middle: Group) -> Iterator[tuple[Group, Group]]:
        source, result = middle.lead.input(0), middle.result
        before = by_result.get(source) if is_private(source) else None
        if before is not None and is_free_pointwise(before):
            yield before, middle
        after = by_anchor.get(consumers[result][0]) if is_private(result) else None
        if after is not None and is_free_pointwise(after):
            yield middle, after

    for group in groups:
        if not is_plain_depthwise(group.lead):
            continue
        best, most = None, 0.0
        for first, second in pairs(group):
            if has_room(first.linked + second.linked, MAX_LINKED_OPERANDS + 1):
                joined = _joined(first, second)
                if (gained := gain(joined.lead, first.lead, second.lead)) > most:
                    best, most = {first: None, second: joined}, gained
        replaced |= best or {}
    return [kept for group in groups if (kept := replaced.get(group, group))]


def _joined(first: Group, second: Group) -> Group:
    if first.lead.op == "CONV_2D":
        op, name, options = EXPANDED, "expansion", Separable(second.lead, first.lead)
    else:
        op, name, options = SEPARABLE, "depthwise", Separable(first.lead, second.lead)
    return Group(
        second.lead.derive(op, [first.lead.input(0)], second.lead.output, options),
        second.linked,
        joined=[*first.nodes, second.lead],
        inner_links=[Link.after(first.lead.output, first.linked, name)] if first.linked else [],
    )
