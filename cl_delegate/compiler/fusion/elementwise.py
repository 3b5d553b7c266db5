"""Elementwise fusion: each elementwise node goes into the kernel of its latest producer."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from cl_delegate.compiler.fusion.groups import MAX_LINKED_OPERANDS, Group, has_room, is_expression
from cl_delegate.dtypes import computed_type
from cl_delegate.graph import Node
from cl_delegate.graph.editing import UseLists
from cl_delegate.ops.movement.rearrangement import pad_amounts, pads_with_zeros

_MAX_LINKED_NODES = 32


def group_nodes(
    uses: UseLists, views: Collection[Node], closed: Sequence[Group], fuse: bool
) -> list[Group]:
    """Group all nodes except views, in order. Keep the `closed` groups as they are.

    If `fuse` is set, walk backwards and add each node to the group that is its only reader.
    """
    closed_by_last_node = {group.nodes[-1]: group for group in closed}
    skipped = {*views, *(node for group in closed for node in group.nodes)}
    group_of: dict[Node | None, Group] = {}
    groups = []
    for node in reversed(uses.graph.nodes):
        if node in closed_by_last_node:
            groups.append(closed_by_last_node[node])
        if node in skipped:
            continue
        group = group_of.get(next(uses.readers(node.output), None)) if fuse else None
        if group is None or not _only_feeds(uses, node, group) or not _try_fuse(node, group):
            group = Group(None, [node]) if is_expression(node) else Group(node)
            groups.append(group)
        group_of[node] = group
    return groups[::-1]


def _only_feeds(uses: UseLists, node: Node, group: Group) -> bool:
    """Return whether only the group's expressions read the node's result, so it needs no store."""
    expressions = [each for each in group.linked if is_expression(each) and each.op != "COPY"]
    return uses.is_private(node.output, expressions)


def _try_fuse(node: Node, group: Group) -> bool:
    if node.op == "COPY" or len(node.outputs) > 1 or node.output.shape != group.result.shape:
        return False
    if is_expression(node) or _appends_zero_channels(node):
        linked = [node, *group.linked]
        if len(linked) > _MAX_LINKED_NODES or not has_room(linked, MAX_LINKED_OPERANDS):
            return False
        group.linked = linked
    elif group.anchor is None and computed_type(node.output.dtype) == computed_type(
        group.result.dtype
    ):
        group.anchor = node
    else:
        return False
    return True


def _appends_zero_channels(node: Node) -> bool:
    """Return whether the node only appends zero channels, which fused code can do as it reads."""
    if not pads_with_zeros(node) or not node.input(0).size:
        return False
    *others, last = pad_amounts(node)
    return last[0] == 0 and not any(map(any, others))
