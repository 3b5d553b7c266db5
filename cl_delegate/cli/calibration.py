"""The flag `--calibrate` of `cl-delegate tune`."""

from collections.abc import Callable, Sequence
from typing import Any

from cl_delegate.cl import Environment
from cl_delegate.compiler.select.tuning_results import TuningResults
from cl_delegate.errors import InputError
from cl_delegate.folders import calibration_file
from cl_delegate.graph import Graph
from cl_delegate.ops.cost.calibration import Calibration
from cl_delegate.options import Options
from cl_delegate.tuning import calibrating

# A calibration must save this fraction of the kernels' time, or the gain is within the noise.
_MARGIN = 0.02


def calibrate_device(
    graphs: Sequence[Graph],
    environment: Environment,
    options: Options,
    seconds: float,
    on_progress: Callable[[], None],
) -> dict[str, Any]:
    """Store a calibration if it picks faster kernels than the default, and return its figures."""
    if not environment.device.is_gpu:
        raise InputError(f"--calibrate needs a GPU, and {environment.device.name} is none")
    path = calibration_file(TuningResults.path_for(environment))
    Calibration.read(path)  # A file that cannot be read is never overwritten.
    samples = calibrating.take_samples(graphs, environment, options, seconds, on_progress)
    figures = dict.fromkeys(("default_regret", "regret", "stored_in")) | {"samples": len(samples)}
    if len(samples) < calibrating.MIN_SAMPLES:
        return figures
    found = calibrating.fit(samples)
    figures |= {"default_regret": found.default_regret, "regret": found.regret}
    if found.regret < found.default_regret - _MARGIN:
        found.calibration.write(path)
        return figures | {"stored_in": str(path)}
    return figures


def calibration_text(figures: dict[str, Any]) -> str:
    timed = f"Timed {figures['samples']} kernels for the calibration"
    if figures["regret"] is None:
        return (
            f"{timed}, which needs {calibrating.MIN_SAMPLES}. Give more --seconds, or a model with "
            "more layers."
        )
    end = f"Stored in {figures['stored_in']}" if figures["stored_in"] else "Nothing was stored."
    return (
        f"{timed}. Its choices are {figures['regret']:.0%} slower than the fastest, and those of "
        f"the default estimates {figures['default_regret']:.0%}. {end}"
    )
