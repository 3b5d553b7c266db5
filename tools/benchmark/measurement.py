"""Times one engine on one workload, and checks the outputs of the calls that it times."""

import dataclasses
import statistics
import time
from typing import Any

from tools.benchmark.engines import ENGINES
from tools.benchmark.workloads import Workload

_MIN_CALLS = 6


@dataclasses.dataclass(frozen=True)
class Job:
    engine: str
    workload: Workload
    half: bool
    resident: bool


@dataclasses.dataclass(frozen=True)
class Result:
    engine: str
    workload: str
    half: bool
    resident: bool
    median_ms: float | None = None
    faults: tuple[str, ...] = ()


def measure(job: Job, seconds: float) -> Result:
    """Inputs alternate, so that no call repeats the one before it."""
    identity = (job.engine, job.workload.name, job.half, job.resident)
    cases = job.workload.cases()
    try:
        runner = ENGINES[job.engine](job.workload, job.half, job.resident)
        inputs = [runner.stage(x) for x, _ in cases]
        runner.run(inputs[0])
    except Exception as error:  # A peer may be missing, or find no GPU.
        return Result(*identity, faults=(f"{type(error).__name__}: {error}",))

    def timed(x: Any) -> Any:
        runner.before_run(x)
        start = time.perf_counter()
        results = runner.run(x)
        times.append(time.perf_counter() - start)
        return results

    times: list[float] = []
    for phase_seconds in (seconds / 4, seconds):  # The first warms up.
        times, deadline = [], time.perf_counter() + phase_seconds
        while len(times) < _MIN_CALLS or time.perf_counter() < deadline:
            timed(inputs[len(times) % 2])
    faults: list[str] = []
    for x, expected in zip(inputs, runner.expected or [y for _, y in cases], strict=True):
        faults += job.workload.faults(job.half, runner.fetch(timed(x)), expected)
    return Result(*identity, 1e3 * statistics.median(times), tuple(faults))
