"""The fusion of a depthwise convolution with the pointwise one before or after it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from cl_delegate.compiler.fusion.groups import (
    MAX_LINKED_OPERANDS,
    NO_ROOM,
    Group,
    GroupIndex,
    has_room,
)
from cl_delegate.compiler.fusion.patterns import FollowedBy, Match, OneOf, Op, Pattern
from cl_delegate.compiler.fusion.rules import (
    Decline,
    Declines,
    Rule,
    accepted_matches,
    candidates,
    near_miss,
)
from cl_delegate.compiler.select.selection import Selector
from cl_delegate.compiler.storage import StorageMap
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops.conv.problem import (
    EXPANDED,
    SEPARABLE,
    Separable,
    groups_of,
    is_plain_depthwise,
    is_pointwise,
)

# The exchange rate of arena size for run time: saving a quarter of the arena may cost 5% of the
# time.
_MEMORY_WEIGHT = 0.2


def _depthwise(*source: Pattern) -> Op:
    return Op("DEPTHWISE_CONV_2D", *source, where=is_plain_depthwise, epilogue=True)


def _is_dense_pointwise(node: Node) -> bool:
    return groups_of(node) == 1 and is_pointwise(node)


def _condition(match: Match) -> str | None:
    first, second = match.parts
    return None if has_room(first.linked + second.linked, MAX_LINKED_OPERANDS + 1) else NO_ROOM


def _replacement(match: Match) -> Group:
    first, second = match.parts
    if first.lead.op == "CONV_2D":
        op, name, options = EXPANDED, "expansion", Separable(second.lead, first.lead)
    else:
        op, name, options = SEPARABLE, "depthwise", Separable(first.lead, second.lead)
    return Group(
        second.lead.derive(op, [first.lead.input(0)], second.lead.output, options),
        second.linked,
        fused_nodes=[*first.nodes, second.lead],
        inner_links=first.epilogue_as(name),
    )


_POINTWISE = Op("CONV_2D", where=_is_dense_pointwise, epilogue=True)
RULE = Rule(
    pattern=OneOf(_depthwise(_POINTWISE), FollowedBy(_depthwise(), _POINTWISE)),
    condition=_condition,
    replacement=_replacement,
)


class _Pair(NamedTuple):
    gain: float  # The cycles saved, which may be negative.
    parts: list[Group]
    fused: Group


def fuse_convolution_pairs(
    index: GroupIndex, selector: Selector, storage: StorageMap, declines: Declines
) -> list[Group]:
    """Apply the rule where that is faster, and where it costs little time and saves memory."""
    reasons, may_pay_later = {}, False
    for group in candidates(RULE, index):
        pair = _best_pair(index, group, selector)
        if pair and pair.gain > 0:
            index.replace(pair.parts, pair.fused)
            continue
        may_pay_later |= pair is not None and pair.gain > -math.inf
        if declines is not None and (reason := _reason(index, group, pair)):
            reasons[group] = reason
    groups = _lower_peak_memory(index, selector, storage) if may_pay_later else index.groups()
    if declines is not None:
        declines += [Decline(group.lead, reasons[group]) for group in groups if group in reasons]
    return groups


def _best_pair(index: GroupIndex, depthwise: Group, selector: Selector) -> _Pair | None:
    pairs = []
    for match in accepted_matches(RULE, index, depthwise.nodes[-1]):
        fused = RULE.replacement(match)
        gain = selector.gain_of_fusing(fused.lead, *(part.lead for part in match.parts))
        pairs.append(_Pair(gain, match.parts, fused))
    return max(pairs, key=lambda pair: pair.gain, default=None)


def _reason(index: GroupIndex, depthwise: Group, pair: _Pair | None) -> str | None:
    if pair is None:
        return near_miss(RULE, index, depthwise.nodes[-1])
    both = " and ".join(part.lead.label for part in pair.parts)
    if pair.gain == -math.inf:
        return f"no kernel for both {both} is offered on this device with these options"
    return f"one kernel for {both} would take an estimated {-pair.gain:,.0f} cycles more"


def _lower_peak_memory(index: GroupIndex, selector: Selector, storage: StorageMap) -> list[Group]:
    """Fuse pairs where memory use peaks, and return the best trade of memory against time."""
    graph = index.uses.graph
    best = groups = index.groups()
    first_peak, at_peak = _peak_memory(graph, groups, storage)
    cycles = sum(selector.least_cycles(group.lead) for group in groups)
    loss = most = 0.0
    while at_peak and (pair := _best_pair(index, at_peak, selector)) and pair.gain > -math.inf:
        index.replace(pair.parts, pair.fused)
        groups, loss = index.groups(), loss - pair.gain
        peak, at_peak = _peak_memory(graph, groups, storage)
        if (profit := _MEMORY_WEIGHT * (1 - peak / first_peak) * cycles - loss) > most:
            best, most = groups, profit
    return best


def _peak_memory(
    graph: Graph, groups: Sequence[Group], storage: StorageMap
) -> tuple[int, Group | None]:
    """Return the peak of live memory in bytes, and the group that runs at that point."""
    first_uses: dict[Value, int] = {}
    last_uses: dict[Value, int] = {}
    for time, group in enumerate(groups):
        first_uses.setdefault(storage.root(group.result)[0], time)
        last_uses |= {storage.root(v)[0]: time for node in group.nodes for v in node.operands}
    changes = [0] * (len(groups) + 1)
    for value in first_uses.keys() - set(graph.outputs):
        size = storage.descriptor(value).size_in_bytes
        changes[first_uses[value]] += size
        changes[last_uses.get(value, first_uses[value]) + 1] -= size
    alive = list(itertools.accumulate(changes))
    return max(alive), groups[alive.index(max(alive))] if max(alive) else None
