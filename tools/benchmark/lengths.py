"""Times a text encoder on lengths that change from call to call, and checks its outputs.

After a warm-up on 10 random lengths, each of 100 others runs once. That time is divided by what the
same lengths take when each is repeated. Since repeated lengths use the same padded plans, a few
are also compared with plans that were built for exactly those lengths.
"""

import argparse
import functools
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cl_delegate as cld
from cl_delegate.options import PRECISIONS
from cl_delegate.runtime.model import cached_contexts
from tools import accuracy

_MODEL, _VOCABULARY = "minilm_l6_dynrange", 30522
_WARM_UP, _TIMED = 10, 100
_TOLERANCE = {"f32": 1e-4, "f32_f16": 3e-2, "f16": 3e-2}  # Relative to the output's peak.

Inputs = list[NDArray[Any]]


def _sentence(generator: np.random.Generator, length: int) -> Inputs:
    return [np.ones((1, length), np.int32), generator.integers(0, _VOCABULARY, (1, length), "i4")]


def _seconds(model: cld.Model, inputs: Inputs) -> float:
    start = time.perf_counter()
    model.run(*inputs)
    return time.perf_counter() - start


def _repeated_seconds(model: cld.Model, inputs: Inputs, repeats: int) -> float:
    model.run(*inputs)
    return statistics.median(_seconds(model, inputs) for _ in range(repeats))


def _exact_model(precision: str, inputs: Inputs) -> cld.Model:
    model = cld.load(accuracy.model_path(_MODEL), precision=precision, quick_start=False)
    model.run(*inputs)  # The first length always gets an exact plan.
    return model


def measure(precision: str, seed: int, exact_lengths: int) -> bool:
    """Print the figures, and return whether the outputs are right."""
    generator = np.random.default_rng(seed)
    lengths = generator.permutation(np.arange(8, 257))[: _WARM_UP + _TIMED]
    calls = [_sentence(generator, length) for length in lengths]
    model = cld.load(accuracy.model_path(_MODEL), precision=precision, quick_start=False)
    warm_up = [_seconds(model, inputs) for inputs in calls[:_WARM_UP]]
    calls, plans = calls[_WARM_UP:], len(cached_contexts(model))
    once = [_seconds(model, inputs) for inputs in calls]
    later_plans, repeats = len(cached_contexts(model)) - plans, 15 if model.device.is_gpu else 1
    repeated = sum(_repeated_seconds(model, inputs, repeats) for inputs in calls)
    print(
        f"{model.device.name}, {precision}: the warm-up took {sum(warm_up):.1f} s and left {plans} "
        f"plans; the {_TIMED} new lengths made {later_plans} more\n"
        f"a new length: {1e3 * statistics.mean(once):.3f} ms (the slowest {1e3 * max(once):.3f}); "
        f"repeated: {1e3 * repeated / _TIMED:.3f} ms; ratio {sum(once) / repeated:.2f}",
        flush=True,
    )

    # The middle of each of several equal parts of the sorted lengths.
    calls.sort(key=lambda inputs: inputs[0].size)
    calls = [calls[(2 * i + 1) * _TIMED // (2 * exact_lengths)] for i in range(exact_lengths)]
    with ThreadPoolExecutor() as pool:
        exact_models = list(pool.map(functools.partial(_exact_model, precision), calls))
    errors, exact_total = [], 0.0
    for exact, inputs in zip(exact_models, calls, strict=True):
        (found,), (wanted,) = model.run(*inputs), exact.run(*inputs)
        errors.append(np.abs(found - wanted).max() / np.abs(wanted).max())
        ours, theirs = (_repeated_seconds(each, inputs, 3 * repeats) for each in (model, exact))
        exact_total += theirs
        print(
            f"length {inputs[0].size}: padded {1e3 * ours:.3f} ms, exact {1e3 * theirs:.3f} ms, "
            f"difference {errors[-1]:.1e} of the peak"
        )
    print(
        f"a new length over an exact plan: {statistics.mean(once) / exact_total * len(calls):.2f}"
    )
    return all(error <= _TOLERANCE[precision] for error in errors)


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.benchmark.lengths", description=__doc__)
    parser.add_argument("--precision", default="f32", choices=PRECISIONS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--exact", type=int, default=3, choices=range(1, 11), help="exact plans")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CL_DELEGATE_CACHE_DIR"] = folder  # So that no plan is stored already.
        return int(not measure(arguments.precision, arguments.seed, arguments.exact))


if __name__ == "__main__":
    sys.exit(main())
