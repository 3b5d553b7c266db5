"""Removes kernels that only move data, by letting their readers follow the strides."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from cl_delegate.cl.strided_descriptor import Strides
from cl_delegate.compiler.fusion.groups import Group
from cl_delegate.compiler.fusion.rules import Decline, Declines
from cl_delegate.compiler.storage import StorageMap, StridedView
from cl_delegate.graph import Node, Value, element_order
from cl_delegate.graph.element_order import Selection
from cl_delegate.ops import REGISTRY


def fold_moves(groups: Sequence[Group], storage: StorageMap, declines: Declines) -> list[Group]:
    """Make strided views of transposes, slices and broadcasts. Return the groups that are left."""
    shapes_read: dict[Value, dict[Value, None]] = collections.defaultdict(dict)
    for value in (v for group in groups for node in group.nodes for v in node.operands):
        shapes_read[storage.root(value)[0]][value] = None
    selections: dict[Value, tuple[Value, Selection]] = {}

    def fold(node: Node, selection: Selection) -> str | None:
        """Make the node's result a view, or return why it cannot be one."""
        owner, result = node.input(0), node.output
        if not storage.may_be_view(result):
            return "its result is an output, or a part of another tensor"
        if owner.state or storage.root(owner)[0].state:
            return "its input is state, which may be overwritten before its readers run"
        if storage.stored_type(owner) != storage.stored_type(result):
            return "it also converts its input to another type"
        if (earlier := selections.get(storage.root(owner)[0])) is not None:
            if (found := element_order.within(earlier[1], *selection)) is None:
                return "no strides describe it together with the move before it"
            owner, selection = earlier[0], Selection(found[0], found[1][0])
        views = {}
        for value in shapes_read[result]:
            if (strides := _strides(selection, value)) is None:
                return "the slices that its readers need are not contiguous in its input"
            views[value] = StridedView(owner, strides)
        selections[result] = owner, selection
        storage.add_strided_views(node, views)
        return None

    kept = []
    for group in groups:
        select = REGISTRY[group.lead.op].selection
        if select is None or group.linked or not group.result.size:
            kept.append(group)
        elif reason := fold(group.lead, select(group.lead)):
            kept.append(group)
            if declines is not None:
                declines.append(Decline(group.lead, reason))
    return kept


def _strides(selection: Selection, view: Value) -> Strides | None:
    """Locate the slices of the selection in a shape. Pairs of slices must stay whole as well."""
    axes = ((view.rows, view.channels),), ((view.channels, 1),)
    if view.channels % 4 or (found := element_order.within(selection, 0, *axes)) is None:
        return None
    origin, (rows, (*runs, (run, step))) = found
    together = 4 if view.slices % 2 else 8
    if step != 1 or any(n % together for n in (origin, run, *(s for _, s in (*rows, *runs)))):
        return None
    in_slices = [tuple((count, s // 4) for count, s in loops) for loops in (rows, runs)]
    return Strides(origin // 4, in_slices[0], (*in_slices[1], (run // 4, 1)))
