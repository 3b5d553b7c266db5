"""Tracking of the order of a tensor's elements through reshapes, transposes and broadcasts."""

from __future__ import annotations

import bisect
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cl_delegate.graph import Shape

# Nested loops, the outermost first, as (count, step in the source's elements). They visit the
# source in the row-major order of the result, so a reshape leaves them as they are.
Loops = tuple[tuple[int, int], ...]


def merged(loops: Iterable[tuple[int, int]]) -> Loops:
    """Merge adjacent loops into a canonical form, so that equal orders compare equal."""
    kept: list[tuple[int, int]] = []
    for count, step in loops:
        if kept and kept[-1][1] == count * step:
            kept[-1] = (kept[-1][0] * count, step)
        elif count > 1:
            kept.append((count, step))
    return tuple(kept)


def transposed(loops: Loops | None, shape: Shape, permutation: Sequence[int]) -> Loops | None:
    """Return the loops after transposing a tensor of `shape`, or None if there are none."""
    if (axes := _by_axis(loops, shape)) is None:
        return None
    return merged(loop for axis in permutation for loop in axes[axis])


def broadcast(loops: Loops | None, shape: Shape, larger: Shape) -> Loops | None:
    """Return the loops after broadcasting `shape` to `larger`, or None if there are none."""
    if (axes := _by_axis(loops, (1,) * (len(larger) - len(shape)) + shape)) is None:
        return None
    pairs = zip(axes, larger, strict=True)
    return merged(loop for own, size in pairs for loop in own or [(size, 0)])


def _by_axis(loops: Loops | None, shape: Shape) -> list[list[tuple[int, int]]] | None:
    """Divide the loops among the axes of a shape that is not empty."""
    if loops is None:
        return None
    pending, axes = list(reversed(loops)), []
    for size in shape:
        own = []
        while size > 1:
            count, step = pending.pop()
            if count > size and count % size == 0:
                pending.append((count // size, step))
                count, step = size, step * (count // size)
            if size % count:
                return None
            own.append((count, step))
            size //= count
        axes.append(own)
    return axes


class Selection(NamedTuple):
    """Some of a tensor's elements, in the order of `loops` from the flat index `origin`."""

    origin: int
    loops: Loops


def within(selected: Selection, origin: int, *axes: Loops) -> tuple[int, list[Loops]] | None:
    """Translate loops over a selection into loops over its tensor, or return None if none do that.

    A position in the selection has a digit for each of its loops. A loop translates if it only
    moves one digit forwards, and all loops together make no digit overflow.
    """
    digits = list(reversed(merged(selected.loops)))
    weights = [1, *itertools.accumulate((count for count, _ in digits), operator.mul)]
    highest = [
        origin // weight % count for weight, (count, _) in zip(weights, digits, strict=False)
    ]
    start = selected.origin + sum(map(operator.mul, highest, (step for _, step in digits)))
    translated = []
    for axis in axes:
        pending, found = list(merged(axis)), list[tuple[int, int]]()
        while pending:
            count, step = pending.pop()
            if step == 0:
                found.append((count, 0))
                continue
            digit = bisect.bisect(weights, step) - 1
            if step < 0 or step % weights[digit]:
                return None
            size, stride = digits[digit][0], step // weights[digit]
            if (count - 1) * stride >= size:  # It goes on in the next digit.
                if size % stride or count % (size // stride):
                    return None
                pending.append((count // (size // stride), weights[digit + 1]))
                count = size // stride
            highest[digit] += (count - 1) * stride
            found.append((count, stride * digits[digit][1]))
        translated.append(merged(reversed(found)))
    fits = all(reached < count for reached, (count, _) in zip(highest, digits, strict=True))
    return (start, translated) if fits else None
