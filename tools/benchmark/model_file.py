"""Times any float model file beside XNNPACK, on seeded noise, and compares their outputs.

The two take turns, so that a busy machine slows both alike.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import cl_delegate as cld
from cl_delegate.diagnostics.sample_data import sample_array
from tools.benchmark.engines import XNNPACK_THREADS

_TOLERANCE = 1e-4  # Relative to an output's peak.


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.benchmark.model_file", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--turns", type=int, default=10, help="of five timed calls for each")
    arguments = parser.parse_args()
    model = cld.load(arguments.model, quick_start=False)
    inputs = [sample_array(info.shape, info.dtype) for info in model.inputs]
    peer = Interpreter(model_path=str(arguments.model), num_threads=XNNPACK_THREADS)
    peer.allocate_tensors()

    def run_peer() -> list[np.ndarray]:
        for detail, array in zip(peer.get_input_details(), inputs, strict=True):
            peer.set_tensor(detail["index"], array)
        peer.invoke()
        return [peer.get_tensor(detail["index"]) for detail in peer.get_output_details()]

    pairs = zip(model.run(*inputs), run_peer(), strict=True)
    error = max(np.abs(found - wanted).max() / np.abs(wanted).max() for found, wanted in pairs)
    times: tuple[list[float], list[float]] = [], []
    for _ in range(arguments.turns):
        for own, run in zip(times, (lambda: model.run(*inputs), run_peer), strict=True):
            time.sleep(0.05)  # The other's threads spin for a while.
            for _ in range(5):
                start = time.perf_counter()
                run()
                own.append(1e3 * (time.perf_counter() - start))
    ours, theirs = map(statistics.median, times)
    print(
        f"{model.device.name}: {ours:.3f} ms (least {min(times[0]):.3f}); XNNPACK on "
        f"{XNNPACK_THREADS} threads: {theirs:.3f} ms (least {min(times[1]):.3f}); "
        f"{ours / theirs:.2f} times its time; outputs differ by {error:.1e} of the peak"
    )
    return int(not error <= _TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
