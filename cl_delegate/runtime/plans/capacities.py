"""Decides which capacity, if any, serves a graph's input shapes."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Iterator

from cl_delegate.cl import CLDevice
from cl_delegate.compiler.capacity.layouts import Layout, Unprovable, size_at
from cl_delegate.compiler.capacity.padding import Padding, Variable, pad_graph
from cl_delegate.errors import ModelError, UnsupportedError
from cl_delegate.graph import Graph, Shape

Shapes = tuple[Shape, ...]

# The proof has a table entry for each combination of lengths.
_MAX_POINTS = 1 << 20
_LEAST_CAPACITY = 8
_MAX_CAPACITIES, _MAX_FITS, _MAX_HISTORY = 32, 4096, 16
# The arithmetic operations that a compute unit does while a plan is built, roughly. A GPU's plan
# has kernels of its own, which take seconds to build; a CPU's plans share theirs.
_BUILD_WORK_ON_GPU, _BUILD_WORK_ON_CPU = 2e11, 3e10
# Padding on the host costs at least this share of a build in each run.
_LEAST_WASTE = 1e-5
# A capacity that wastes more than this share in one run would soon be replaced.
_MOST_WASTE = 0.25


@dataclasses.dataclass(eq=False)
class Capacity:
    """The largest input shapes of a padded plan. `graph` is dropped once that plan is built."""

    shapes: Shapes
    variables: tuple[Variable, ...]
    graph: Graph | None
    padding: Padding

    def point_of(self, shapes: Shapes) -> int | None:
        """Return the index of those shapes in the tables, or None if the plan cannot run them."""
        point, expected = 0, [list(shape) for shape in self.shapes]
        if list(map(len, shapes)) != list(map(len, expected)):
            return None
        for variable in self.variables:
            position, axis = variable[0]
            length, room = shapes[position][axis], self.shapes[position][axis]
            if not 0 < length <= room:
                return None
            point = point * room + length - 1
            for position, axis in variable:
                expected[position][axis] = length
        fits = tuple(map(tuple, expected)) == shapes and self.padding.valid[point]
        return point if fits else None


class Fit:
    """One set of input shapes within a capacity."""

    def __init__(self, capacity: Capacity, shapes: Shapes, point: int) -> None:
        self.capacity, self.point = capacity, point
        work = capacity.padding.work
        self.waste, self.wasted = float(work[-1] - work[point]), 0.0
        self.closer = _rounded(shapes, capacity.variables, significant_bits=2)
        closer_point = capacity.point_of(self.closer)
        self.closer_saves = 0.0 if closer_point is None else float(work[-1] - work[closer_point])
        self.numbers = [table[point] for table in capacity.padding.numbers]

    @functools.cached_property
    def output_shapes(self) -> list[Shape]:
        return list(map(self.shape_of, self.capacity.padding.outputs))

    def shape_of(self, layout: Layout) -> Shape:
        return tuple(
            [math.prod([size_at(f.size, self.point) for f in axis.factors]) for axis in layout]
        )


class Capacities:
    """Tracks the shapes that one graph is called with, and the capacities that serve them.

    A closer plan is made only once the work that padding has wasted would have paid for it. The
    work is counted, not timed, so the same calls always get the same plans.
    """

    def __init__(self, device: CLDevice) -> None:
        per_unit = _BUILD_WORK_ON_GPU if device.is_gpu else _BUILD_WORK_ON_CPU
        self._build_work = per_unit * device.limits.compute_units
        self._history = collections.deque[Shapes](maxlen=_MAX_HISTORY)
        self._capacities: list[Capacity] = []
        self._fits: dict[Shapes, Fit] = {}
        self._savings: dict[Shapes, float] = collections.defaultdict(float)
        self._unprovable: set[tuple[Variable, ...]] = set()
        self._refused: set[Shapes] = set()

    def note(self, shapes: Shapes) -> None:
        """Remember shapes that got an exact plan."""
        self._history.append(shapes)

    def fit(self, graph: Graph, shapes: Shapes) -> Fit | None:
        """Return where a run at those shapes goes, or None if no capacity can serve it."""
        fit = self._fits.get(shapes) or self._best_fit(shapes) or self._grow(graph, shapes)
        if fit is None:
            return None
        if fit.closer_saves:
            self._savings[fit.closer] += fit.closer_saves
            if self._savings[fit.closer] >= self._build_work:
                del self._savings[fit.closer]
                if self._add(graph, fit.closer, fit.capacity.variables, shapes):
                    fit = self._best_fit(shapes) or fit
        fit.wasted += fit.waste + _LEAST_WASTE * self._build_work
        return fit

    def deserves_exact_plan(self, fit: Fit) -> bool:
        return fit.wasted >= self._build_work

    def drop(self, capacity: Capacity, *, for_good: bool = False) -> None:
        self._capacities = [other for other in self._capacities if other is not capacity]
        self._fits.clear()
        if for_good:
            self._refused.add(capacity.shapes)

    def _best_fit(self, shapes: Shapes) -> Fit | None:
        for capacity in self._capacities:  # The cheapest comes first.
            if (point := capacity.point_of(shapes)) is not None:
                if len(self._fits) >= _MAX_FITS:
                    self._fits.clear()
                fit = self._fits[shapes] = Fit(capacity, shapes, point)
                return fit
        return None

    def _grow(self, graph: Graph, shapes: Shapes) -> Fit | None:
        ranks = list(map(len, shapes))
        earlier = [own for own in self._history if list(map(len, own)) == ranks and own != shapes]
        if not earlier or not all(map(math.prod, shapes)):
            return None
        variables = _variables_of([shapes, *earlier])
        for capacity in _candidates(shapes, earlier, variables):
            if self._add(graph, capacity, variables, shapes, earlier):
                self.note(shapes)
                return self._best_fit(shapes)
        return None

    def _add(
        self,
        graph: Graph,
        capacity: Shapes,
        variables: tuple[Variable, ...],
        shapes: Shapes,
        others: list[Shapes] | None = None,
    ) -> bool:
        """Add a capacity if it serves `shapes`.

        One that is made for `others` too must serve one of them, and not be far too large.
        """
        points = math.prod(capacity[position][axis] for (position, axis), *_ in variables)
        is_hopeless = variables in self._unprovable or capacity in self._refused
        if is_hopeless or points > _MAX_POINTS or len(self._capacities) >= _MAX_CAPACITIES:
            return False
        try:
            added = Capacity(capacity, variables, *pad_graph(graph, capacity, variables))
        except (Unprovable, ModelError, UnsupportedError) as error:
            self._refused.add(capacity)
            if isinstance(error, Unprovable) and all(
                known.variables != variables for known in self._capacities
            ):
                self._unprovable.add(variables)  # No other size is likely to do better.
            return False
        if (point := added.point_of(shapes)) is None:
            return False
        if others and (
            all(added.point_of(other) is None for other in others)
            or Fit(added, shapes, point).waste > _MOST_WASTE * self._build_work
        ):
            return False
        self._capacities.append(added)
        self._capacities.sort(key=lambda each: each.padding.work[-1])
        self._fits.clear()
        return True


def _variables_of(calls: list[Shapes]) -> tuple[Variable, ...]:
    """Group the axes whose size has changed. Those that were always equal share a length."""
    groups = collections.defaultdict(list)
    for position, shapes in enumerate(zip(*calls, strict=True)):
        for axis, sizes in enumerate(zip(*shapes, strict=True)):
            if len(set(sizes)) > 1:
                groups[sizes].append((position, axis))
    return tuple(map(tuple, groups.values()))


def _candidates(
    shapes: Shapes, earlier: list[Shapes], variables: tuple[Variable, ...]
) -> Iterator[Shapes]:
    """Yield room to grow, and then the largest sizes so far, for a model with a limit."""
    calls = zip(shapes, *earlier, strict=True)
    largest = tuple(tuple(map(max, *own)) for own in calls)
    roomy = _rounded(largest, variables, significant_bits=1)
    yield from dict.fromkeys([roomy, largest, _rounded(shapes, variables, significant_bits=1)])


def _rounded(shapes: Shapes, variables: tuple[Variable, ...], significant_bits: int) -> Shapes:
    """Round each length up: to a power of two with one bit, or also 1.5 times one with two."""
    result = [list(shape) for shape in shapes]
    for variable in variables:
        for position, axis in variable:
            length = max(shapes[position][axis], _LEAST_CAPACITY)
            unit = 1 << (length.bit_length() - significant_bits)
            result[position][axis] = -(-length // unit) * unit
    return tuple(map(tuple, result))
