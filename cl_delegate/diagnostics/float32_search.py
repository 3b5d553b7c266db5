"""The search for a small set of nodes that, kept in float32, make half precision accurate.

A node's own error says little about its effect, since later layers may amplify or damp it. So a
group's effect is measured by running the model with only that group in half.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Collection, Sequence

# The errors of the groups that stay in half may add up to this fraction of the tolerance.
_MARGIN = 0.5
_MAX_PRUNING_TRIALS = 24  # Each trial may build a whole chain.


def find_float32_nodes(
    candidates: Sequence[int],
    effect: Callable[[Collection[int]], float],
    suffices: Callable[[Collection[int]], bool],
) -> list[int]:
    """Return the nodes to keep in float32, by repeatedly bisecting the most harmful group.

    `effect(nodes)` is the error with only those in half, as a fraction of the tolerance.
    `suffices(nodes)` says whether the model is accurate with those in float32, which it must be
    with all candidates.
    """
    kept: dict[int, float] = {}  # Maps each node to its effect.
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
        # If one half causes little of the error, assume that the other causes the rest.
        is_plain = late_share < -share / 3 < math.inf and len(early) > 1
        heapq.heappush(groups, (-late_share, late))
        heapq.heappush(groups, (share if is_plain else -effect(early), early))
    # If the effects did not add up, as with near ties, some kept nodes may be unnecessary.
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
