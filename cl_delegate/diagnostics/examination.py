"""The device tests of `doctor`. They run in a child process, so a driver crash is survivable."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyopencl

from cl_delegate.cl import CLDevice, Environment
from cl_delegate.diagnostics import device_report, known_answers
from cl_delegate.diagnostics.child_process import CallFailed, ChildProcess
from cl_delegate.driver import discovery, health
from cl_delegate.errors import DeviceError

PASSED, FAILED, ABSENT, SKIPPED = "passed", "failed", "not offered", "not tried"
# Building takes some seconds at most, even on a slow and busy machine.
_SECONDS = 180


class Outcome(NamedTuple):
    feature: str
    status: str
    detail: str = ""
    seconds: float = 0.0  # With its builds.


def list_drivers(child: ChildProcess, choice: str | None) -> dict[str, Any]:
    """Return the platforms, and either all devices or the one that `choice` selects."""
    return child.call(_survey, choice, seconds=_SECONDS)


def examine(child: ChildProcess, device: int) -> Iterator[Outcome]:
    """Run each known-answer test on a device. Raise DeviceError if `load` would refuse it."""
    passed: set[str] = set()
    try:
        if problem := child.call(_problem_with, device, seconds=_SECONDS):
            raise DeviceError(problem)
    except CallFailed as error:
        yield Outcome(health.BASICS, FAILED, str(error))
        return
    for test in known_answers.known_answers():
        if unmet := [feature for feature in test.needs if feature not in passed]:
            yield Outcome(test.feature, SKIPPED, f"it needs {unmet[0]}")
            continue
        yield (outcome := _attempt(child, device, test, health.VENDOR_KERNELS in passed))
        if outcome.status == PASSED:
            passed.add(test.feature)
        elif outcome.status == FAILED:
            parts = (_attempt(child, device, part, False) for part in test.parts)
            yield from (part for part in parts if part.status == FAILED)


def _attempt(
    child: ChildProcess, device: int, test: known_answers.KnownAnswer, trusts_vendor: bool
) -> Outcome:
    start = time.monotonic()
    try:
        lack = child.call(known_answers.attempt, device, test, trusts_vendor, seconds=_SECONDS)
        status, detail = ABSENT if lack else PASSED, lack or ""
    except CallFailed as error:
        child.stop()  # The child's context may be lost, which would fail every later test.
        status, detail = FAILED, str(error)
    return Outcome(test.feature, status, detail, round(time.monotonic() - start, 3))


def details_for_report(child: ChildProcess, device: int) -> dict[str, Any]:
    """Describe and time a device. A part that cannot be had is replaced by the reason."""
    details: dict[str, Any] = {}
    for key, function in (
        ("properties", device_report.describe_device),
        ("capabilities", device_report.describe_capabilities),
        ("timings", device_report.time_device),
    ):
        try:
            details[key] = child.call(function, device, seconds=_SECONDS)
        except CallFailed as error:
            child.stop()
            details[key] = {"error": str(error)}
    return details


def _survey(choice: str | None) -> dict[str, Any]:
    health.ignore_records()
    handles = discovery.all_devices()
    chosen = discovery.select_device(choice) if choice is not None and handles else None
    try:
        platforms = pyopencl.get_platforms()
    except pyopencl.Error:
        platforms = []
    return {
        "platforms": [
            {
                "name": platform.name.strip(),
                "version": " ".join(platform.version.split()),
                "devices": [i for i, handle in enumerate(handles) if handle.platform == platform],
            }
            for platform in platforms
        ],
        "devices": [
            {
                "index": index,
                "name": handle.name.strip(),
                "driver": handle.driver_version.strip(),
                "record": str(health.record_path(handle)),
            }
            for index, handle in enumerate(handles)
            # A driver that is registered twice lists its devices twice.
            if (chosen is None or handle == chosen) and handles.index(handle) == index
        ],
    }


def _problem_with(device: int) -> str | None:
    health.ignore_records()
    try:
        Environment.shared(CLDevice.all()[device])
    except DeviceError as error:
        return str(error)
    return None
