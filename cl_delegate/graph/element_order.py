"""Tracking of the order of a tensor's elements through reshapes, transposes and broadcasts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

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
