"""Finds few nodes that, kept in float32, make a model accurate in half precision.

A node's own error says little about its effect: the layers after it may amplify or damp it. So the
effect of a group of nodes is measured, by running the model with only that group in half.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Collection, Sequence

# The errors of the groups that stay in half may add up to this share of what is allowed.
_MARGIN = 0.5
_MAX_PRUNING_TRIALS = 24  # Each may build a whole chain.


def find_float32_nodes(
    candidates: Sequence[int],
    effect: Callable[[Collection[int]], float],
    suffices: Callable[[Collection[int]], bool],
) -> list[int]:
    """Halves the group with the largest effect, and keeps it once it is a single node.

    `effect(nodes)` is the error with those in half, as a share of what is allowed.
    `suffices(nodes)` says whether the model is right with those in float32, as it is with all.
    """
    kept: dict[int, float] = {}  # With the effect of each.
    groups = [(-effect(candidates), list(candidates))] if candidates else []
    budget, tried = _MARGIN, -1
    while groups:
        # Rounding errors are independent, so their squares add up.
        remaining = math.hypot(*(share for share, _ in groups))
        if remaining <= budget and len(kept) > tried:
            if suffices(kept):
                break
            budget, tried = remaining / 2 or budget, len(kept)
        share, group = heapq.heappop(groups)
        if len(group) == 1:
            kept[group[0]] = -share
            continue
        early, late = group[: len(group) // 2], group[len(group) // 2 :]
        late_share = effect(late)
        # Where one half explains little, the other needs no trial of its own.
        is_plain = late_share < -share / 3 < math.inf and len(early) > 1
        heapq.heappush(groups, (-late_share, late))
        heapq.heappush(groups, (share if is_plain else -effect(early), early))
    # Where the effects did not add up, as with a choice between near ties, nodes were kept blindly.
    doubtful = [node for node, share in kept.items() if share < _MARGIN and tried >= 0]
    return _without_needless(set(kept), sorted(doubtful), suffices)


def _without_needless(
    kept: set[int], doubtful: list[int], suffices: Callable[[Collection[int]], bool]
) -> list[int]:
    pending = [doubtful] if doubtful else []
    for _ in range(_MAX_PRUNING_TRIALS):
        if not pending:
            break
        group = pending.pop()
        if suffices(kept.difference(group)):
            kept.difference_update(group)
        elif len(group) > 1:
            pending += [group[: len(group) // 2], group[len(group) // 2 :]]
    return sorted(kept)
