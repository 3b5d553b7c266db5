"""Sizes that depend on the lengths of the inputs, and where the real elements of a tensor lie.

A *point* is one choice of all the lengths, each from 1 to its capacity. A size that varies is a
table with an entry for every point, so a condition on sizes is proved by checking it at all of
them. The last point is the capacity itself.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cl_delegate.graph import Shape

# A number if it is the same at all points, and otherwise an array with an entry for each.
Size = Any


class Unprovable(Exception):
    """The padding might change a result, so the graph needs exact plans."""


def prove(condition: object, reason: str) -> None:
    if not condition:
        raise Unprovable(reason)


def varies(size: Size) -> bool:
    return isinstance(size, np.ndarray) and size.ndim > 0


def size_at(size: Size, point: int) -> int:
    return int(size[point] if varies(size) else size)


class Factor(NamedTuple):
    """A range of `capacity` indices, of which the first `size` are real."""

    capacity: int
    size: Size


@dataclasses.dataclass(frozen=True, eq=False)
class Axis:
    """An axis of a padded tensor, as the row-major product of its factors.

    A reshape from [batch, length, 8] to [rows, 8] leaves padding between the real rows, so that
    axis has two factors. Only the first factor can be free of padding.
    """

    factors: tuple[Factor, ...]

    @property
    def capacity(self) -> int:
        return math.prod(factor.capacity for factor in self.factors)

    @property
    def size(self) -> Size:
        return functools.reduce(operator.mul, (factor.size for factor in self.factors))

    @property
    def key(self) -> tuple[tuple[int, int], ...]:
        """Equal for equal axes of one domain, in which equal tables are one object."""
        return tuple((f.capacity, id(f.size) if varies(f.size) else 0) for f in self.factors)

    @property
    def is_padded(self) -> bool:
        return varies(self.factors[-1].size)

    @property
    def length(self) -> Size:
        """The size of an axis whose real elements must all come before its padding."""
        prove(len(self.factors) == 1, "padding lies between the real elements of an axis")
        return self.size


Layout = tuple[Axis, ...]


def whole(size: int) -> Axis:
    return Axis((Factor(size, size),))


def padded_axes(layout: Layout) -> list[int]:
    return [number for number, axis in enumerate(layout) if axis.is_padded]


def replaced(layout: Layout, number: int, *axes: Axis) -> Layout:
    return (*layout[:number], *axes, *layout[number + 1 :])


class Domain:
    """The points at which the padded graph is right. Each requirement can only narrow it.

    At the other points, the graph is either invalid or needs another plan.
    """

    def __init__(self, capacities: Shape) -> None:
        self.valid = np.ones(math.prod(capacities), bool)
        self._tables: dict[tuple[Any, bytes], Size] = {}
        grid = np.indices(capacities, np.int64).reshape(len(capacities), -1)
        self.variables = [self.prefix(lengths + 1) for lengths in grid]

    def require(self, condition: Any) -> None:
        self.valid &= condition
        prove(self.valid[-1], "it does not hold at the capacity")

    def settle(self, size: Size) -> Size:
        """Return a number if the size no longer varies. Equal tables become one object."""
        if not varies(size):
            return np.asarray(size).item()
        if (size == size[-1])[self.valid].all():
            return size[-1].item()
        key = size.dtype, size.tobytes()
        return self._tables.setdefault(key, np.frombuffer(key[1], size.dtype))

    def prefix(self, size: Size) -> Axis:
        """Return an axis with `size` real elements, and as much room as the capacity needs."""
        capacity = size_at(size, -1)
        if varies(size):
            size = size.astype(np.int64)
            self.require((min(1, capacity) <= size) & (size <= capacity))
        return Axis((Factor(capacity, self.settle(size)),))

    def product(self, factors: Iterable[Factor]) -> Axis:
        """Join factors into an axis. One that has no padding merges with the one before it."""
        merged = [Factor(1, 1)]
        for capacity, size in factors:
            if varies(size := self.settle(size)) and merged[-1].capacity > 1:
                merged.append(Factor(capacity, size))
            else:
                before = merged.pop()
                merged.append(Factor(before.capacity * capacity, self.settle(before.size * size)))
        return Axis(tuple(merged))

    def flattened(self, layout: Layout) -> Axis:
        return self.product(factor for axis in layout for factor in axis.factors)

    def same(self, first: Axis, *others: Axis) -> Axis:
        """Require that the axes have their real elements in the same places."""
        for other in others:
            if other is first:
                continue
            self.require(first.size == other.size)
            first, other = self.flattened((first,)), self.flattened((other,))
            alike = [f.capacity for f in first.factors] == [f.capacity for f in other.factors]
            prove(alike, "its operands are padded in different places")
            for one, two in zip(first.factors, other.factors, strict=True):
                self.require(one.size == two.size)
        return first

    def broadcast(self, *layouts: Layout) -> Layout:
        rank = max(map(len, layouts))
        columns = zip(*((whole(1),) * (rank - len(own)) + own for own in layouts), strict=True)
        return tuple(
            self.same(*([axis for axis in column if axis.capacity != 1] or column[:1]))
            for column in columns
        )

    def reshaped(self, layout: Layout, sizes: Sequence[Size]) -> Layout:
        """Return the layout after a row-major reshape to the real sizes `sizes`."""
        left, axes = list(self.flattened(layout).factors), []
        for size in reversed(sizes):
            room, taken = size_at(size, -1), list[Factor]()
            while room > 1:
                last = left.pop()
                if room % last.capacity:  # Only the inner part of it, which must be whole.
                    prove(last.capacity % room == 0, "it spreads the padding among real elements")
                    self.require(last.size % room == 0)
                    left.append(Factor(last.capacity // room, last.size // room))
                    last = Factor(room, room)
                taken.insert(0, last)
                room //= last.capacity
            axes.append(self.product(taken))
            self.require(axes[-1].size == size)
        return tuple(reversed(axes))
