"""Times random tilings on this machine's GPU, and fits the cost model's coefficients to them."""

import argparse
import itertools
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cl_delegate as cld
from cl_delegate.codegen.chain_probe import chaining_works
from cl_delegate.compiler.select.selection import Tactics, targets_for
from cl_delegate.ops.cost.model import FOLDER, file_names
from tools.fit_costs import fitting
from tools.fit_costs.problems import PROBLEMS
from tools.fit_costs.sampling import Job, take_samples

# With fewer samples for each term, a fit follows the noise.
_SAMPLES_PER_TERM = 3


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.fit_costs", description=__doc__)
    parser.add_argument("models", nargs="*", help="more .tflite files whose kernels to time")
    parser.add_argument("--scope", choices=["device", "vendor", "default"], default="device")
    parser.add_argument("--kernels", nargs="+", default=[""], help="only names that begin so")
    parser.add_argument("--problems", nargs="+", default=[""], help="only names that begin so")
    parser.add_argument("--count", type=int, default=12, help="samples of a kernel in each model")
    parser.add_argument(
        "--within", type=float, default=Job.within, help="only tilings this near the best estimate"
    )
    parser.add_argument(
        "--no-matrix-units", action="store_true", help="to reach the kernels with half arithmetic"
    )
    parser.add_argument("--samples", type=Path, help="also write every measurement here")
    arguments = parser.parse_args()

    environment = cld.cl.Environment.shared()
    device = environment.device
    if not device.is_gpu:
        parser.error(f"{device.name} is no GPU, and only a GPU's kernels are chosen by cost")
    (target,) = targets_for(device, cld.Options(), Tactics(), False, 1024)
    can_chain = chaining_works(environment, target.capabilities.inline_ptx)
    models = [name for name in PROBLEMS if name.startswith(tuple(arguments.problems))]
    grid = itertools.product(models + arguments.models, ("f32", "f16"), {False, can_chain})

    # Workers build side by side, and take turns to use the GPU.
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(os.cpu_count(), context) as pool:
        lock, units = manager.Lock(), not arguments.no_matrix_units
        jobs = [
            Job(*point, arguments.kernels, arguments.count, lock, arguments.within, units)
            for point in grid
        ]
        samples = [sample for found in pool.map(take_samples, jobs) for sample in found]
    if arguments.samples:
        arguments.samples.write_text(json.dumps(samples))

    for sample in samples:
        if not sample["cycles"]:
            print(
                "failed or wrong:", *(sample[k] for k in ("kernel", "mode", "operation", "tiling"))
            )
    fitted = {}
    for key, own in fitting.grouped(samples).items():
        if len(own) < _SAMPLES_PER_TERM * len(own[0]["terms"]):
            print(*key, f"is left as it was: {len(own)} samples are too few")
            continue
        fitted[key] = fitting.fit(own)
        print(
            *key, f"{len(own)} samples, median error {fitting.median_error(own, fitted[key]):.0%}"
        )
    path = FOLDER / file_names(device.handle.vendor, device.name)[arguments.scope]
    fitting.store(path, fitted, target.sub_group_size)
    print("Wrote", path)


if __name__ == "__main__":
    main()
