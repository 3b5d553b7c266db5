"""Times each operator on the device, and prints those furthest from the device's limits first.

An operator's floor is the time that a plain copy takes for the bytes that it must move, or that the
device's peak rate takes for its multiplications if that is longer, plus the time of the shortest
kernel. Times are the device's own, without the gaps between launches.
"""

import argparse
import functools
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor

import cl_delegate as cld
from cl_delegate.diagnostics.peak_rates import measure_peak_rates
from cl_delegate.options import PRECISIONS
from tools.operator_speed.case import Case, floats
from tools.operator_speed.cases import CASES
from tools.operator_speed.timing import Timing, report, time_case, try_case


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.operator_speed", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the names")
    parser.add_argument("--precision", default="f32", choices=PRECISIONS)
    parser.add_argument("--chained", action="store_true", help="allow chains, as `load` does")
    arguments = parser.parse_args()
    if not (names := [name for name in CASES if re.search(arguments.pattern, name)]):
        parser.error(f"no case matches {arguments.pattern!r}")

    environment = cld.cl.Environment.shared()
    attempt = functools.partial(try_case, precision=arguments.precision, chained=arguments.chained)
    if environment.device.is_gpu:  # Fills the program cache side by side, and reports nothing.
        workers = min(16, os.cpu_count() or 1, len(names))
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(attempt, names))
    peak = measure_peak_rates(environment)
    launch_us = time_case(Case("NEG", "", floats(4))).microseconds
    outcomes = list(map(attempt, names))
    print(
        f"{environment.device.name}: a copy moves {peak.bytes_per_second / 1e9:.0f} GB/s, float32 "
        f"peaks at {peak.flops_per_second / 1e9:.0f} GFLOP/s, a kernel takes {launch_us:.1f} µs"
    )
    print(report([each for each in outcomes if isinstance(each, Timing)], peak, launch_us))
    failures = [each for each in outcomes if isinstance(each, str)]
    print(*failures, sep="\n", file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
