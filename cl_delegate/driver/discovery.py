"""Finds the devices of all platforms, and the one that a user means."""

import logging
import os
import platform
import sys

import pyopencl

from cl_delegate.driver import health, process
from cl_delegate.driver.shutdown import driver_call
from cl_delegate.driver.startup import claim_driver
from cl_delegate.errors import DeviceError, InputError
from cl_delegate.options import DEVICE_VARIABLE

_log = logging.getLogger("cl_delegate")
_has_listed = False


def all_devices() -> list[pyopencl.Device]:
    global _has_listed
    claim_driver()
    process.await_listing()
    with driver_call:
        # Sparing the signals takes longer than the listing, and only the first starts a driver.
        devices = _list_devices() if _has_listed else process.sparing_signals(_list_devices)
    _has_listed = True
    return devices


def _list_devices() -> list[pyopencl.Device]:
    try:
        platforms = pyopencl.get_platforms()
    except pyopencl.Error:
        return []
    devices = []
    for candidate in platforms:
        try:
            devices += candidate.get_devices()
        except pyopencl.Error:
            continue  # A platform without devices may raise instead of listing none.
    return devices


def is_gpu(device: pyopencl.Device) -> bool:
    return bool(device.type & pyopencl.device_type.GPU)


def is_cpu(device: pyopencl.Device) -> bool:
    return bool(device.type & pyopencl.device_type.CPU) and not is_gpu(device)


def shares_host_memory(device: pyopencl.Device) -> bool:
    try:
        return bool(device.host_unified_memory)
    except pyopencl.Error:  # Deprecated since OpenCL 2.0.
        return not is_gpu(device)


def _rank(device: pyopencl.Device) -> tuple[bool, bool, int]:
    # Compute units are not comparable across vendors: an integrated GPU can report more.
    power = device.max_compute_units * device.max_clock_frequency
    return is_gpu(device), not shares_host_memory(device), power


def _best_of(devices: list[pyopencl.Device]) -> pyopencl.Device:
    """Pick the most powerful device, passing over any that `doctor` found unable to run kernels."""
    ranked = sorted(devices, key=_rank, reverse=True)
    for device in ranked:
        if health.BASICS not in health.failed_features(device):
            return device
        _log.warning("%s", health.refusal(device.name.strip(), health.BASICS))
    return ranked[0]


def no_driver_message() -> str:
    if sys.platform == "linux" and platform.machine() == "x86_64":
        cpu = "`pip install 'pyopencl[pocl]'` (the `cpu` extra)"
    elif sys.platform == "linux":
        cpu = "your distribution's PoCL (`apt install pocl-opencl-icd`)"
    elif sys.platform == "win32":
        cpu = "the Intel CPU Runtime for OpenCL Applications"
    else:
        cpu = "PoCL (`conda install -c conda-forge pocl`)"
    return (
        "no OpenCL device was found. Install your GPU vendor's driver (with Mesa, also set "
        f"RUSTICL_ENABLE), or get a CPU driver: {cpu}."
    )


def select_device(choice: int | str | None) -> pyopencl.Device:
    origin = "device"
    if choice is None:
        choice, origin = os.environ.get(DEVICE_VARIABLE) or None, DEVICE_VARIABLE
    if isinstance(choice, bool) or not isinstance(choice, int | str | None):
        raise InputError(
            "device must be an index, part of a name, 'gpu', 'cpu', or a pyopencl device or "
            f"queue, not {choice!r}"
        )
    devices = all_devices()
    if not devices:
        raise DeviceError(no_driver_message())
    if matches := _matching(devices, "" if choice is None else str(choice).strip().lower()):
        return matches[0] if len(matches) == 1 else _best_of(matches)
    listing = "; ".join(f"{index}: {device.name.strip()}" for index, device in enumerate(devices))
    raise DeviceError(f"{origin}={choice!r} matches no OpenCL device. There are: {listing}")


def _matching(devices: list[pyopencl.Device], text: str) -> list[pyopencl.Device]:
    if text == "gpu":
        return [device for device in devices if is_gpu(device)]
    if text == "cpu":
        return [device for device in devices if is_cpu(device)]
    if text.isdecimal() and int(text) < len(devices):
        return [devices[int(text)]]
    if text.isdecimal() and len(text) < 3:
        return []  # A wrong index, where "4090" is part of a name.
    return [d for d in devices if text in f"{d.name} {d.platform.name}".lower()]
