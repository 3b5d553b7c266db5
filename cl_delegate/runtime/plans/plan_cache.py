"""Caches one model's loaded plans by graph, input shapes and shape-determining inputs."""

from __future__ import annotations

import collections
import dataclasses
import functools
import weakref
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl import Environment
from cl_delegate.compiler.control_flow.shape_inference import shape_determining_inputs
from cl_delegate.compiler.passes.specialization import NeedsData
from cl_delegate.compiler.select.selection import Choice
from cl_delegate.compiler.select.tuning_results import TuningResults
from cl_delegate.errors import DeviceError, ModelError, UnsupportedError
from cl_delegate.graph import Graph, Node, Shape, Value
from cl_delegate.options import Options
from cl_delegate.runtime.executor.constant_pool import ConstantPool, ResidentBlock
from cl_delegate.runtime.executor.inference_context import InferenceContext, load_plan
from cl_delegate.runtime.plans import quick_start
from cl_delegate.runtime.plans.building import prepare
from cl_delegate.runtime.plans.capacities import Capacities, Capacity
from cl_delegate.runtime.plans.padded_run import PaddedRun
from cl_delegate.runtime.plans.quick_start import QuickStart
from cl_delegate.runtime.plans.stored_plans import StoredPlans

# So many of a graph's first plans get kernels with their sizes as constants, and are stored.
_BAKED_PLANS = 2
_MIN_PLANS, _MAX_PLANS = 8, 512
_MAX_BYTES = 1 << 30

# A graph, followed by its input shapes and the values of its shape-determining inputs, or by a
# capacity.
_Key = tuple[Any, ...]


@dataclasses.dataclass(eq=False, kw_only=True)
class PlanSegment:
    """Holds the plan for as much of a graph as could be planned before running any of it.

    `rest` is the remainder, whose shapes depend on data that this segment computes.
    """

    context: InferenceContext
    inputs: list[Value]
    outputs: list[Value]
    rest: Graph | None
    host_bytes: int = 0  # Constants that were folded for `rest`.
    last_run: int = 0
    staging: list[NDArray[Any]] = dataclasses.field(default_factory=list)  # For padded inputs.

    @property
    def own_bytes(self) -> int:
        """The bytes of memory that the segment shares with no other plan."""
        io_bytes = sum(buffer.size for buffer in self.context.executable.io_buffers)
        return self.context.summary.arena_bytes + io_bytes + self.host_bytes

    @property
    def constant_blocks(self) -> set[ResidentBlock]:
        return set(self.context.executable.constants)


class PlanCache:
    """Keeps each graph's newest plan, and as many older ones as fit the bounds above."""

    def __init__(
        self,
        environment: Environment,
        options: Options,
        constants: ConstantPool,
        stored: StoredPlans | None,
    ) -> None:
        self.segments = collections.OrderedDict[
            _Key, PlanSegment
        ]()  # The least recently used first.
        self.runs = 0  # Counts the runs of staged graphs, whose latest plans are kept.
        self._environment, self._options = environment, options
        self._constants, self._stored = constants, stored
        self._plans_left = weakref.WeakKeyDictionary[Graph, int]()
        self._shape_inputs = weakref.WeakKeyDictionary[Graph, list[Value]]()
        self._capacities = weakref.WeakKeyDictionary[Graph, Capacities]()
        self._tilings: dict[Hashable, tuple[str, tuple[int, ...]]] = {}
        self._quick_start: QuickStart | None = None
        self._is_first_plan = True

    def shape_determining_inputs(self, graph: Graph) -> list[Value]:
        if graph not in self._shape_inputs:
            self._shape_inputs[graph] = shape_determining_inputs(graph)
        return self._shape_inputs[graph]

    def get(
        self, graph: Graph, shapes: Sequence[Shape], known: Mapping[Value, NDArray[Any]] = {}
    ) -> PlanSegment:
        """Return the graph's first segment. `known` has the values of shape-determining inputs."""
        self._end_quick_start()
        key = (graph, *shapes, *(data.tobytes() for data in known.values()))
        if (segment := self.segments.get(key)) is None:
            segment = self.segments[key] = self._build(graph, shapes, known)
            segment.last_run = self.runs
            self._evict()
        self.segments.move_to_end(key)
        segment.last_run = self.runs
        return segment

    def runner_for(
        self, graph: Graph, shapes: Sequence[Shape]
    ) -> InferenceContext | PaddedRun | QuickStart | None:
        """Return an exact plan or one for larger inputs, or None if the graph needs several."""
        own = tuple(shapes)
        if (self._is_first_plan or self._quick_start) and (quick := self._quick_runner(graph, own)):
            return quick
        if (graph, *own) in self.segments or self._options.bake_sizes is not None:
            return self._whole(graph, own)
        if (capacities := self._capacities.get(graph)) is None:
            capacities = self._capacities[graph] = Capacities(self._environment.device)
        while fit := capacities.fit(graph, own):
            if capacities.deserves_exact_plan(fit):
                self._plans_left[graph] = 1
                break
            if segment := self._padded(graph, fit.capacity):
                return PaddedRun(self._environment, segment.context, segment.staging, fit)
            capacities.drop(fit.capacity, for_good=True)
        context = self._whole(graph, own)
        if own != tuple(value.shape for value in graph.inputs):  # Those are often placeholders.
            capacities.note(own)
        return context

    def clear(self) -> None:
        self._quick_start = None
        self.segments.clear()
        self._capacities.clear()

    def adopt(self, graph: Graph, context: InferenceContext) -> None:
        """Add an already loaded plan of the whole graph at its declared shapes."""
        segment = PlanSegment(
            context=context, inputs=graph.inputs, outputs=graph.outputs, rest=None
        )
        self.segments[(graph, *(value.shape for value in graph.inputs))] = segment
        self._plans_left[graph] = _BAKED_PLANS - 1
        self._is_first_plan = False

    def _quick_runner(self, graph: Graph, shapes: tuple[Shape, ...]) -> QuickStart | None:
        """Return what runs a graph while its first plan is built, if anything should."""
        is_declared = shapes == tuple(value.shape for value in graph.inputs)
        environment, stored = self._environment, self._stored
        if (quick := self._quick_start) is not None:
            if quick.graph is graph and is_declared and quick.serves_next_run:
                return quick
        elif (
            is_declared
            and quick_start.is_wanted(graph, environment.device, self._options)
            and not (stored and stored.has(stored.key_for(graph, shapes)))
        ):
            build = functools.partial(self._restore_or_prepare, graph, shapes)
            self._quick_start = quick_start.start_quickly(graph, environment, build)
            if self._quick_start:
                return self._quick_start
        self._end_quick_start()
        return None

    def _end_quick_start(self) -> None:
        """Wait for the plan that is being built, if any. No other may be built beside it."""
        if (quick := self._quick_start) is not None and (context := quick.wait()) is not None:
            self.adopt(quick.graph, context)
        self._quick_start, self._is_first_plan = None, False

    def _whole(self, graph: Graph, shapes: Sequence[Shape]) -> InferenceContext | None:
        segment = self.get(graph, shapes)
        return segment.context if segment.outputs is graph.outputs else None

    def _padded(self, source: Graph, capacity: Capacity) -> PlanSegment | None:
        """Return a capacity's plan, or None if it is too large for the device."""
        if (segment := self.segments.get((source, capacity))) is not None:
            self.segments.move_to_end((source, capacity))
            return segment
        graph = capacity.graph
        assert graph is not None
        try:
            context = self._restore_or_prepare(graph, [value.shape for value in graph.inputs])
        except (DeviceError, ModelError, UnsupportedError):
            return None
        segment = PlanSegment(
            context=context, inputs=source.inputs, outputs=source.outputs, rest=None
        )
        if segment.own_bytes > self._budget():
            return None
        inputs = zip(capacity.shapes, source.inputs, strict=True)
        segment.staging = [np.zeros(shape, value.dtype) for shape, value in inputs]
        segment.host_bytes = sum(array.nbytes for array in segment.staging)
        self.segments[source, capacity], capacity.graph = segment, None
        self._evict()
        return segment

    def _build(
        self, source: Graph, shapes: Sequence[Shape], known: Mapping[Value, NDArray[Any]]
    ) -> PlanSegment:
        graph, outputs, rest = source, source.outputs, None
        if known:
            shapes = [s for v, s in zip(source.inputs, shapes, strict=True) if v not in known]
            graph = source.substituting(
                {v: dataclasses.replace(v, shape=x.shape, data=x.copy()) for v, x in known.items()}
            )
        left = 0 if known else self._plans_left.get(source, _BAKED_PLANS)
        make = self._restore_or_prepare if left > 0 else self._prepare_unbaked
        try:
            context = make(graph, shapes)
        except NeedsData as split:
            outputs, rest = split.ready.outputs, split.rest if split.rest.outputs else None
            context = make(split.ready, shapes)
        self._plans_left[source] = left - 1
        segment = PlanSegment(context=context, inputs=graph.inputs, outputs=outputs, rest=rest)
        if rest is not None:
            folded = _constants_of(rest) - _constants_of(source)
            segment.host_bytes = sum(value.size * value.dtype.itemsize for value in folded)
        return segment

    def _restore_or_prepare(self, graph: Graph, shapes: Sequence[Shape]) -> InferenceContext:
        options, environment, stored = self._options, self._environment, self._stored
        key = stored.key_for(graph, shapes) if stored else None
        if stored and (plan := stored.read(key)):
            return load_plan(environment, plan, self._constants, options.on_progress)
        _, plan, context = prepare(graph, shapes, environment, options, self._constants)
        if stored and key:
            stored.write(key, plan, lambda b: self._constants.content_of(b, environment.queue))
        return context

    def _prepare_unbaked(self, graph: Graph, shapes: Sequence[Shape]) -> InferenceContext:
        options, environment = self._options, self._environment
        if options.bake_sizes or options.chaining:
            return prepare(graph, shapes, environment, options, self._constants).context
        tuned = TuningResults.stored_for(environment) if options.use_tuning else TuningResults()

        def choose(node: Node, choices: Sequence[Choice]) -> Choice:
            """Give sizes within a factor of four one tiling, so that they share a program."""
            key = node.subgraph, node.index, node.op, node.output.size.bit_length() // 2
            offered = {(c.variant.name, c.candidate.tiling): c for c in choices}
            if self._tilings.get(key) not in offered:
                best = tuned.choose(node, choices)
                self._tilings[key] = best.variant.name, best.candidate.tiling
            return offered[self._tilings[key]]

        options = dataclasses.replace(options, bake_sizes=False)
        return prepare(graph, shapes, environment, options, self._constants, chooser=choose).context

    def _budget(self) -> int:
        device = self._environment.device
        budget = min(_MAX_BYTES, device.limits.global_memory_size // 8)
        # Gaps in the host's heap add up to half as much again.
        return budget * 2 // 3 if device.shares_host_memory else budget

    def _evict(self) -> None:
        budget = self._budget()
        while len(self.segments) > _MIN_PLANS:
            newest = {key[0]: segment for key, segment in self.segments.items()}
            spare = {key: p for key, p in self.segments.items() if p is not newest[key[0]]}
            if not spare or (
                len(spare) < _MAX_PLANS and _added_bytes(spare.values(), newest.values()) <= budget
            ):
                return
            # If even the oldest served the latest run, a loop needs more plans than fit. Dropping
            # the oldest would then lose each plan just before its next use.
            oldest = next(iter(spare))
            in_use = self.runs and spare[oldest].last_run >= self.runs - 1
            self._remove(next(reversed(spare)) if in_use else oldest)

    def _remove(self, key: _Key) -> None:
        """Remove a plan, and those of its `rest`, to which nothing else leads."""
        if isinstance(key[-1], Capacity):
            self._capacities[key[0]].drop(key[-1])
        if (rest := self.segments.pop(key).rest) is not None:
            for later in [later for later in self.segments if later[0] is rest]:
                self._remove(later)


def _added_bytes(spare: Collection[PlanSegment], kept: Collection[PlanSegment]) -> int:
    """Return the memory that removing the spare plans would free."""
    blocks = {block for segment in spare for block in segment.constant_blocks}
    blocks -= {block for segment in kept for block in segment.constant_blocks}
    return sum(segment.own_bytes for segment in spare) + sum(b.buffer.size_in_bytes for b in blocks)


def _constants_of(graph: Graph) -> set[Value]:
    return {value for node in graph.nodes for value in node.operands if value.data is not None}
