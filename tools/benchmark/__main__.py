"""Times cl-delegate beside its peers, and checks the outputs. See docs/performance.md."""

import argparse
import contextlib
import dataclasses
import itertools
import json
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from pathlib import Path

from tools.benchmark import chart, encoders, footprint, products, quantized
from tools.benchmark.engines import ENGINES, OURS, XNNPACK_THREADS, applies, device_name
from tools.benchmark.measurement import Job, measure
from tools.benchmark.report import Measurements, report
from tools.benchmark.workloads import BENCHMARK_SET, SCALED, SEEDED, Workload


def _pool(workers: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))


def _measure_all(workloads: list[Workload], engines: list[str], seconds: float) -> Measurements:
    grid = itertools.product(engines, workloads, (False, True), (False, True))
    jobs = [Job(*point) for point in grid if applies(*point)]
    with contextlib.ExitStack() as stack:
        # An engine is timed in a process of its own. PyTorch gets one for each graph to compile.
        workers = {key: stack.enter_context(_pool(1)) for key in set(map(_worker_of, jobs))}
        with _pool(min(16, os.cpu_count() or 1)) as pool:
            machine = f"{pool.submit(device_name).result()}; XNNPACK on {XNNPACK_THREADS} threads"
            list(pool.map(Workload.prepare, workloads))
            # Compiles and fills the program caches side by side. Nothing of this is reported.
            builders = {"cl-delegate": pool, "portable": pool}
            builds = {(job.engine, job.workload, job.half): job for job in reversed(jobs)}
            wait(
                builders.get(job.engine, workers[_worker_of(job)]).submit(measure, job, 0)
                for job in builds.values()
                if job.engine in (*builders, "pytorch")
            )
            own = workloads if "cl-delegate" in engines else []
            arenas = dict(
                zip((w.name for w in own), pool.map(footprint.arena_of, own), strict=True)
            )
        print("timing", file=sys.stderr, flush=True)
        results = [workers[_worker_of(job)].submit(measure, job, seconds).result() for job in jobs]
    return Measurements(machine, results, {}, {}, arenas)


def _worker_of(job: Job) -> object:
    return (job.workload, job.half) if job.engine == "pytorch" else job.engine


def _measure_starts(measured: Measurements, workloads: list[Workload], engines: list[str]) -> None:
    print("timing starts", file=sys.stderr, flush=True)
    starting = [engine for engine in ("cl-delegate", "litert-gpu") if engine in engines]
    able = {
        w: [engine for engine in starting if applies(engine, w, False, False)] for w in workloads
    }
    for workload in (w for w in workloads if w.name in BENCHMARK_SET):
        measured.warm_start_s[workload.name] = footprint.warm_start_seconds(
            able[workload], workload
        )
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 4)) as pool:
        loads = {
            w.name: [
                pool.submit(footprint.cold_load_seconds, engine, w, half)
                for engine, half in [(OURS[0], False), (OURS[0], True), ("litert-gpu", False)]
                if engine in able[w]
            ]
            for w in workloads
        }
    measured.cold_load_s = {name: [load.result() for load in own] for name, own in loads.items()}


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.benchmark", description=__doc__)
    everything = [
        *BENCHMARK_SET,
        *quantized.NAMES,
        *SEEDED,
        *SCALED,
        *encoders.NAMES,
        *products.NAMES,
    ]
    parser.add_argument(
        "--models", nargs="+", default=everything, metavar="NAME", help=Workload.__doc__
    )
    parser.add_argument("--engines", nargs="+", default=list(ENGINES), choices=ENGINES)
    parser.add_argument("--seconds", type=float, default=0.4, help="of timed calls for each figure")
    parser.add_argument("--no-starts", action="store_true", help="skip cold loads and warm starts")
    parser.add_argument("--json", type=Path, help="also write every measurement here")
    parser.add_argument("--chart", type=Path, help="also draw the ratios here")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        os.environ["CL_DELEGATE_CACHE_DIR"] = folder  # So that no tuning result is used.
        workloads = [Workload(name, Path(folder)) for name in arguments.models]
        if missing := [w.path for w in workloads if not w.is_generated and not w.path.exists()]:
            parser.error(f"{missing[0]} is missing; set CL_DELEGATE_SHARED, or choose --models")
        measured = _measure_all(workloads, arguments.engines, arguments.seconds)
        if "cl-delegate" in arguments.engines and not arguments.no_starts:
            _measure_starts(
                measured,
                [w for w in workloads if not w.is_generated or w.name in encoders.FOUR],
                arguments.engines,
            )

    print(report(measured))
    if arguments.json:
        arguments.json.write_text(json.dumps(dataclasses.asdict(measured), indent=1))
    if arguments.chart:
        chart.draw(measured, arguments.chart)
    return int(any(result.faults for result in measured.results if result.engine in OURS))


if __name__ == "__main__":
    sys.exit(main())
