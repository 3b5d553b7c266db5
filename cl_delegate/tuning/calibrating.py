"""Times some of a model's candidates, and fits the cost model to this device."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import random
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cl_delegate.cl import Environment
from cl_delegate.compiler.pipeline import compile_graph
from cl_delegate.compiler.select.selection import Choice, cheapest
from cl_delegate.graph import Graph, Node
from cl_delegate.ops.cost.calibration import Calibration
from cl_delegate.options import Options
from cl_delegate.tuning.kernel_trial import KernelTrial

# With fewer, a fit follows the noise.
MIN_SAMPLES = 24
_SAMPLES_PER_OPERATION = 8
# Candidates that are estimated to be further behind the best than this teach little.
_WITHIN = 4.0
# The weight of a factor's logarithm in the fit, which keeps it near 1 unless samples disagree.
_STIFFNESS = 0.3
_FOLDS, _ITERATIONS = 4, 40


class Sample(NamedTuple):
    operation: int
    kernel: str
    cycles: dict[str, float]  # The estimate's part from each term, before any calibration.
    seconds: float


class Fit(NamedTuple):
    """The regrets say how much longer the estimated best candidates take than the fastest ones.

    They are fractions, and `regret` is from operations that its fit has not seen.
    """

    calibration: Calibration
    default_regret: float
    regret: float


def take_samples(
    graphs: Sequence[Graph],
    environment: Environment,
    options: Options,
    seconds: float,
    on_progress: Callable[[], None],
) -> list[Sample]:
    deadline, generator = time.monotonic() + seconds, random.Random(0)
    options = dataclasses.replace(options, chaining=False, use_tuning=False)
    offered: dict[Node, Sequence[Choice]] = {}

    def choose(node: Node, choices: Sequence[Choice]) -> Choice:
        offered[node] = choices
        return cheapest(node, choices)

    operations = []
    for graph in graphs:
        shapes = [value.shape for value in graph.inputs]
        compiled = compile_graph(graph, shapes, environment, options, chooser=choose)
        for step in compiled.steps:
            if len(choices := _to_time(offered.get(step.group.lead, ()), generator)) > 1:
                operations.append((KernelTrial(environment, compiled, step), choices))
    generator.shuffle(operations)
    samples: list[Sample] = []
    for number, (trial, choices) in enumerate(operations):
        for choice in choices:
            if time.monotonic() > deadline:
                return samples
            on_progress()
            if (work := choice.candidate.work) and (taken := trial.seconds(choice)):
                samples.append(Sample(number, work.kernel, choice.target.costs.parts(work), taken))
    return samples


def _to_time(choices: Sequence[Choice], generator: random.Random) -> list[Choice]:
    """Return the best estimate of each kernel, and then random others."""
    ranked = sorted((c for c in choices if c.candidate.work), key=lambda c: c.candidate.cycles)
    near = [c for c in ranked if c.candidate.cycles <= _WITHIN * ranked[0].candidate.cycles]
    best = {choice.variant.name: choice for choice in reversed(near)}
    firsts = [choice for choice in near if best[choice.variant.name] is choice]
    others = [choice for choice in near if best[choice.variant.name] is not choice]
    generator.shuffle(others)
    return [*firsts, *others][:_SAMPLES_PER_OPERATION]


def fit(samples: Sequence[Sample]) -> Fit:
    """Fit all samples, and judge the method on each part of them with a fit of the other parts."""
    default = [_estimate(sample, Calibration()) for sample in samples]
    held_out: dict[int, float] = {}
    for fold in range(_FOLDS):
        fitted = _fitted([sample for sample in samples if sample.operation % _FOLDS != fold])
        own = (i for i, sample in enumerate(samples) if sample.operation % _FOLDS == fold)
        held_out |= {i: _estimate(samples[i], fitted) for i in own}
    estimates = [held_out[i] for i in range(len(samples))]
    return Fit(_fitted(samples), _regret(samples, default), _regret(samples, estimates))


def _estimate(sample: Sample, calibration: Calibration) -> float:
    return sum(part * calibration.factor(sample.kernel, t) for t, part in sample.cycles.items())


def _regret(samples: Sequence[Sample], estimates: Sequence[float]) -> float:
    operations = collections.defaultdict(list)
    for sample, estimate in zip(samples, estimates, strict=True):
        operations[sample.operation].append((estimate, sample.seconds))
    chosen = sum(min(own, key=lambda pair: pair[0])[1] for own in operations.values())
    return chosen / sum(min(seconds for _, seconds in own) for own in operations.values()) - 1


def _fitted(samples: Sequence[Sample]) -> Calibration:
    """Minimize the squared logarithms of the errors, by damped Gauss-Newton steps.

    The device's overall speed is fitted too and then dropped, since estimates are only compared.
    """
    if not samples:
        return Calibration()
    terms = sorted({term for sample in samples for term in sample.cycles})
    kernels = sorted({sample.kernel for sample in samples})
    parts = np.array([[sample.cycles.get(term, 0.0) for term in terms] for sample in samples])
    members = np.array([[sample.kernel == k for k in kernels] for sample in samples], float)
    measured = np.log([sample.seconds for sample in samples])
    logarithms = np.zeros(len(terms) + len(kernels))
    for _ in range(_ITERATIONS):
        scaled = parts * np.exp(logarithms[: len(terms)])
        errors = measured - np.log(scaled.sum(1)) - members @ logarithms[len(terms) :]
        slopes = np.hstack([scaled / scaled.sum(1, keepdims=True), members])
        slopes, errors = slopes - slopes.mean(0), errors - errors.mean()
        normal = slopes.T @ slopes + _STIFFNESS * np.eye(len(logarithms))
        logarithms += np.linalg.solve(normal, slopes.T @ errors - _STIFFNESS * logarithms) / 2
    factors = (float(f"{factor:.3g}") for factor in np.exp(logarithms))
    of_terms = dict(zip(terms, itertools.islice(factors, len(terms)), strict=True))
    return Calibration(of_terms, dict(zip(kernels, factors, strict=True)))
