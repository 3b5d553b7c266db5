"""Times a random selection of the candidates that a model's operations offer."""

import collections
import contextlib
import dataclasses
import random
from collections.abc import Sequence
from typing import Any

import cl_delegate as cld
from cl_delegate.compiler.pipeline import compile_graph
from cl_delegate.compiler.select.selection import Choice, cheapest
from cl_delegate.graph import Node
from cl_delegate.ops.cost.model import mode_name
from cl_delegate.tflite.reader import read_network
from cl_delegate.tuning.kernel_trial import KernelTrial
from tools.fit_costs.problems import model_of


@dataclasses.dataclass(frozen=True)
class Job:
    model: str
    precision: str
    chained: bool
    kernels: Sequence[str]  # Beginnings of the names of those to time.
    count: int  # Of samples for each kernel.
    gpu_lock: Any = dataclasses.field(default_factory=contextlib.nullcontext)
    # Candidates that the present coefficients put further behind the best than this teach little.
    within: float = 4.0
    matrix_units: bool = True


def take_samples(job: Job) -> list[dict[str, Any]]:
    """Returns a record for each timed candidate. `cycles` is None if it failed or was wrong."""
    environment, graph = cld.cl.Environment.shared(), read_network(model_of(job.model)).graphs[0]
    offered: dict[Node, Sequence[Choice]] = {}

    def choose(node: Node, choices: Sequence[Choice]) -> Choice:
        return cheapest(node, offered.setdefault(node, choices))

    options = cld.Options(
        precision=job.precision,
        chaining=job.chained,
        use_tuning=False,
        matrix_units=job.matrix_units,
    )
    shapes = [value.shape for value in graph.inputs]
    compiled = compile_graph(graph, shapes, environment, options, chooser=choose)
    pools = collections.defaultdict(list)
    for number, step in enumerate(compiled.steps):
        by_kernel = collections.defaultdict(list)
        for choice in offered[step.group.lead]:
            if (work := choice.candidate.work) and work.kernel.startswith(tuple(job.kernels)):
                by_kernel[work.kernel].append(choice)
        for kernel, choices in by_kernel.items():
            bound = job.within * min(choice.candidate.cycles for choice in choices)
            pools[kernel] += [(number, c) for c in choices if c.candidate.cycles <= bound]

    generator, samples = random.Random(job.model), []
    trials = [KernelTrial(environment, compiled, step, job.gpu_lock) for step in compiled.steps]
    for kernel, pool in pools.items():
        for number, choice in generator.sample(pool, min(job.count, len(pool))):
            seconds = trials[number].seconds(choice)
            samples.append(
                {
                    "kernel": kernel,
                    "mode": mode_name(job.chained),
                    "operation": f"{job.model} {job.precision} step {number}",
                    "tiling": list(choice.candidate.tiling),
                    "terms": choice.candidate.work.terms._asdict(),
                    "cycles": seconds
                    and seconds * environment.device.handle.max_clock_frequency * 1e6,
                }
            )
    return samples
