"""Times cl-delegate beside its peers, and checks the outputs. See docs/performance.md."""

import argparse
import dataclasses
import functools
import itertools
import json
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tools.benchmark.engines import ENGINES, OURS, XNNPACK_THREADS, applies, device_name
from tools.benchmark.measurement import Job, measure
from tools.benchmark.report import report
from tools.benchmark.workloads import BENCHMARK_SET, SEEDED, Workload


def _pool(workers: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.benchmark", description=__doc__)
    parser.add_argument("--models", nargs="+", default=[*BENCHMARK_SET, *SEEDED], metavar="NAME")
    parser.add_argument("--engines", nargs="+", default=list(ENGINES), choices=ENGINES)
    parser.add_argument("--seconds", type=float, default=0.4, help="of timed calls for each figure")
    parser.add_argument("--json", type=Path, help="also write every measurement here")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        workloads = [Workload(name, Path(folder)) for name in arguments.models]
        if missing := [w.path for w in workloads if not w.network and not w.path.exists()]:
            parser.error(f"{missing[0]} is missing; set CL_DELEGATE_SHARED, or choose --models")
        grid = itertools.product(arguments.engines, workloads, (False, True), (False, True))
        jobs = [Job(*point) for point in grid if applies(*point)]
        with _pool(min(16, os.cpu_count() or 1)) as pool:
            print(f"{pool.submit(device_name).result()}; XNNPACK on {XNNPACK_THREADS} threads")
            list(pool.map(Workload.prepare, workloads))
            # Fills the program caches side by side. Nothing from this pass is reported.
            builds = [job for job in jobs if job.engine in OURS and not job.resident]
            list(pool.map(functools.partial(measure, seconds=0), builds))
        results = []
        for engine in arguments.engines:  # One at a time, each in a process of its own.
            print(f"timing {engine}", file=sys.stderr, flush=True)
            with _pool(1) as pool:
                own = [job for job in jobs if job.engine == engine]
                results += pool.map(functools.partial(measure, seconds=arguments.seconds), own)

    print(report(results))
    if arguments.json:
        arguments.json.write_text(json.dumps([dataclasses.asdict(r) for r in results], indent=1))
    return int(any(result.faults for result in results if result.engine in OURS))


if __name__ == "__main__":
    sys.exit(main())
