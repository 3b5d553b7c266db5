"""The search of a model's tactics, and then its kernels, within a time budget."""

from __future__ import annotations

import dataclasses
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl import Environment
from cl_delegate.compiler.passes.specialization import specialize
from cl_delegate.compiler.pipeline import CompiledGraph
from cl_delegate.compiler.select.selection import Choice, Tactics
from cl_delegate.compiler.select.tuning_results import TuningResults, kernel_key, model_key
from cl_delegate.diagnostics.sample_data import sample_array
from cl_delegate.errors import DeviceError, UnsupportedError
from cl_delegate.graph import Graph, Node
from cl_delegate.ops.conv import winograd
from cl_delegate.ops.conv.convolution import FUSED_VARIANT_NAMES
from cl_delegate.options import Options
from cl_delegate.runtime.executor.constant_pool import ConstantPool
from cl_delegate.runtime.executor.inference_context import InferenceContext
from cl_delegate.runtime.plans.building import prepare
from cl_delegate.tuning.kernel_trial import KernelTrial

# A rival must take less than this fraction of the time, or the gain is within the noise.
_MODEL_MARGIN, _KERNEL_MARGIN = 0.99, 0.97
_COMPARISON_SECONDS = 0.3
# A candidate that is estimated to be this many times slower than the current one is not built.
_HOPELESS = 3.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuningOutcome:
    """The result of tuning. `results` is None if nothing was faster than before."""

    before_ms: float
    after_ms: float
    candidates: int
    rejected: int
    results: TuningResults | None

    @staticmethod
    def total(parts: Sequence[TuningOutcome]) -> TuningOutcome:
        """Combine the outcomes of a model's several plans."""
        found = [part.results for part in parts if part.results]
        merged = TuningResults(
            {key: entry for results in found for key, entry in results.kernels.items()},
            {key: entry for results in found for key, entry in results.models.items()},
        )
        return TuningOutcome(
            before_ms=sum(part.before_ms for part in parts),
            after_ms=sum(part.after_ms for part in parts),
            candidates=sum(part.candidates for part in parts),
            rejected=sum(part.rejected for part in parts),
            results=merged if found else None,
        )


@dataclasses.dataclass(frozen=True)
class _Build:
    tactics: Tactics
    compiled: CompiledGraph
    context: InferenceContext
    choices: dict[Node, Sequence[Choice]]


class Tuner:
    """A tuner that starts from the stored results, so tuning again never makes a model slower."""

    def __init__(
        self,
        graph: Graph,
        environment: Environment,
        options: Options,
        on_progress: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        self._graph, self._environment, self._options = graph, environment, options
        self._on_progress = on_progress
        self._inputs = [sample_array(v.shape, v.dtype, seed) for seed, v in enumerate(graph.inputs)]
        self._known = TuningResults.read(TuningResults.path_for(environment))
        self._candidates = self._rejected = 0
        self._start = time.monotonic()

    def tune(self, seconds: float) -> TuningOutcome:
        """Tune for about `seconds`. The first build and the last comparison may exceed that."""
        specialized = specialize(self._graph, [x.shape for x in self._inputs])
        first = self._build(self._known.tactics_for(specialized, self._options) or Tactics())
        expected = first.context.run(self._inputs)
        build_seconds = self._elapsed()

        best = first
        for change in self._changes(first):
            if self._elapsed() + build_seconds > seconds / 2:
                break
            begun = self._elapsed()
            best = self._better(best, dataclasses.replace(best.tactics, **change), expected)
            build_seconds = max(build_seconds, self._elapsed() - begun)

        found = self._tune_kernels(best, deadline=seconds - build_seconds - _COMPARISON_SECONDS)
        if found.kernels:
            self._known.kernels |= found.kernels
            tuned = self._better(best, best.tactics, expected)
            found, best = (TuningResults() if tuned is best else found), tuned
        found.models[model_key(specialized, self._options)] = dataclasses.asdict(best.tactics)
        before, after = self._compare(first, best)
        improved = best is not first and after < before
        return TuningOutcome(
            before_ms=1e3 * before,
            after_ms=1e3 * (after if improved else before),
            candidates=self._candidates,
            rejected=self._rejected,
            results=found if improved else None,
        )

    def _elapsed(self) -> float:
        seconds = time.monotonic() - self._start
        self._on_progress(seconds)
        return seconds

    def _changes(self, build: _Build) -> Iterator[dict[str, Any]]:
        """Yield changes of tactics to try, the most promising first."""
        steps, options, tactics = build.compiled.steps, self._options, build.tactics
        chained = [step.target.group_size for step in steps if step.target.chained]
        alone = [step.target.group_size for step in steps if not step.target.chained]
        limit = self._environment.device.limits.max_work_group_size
        if chained:
            yield from (
                {"chain_group_size": n} for n in (256, 512) if n != chained[0] and n <= limit
            )
        if alone:
            yield from ({"group_size": n} for n in (128, 64, 256) if n != alone[0] and n <= limit)
        if not tactics.separable or any(step.variant in FUSED_VARIANT_NAMES for step in steps):
            yield {"separable": not tactics.separable}
        has_winograd = any(step.variant == winograd.VARIANT for step in steps)
        if options.conv_variant is None and (has_winograd or not tactics.winograd):
            yield {"winograd": not tactics.winograd}
        if options.chaining is None and (chained or not tactics.chaining):
            yield {"chaining": not tactics.chaining}
        if options.storage is None and not chained:
            storages = (None, "TEXTURE_2D", "IMAGE_BUFFER", "BUFFER")
            yield from ({"storage": name} for name in storages if name != tactics.storage)

    def _build(self, tactics: Tactics) -> _Build:
        offered: dict[Node, Sequence[Choice]] = {}

        def choose(node: Node, choices: Sequence[Choice]) -> Choice:
            offered[node] = choices
            return self._known.choose(node, choices)

        shapes, constants = [x.shape for x in self._inputs], ConstantPool(self._environment.context)
        built = prepare(
            self._graph,
            shapes,
            self._environment,
            self._options,
            constants,
            tactics=tactics,
            chooser=choose,
        )
        return _Build(tactics, built.compiled, built.context, offered)

    def _better(self, best: _Build, tactics: Tactics, expected: Sequence[NDArray[Any]]) -> _Build:
        self._candidates += 1
        try:
            rival = self._build(tactics)
            right = all(map(self._agrees, rival.context.run(self._inputs), expected))
        except (DeviceError, UnsupportedError):
            right = False
        if not right:
            self._rejected += 1
            return best
        before, after = self._compare(best, rival)
        return rival if after < _MODEL_MARGIN * before else best

    def _agrees(self, found: NDArray[Any], wanted: NDArray[Any]) -> bool:
        """Compare outputs loosely: rounding accumulates, and near ties may flip a few elements."""
        if wanted.dtype.kind != "f" or not wanted.size:
            return np.array_equal(found, wanted)
        max_abs = np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-3)
        tolerance = (5e-3 if self._options.precision == "f32" else 5e-2) * max_abs
        return bool(
            np.isclose(found, wanted, rtol=0, atol=tolerance, equal_nan=True).mean() >= 0.999
        )

    def _compare(self, *builds: _Build) -> list[float]:
        """Return each build's median seconds per run.

        Alternate between the builds, so that load affects all alike, in bursts that warm the
        caches.
        """
        times: list[list[float]] = [[] for _ in builds]
        deadline = time.monotonic() + _COMPARISON_SECONDS
        while not times[0] or time.monotonic() < deadline:
            for build, own in zip(builds, times, strict=True):
                build.context.run(self._inputs)
                for _ in range(3):
                    start = time.perf_counter()
                    build.context.run(self._inputs)
                    own.append(time.perf_counter() - start)
        return [statistics.median(own) for own in times]

    def _tune_kernels(self, build: _Build, deadline: float) -> TuningResults:
        """Try each distinct operation's candidates round-robin, largest output first."""
        found, steps = TuningResults(), build.compiled.steps
        distinct = {kernel_key(step.group.lead, step.target): step for step in steps}
        searches = [
            self._search(
                KernelTrial(self._environment, build.compiled, step), step.group.lead, build, found
            )
            for step in sorted(distinct.values(), key=lambda step: -step.group.result.size)
        ]
        while searches and self._elapsed() < deadline:
            search = searches.pop(0)
            if next(search, False):
                searches.append(search)
        return found

    def _search(
        self, trial: KernelTrial, node: Node, build: _Build, found: TuningResults
    ) -> Iterator[bool]:
        current = self._known.choose(node, build.choices[node])
        rivals = _most_promising([c for c in build.choices[node] if c is not current], current)
        if not rivals or (best := trial.seconds(current)) is None:
            return
        for rival in rivals:
            seconds = trial.seconds(rival)
            self._candidates += 1
            self._rejected += seconds is None
            if seconds is not None and seconds < _KERNEL_MARGIN * best:
                best = seconds
                found.record(node, rival)
            yield True


def _most_promising(choices: list[Choice], current: Choice) -> list[Choice]:
    """Return the choices worth trying, cheapest first.

    On a CPU, estimates are too rough to drop any.
    """
    bound = _HOPELESS * current.candidate.cycles if current.target.is_gpu else np.inf
    hopeful = [choice for choice in choices if choice.candidate.cycles < bound]
    return sorted(hopeful, key=lambda choice: choice.candidate.cycles)
