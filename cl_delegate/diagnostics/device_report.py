"""The file of `doctor --report`, which describes drivers and devices, but no person or machine."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import platform
import re
import statistics
import time
from typing import Any

import numpy as np

import cl_delegate
from cl_delegate.cl import CLDevice, Environment
from cl_delegate.cl.internals import driver_quirks
from cl_delegate.codegen.capabilities import capabilities_of
from cl_delegate.diagnostics import problems
from cl_delegate.diagnostics.peak_rates import measure_peak_rates
from cl_delegate.runtime.loading import load

FORMAT = 1
# Drivers' logs name files in the user's folders, whose names may have spaces. A lone slash stays.
_PATH = re.compile(r"""(?<![\w/])(?:[A-Za-z]:|~)?(?:[\\/]+[^\s\\/:'"][^\\/:'"]*)+[\\/][^\s:'"]*""")
_TIMED_RUNS = 30


def describe_device(index: int) -> dict[str, Any]:
    device = CLDevice.all()[index]
    return {
        "vendor": device.handle.vendor.strip(),
        "version": device.handle.version.strip(),
        "language": device.handle.opencl_c_version.strip(),
        "profile": device.handle.profile,
        "is_gpu": device.is_gpu,
        "shares_host_memory": device.shares_host_memory,
        "limits": dataclasses.asdict(device.limits),
        "extensions": sorted(device.extensions),
        "quirks": dataclasses.asdict(driver_quirks(device)),
    }


def describe_capabilities(index: int) -> dict[str, Any]:
    found = vars(capabilities_of(Environment.shared(CLDevice.all()[index]).device))
    plain = int, tuple, type(None)
    return {
        key: value if isinstance(value, plain) else getattr(value, "name", str(value))
        for key, value in found.items()
        if key != "faults"
    }


def time_device(index: int) -> dict[str, float]:
    environment = Environment.shared(CLDevice.all()[index])
    model, given, _ = problems.network()
    assert isinstance(model, bytes)
    start = time.perf_counter()
    with load(model, environment, use_tuning=False) as loaded:
        loaded.run(given)
        times = [start, time.perf_counter()]
        for _ in range(_TIMED_RUNS):
            loaded.run(given)
            times.append(time.perf_counter())
    first, *later = np.diff(times).tolist()
    timings = {"tiny_model_first_result_s": first, "tiny_model_run_s": statistics.median(later)}
    if driver_quirks(environment.device).can_time_launches:
        timings |= measure_peak_rates(environment)._asdict()
    return timings


def report_of(found: dict[str, Any]) -> dict[str, Any]:
    """Turn what `doctor --json` prints into the report."""
    libraries = {name: importlib.metadata.version(name) for name in ("numpy", "pyopencl")}
    versions = {"cl-delegate": cl_delegate.__version__, "python": platform.python_version()}
    devices = [{k: v for k, v in entry.items() if k != "record"} for entry in found["devices"]]
    return {
        "format": FORMAT,
        "versions": versions | libraries,
        "system": f"{platform.system()} {platform.machine()}",
        **_without_paths(found | {"devices": devices}),
    }


def _without_paths(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _without_paths(value) for key, value in item.items()}
    if isinstance(item, list):
        return list(map(_without_paths, item))
    return _PATH.sub("<path>", item) if isinstance(item, str) else item
