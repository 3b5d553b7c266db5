"""Bundles everything that is needed to run kernels on one device."""

from __future__ import annotations

import copy
import functools
import logging
import os
import threading
import weakref
from pathlib import Path
from typing import Any

import pyopencl

from cl_delegate.cl.command_queue import CLCommandQueue, ProfilingCommandQueue
from cl_delegate.cl.context import CLContext
from cl_delegate.cl.device import CLDevice
from cl_delegate.cl.program_cache import ProgramCache
from cl_delegate.cl.tensor_descriptor import TensorDescriptor
from cl_delegate.driver.discovery import select_device
from cl_delegate.driver.pocl import is_pocl_cpu
from cl_delegate.driver.startup import claim_driver
from cl_delegate.errors import InputError
from cl_delegate.folders import cache_directory
from cl_delegate.options import TensorStorageType

_log = logging.getLogger("cl_delegate")
_lock = threading.RLock()  # A signal handler may open a device in the thread that holds it.
_by_device: dict[pyopencl.Device, Environment] = {}
_by_queue: weakref.WeakValueDictionary[int, Environment] = weakref.WeakValueDictionary()


class Environment:
    """Holds a device with its context, queues and program cache.

    `device` is an index, part of a name, "gpu", "cpu", a `CLDevice`, or a pyopencl device or queue.
    None means `CL_DELEGATE_DEVICE`, else the best GPU, else a CPU.
    """

    _cache_folder: Path | None = None

    def __init__(self, device: Any = None) -> None:
        claim_driver()
        if isinstance(device, pyopencl.CommandQueue):
            self.context = CLContext(CLDevice(device.device), _context_of(device))
            self.queue = CLCommandQueue(self.context, device)
        else:
            chosen = device if isinstance(device, CLDevice) else CLDevice(_handle_of(device))
            self.context = CLContext(chosen)
            self.queue = CLCommandQueue(self.context)
        self.device = self.context.device
        # PoCL has a disk cache of its own, and compiles a second time to export a binary.
        directory = None if is_pocl_cpu(self.device.handle) else cache_directory() / "programs"
        self.program_cache = ProgramCache(self.context, directory)

    @classmethod
    def shared(cls, device: Any = None) -> Environment:
        """Return the one environment that all models and tensors on that device or queue use."""
        claim_driver()
        if isinstance(device, Environment):
            return device
        with _lock:
            if isinstance(device, pyopencl.CommandQueue):
                environment = _by_queue.get(device.int_ptr) or cls(device)
                _by_queue[device.int_ptr] = environment
                return environment
            handle = _handle_of(device)
            if handle not in _by_device:
                _by_device.setdefault(handle, cls(handle))
                _by_queue[_by_device[handle].queue.handle.int_ptr] = _by_device[handle]
                _announce(_by_device[handle].device, by_default=device is None)
            return _by_device[handle]

    def _caching_in(self, folder: str | os.PathLike[str] | None) -> Environment:
        if folder is None:
            return self
        other = copy.copy(self)
        other._cache_folder = Path(folder)
        try:  # One that exists and is read-only still serves what it holds.
            other._cache_folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot use {folder} as the cache_dir: {error.strerror}") from None
        other.program_cache = ProgramCache(self.context, other._cache_folder / "programs")
        return other

    @functools.cached_property
    def profiling_queue(self) -> ProfilingCommandQueue:
        return ProfilingCommandQueue(self.context)

    @property
    def supported_storages(self) -> list[TensorStorageType]:
        return [
            storage
            for storage in TensorStorageType
            if TensorDescriptor("float32", storage, (1, 1, 1, 4)).obstacle(self.context) is None
        ]


def begin_opening(device: Any) -> CLDevice:
    """Return the device of `Environment.shared(device)`, and start creating its context."""
    claim_driver()
    if isinstance(device, Environment | pyopencl.CommandQueue):
        return Environment.shared(device).device
    handle = _handle_of(device)
    if handle in _by_device:
        return _by_device[handle].device
    chosen = CLDevice(handle)
    chosen._begin_opening()
    return chosen


def _context_of(queue: pyopencl.CommandQueue) -> pyopencl.Context:
    try:
        return queue.context
    except pyopencl.Error as error:  # Intel's queues do not keep their context.
        raise InputError(
            f"the queue's context is gone ({error}); keep a reference to the pyopencl.Context"
        ) from None


def _handle_of(device: Any) -> pyopencl.Device:
    if isinstance(device, CLDevice):
        return device.handle
    return device if isinstance(device, pyopencl.Device) else select_device(device)


def _announce(device: CLDevice, by_default: bool) -> None:
    if by_default and not device.is_gpu and not os.environ.get("CL_DELEGATE_DEVICE"):
        _log.warning("cl-delegate found no GPU, and runs on the CPU: %s", device.name)
    else:
        _log.info("cl-delegate runs on %s", device.name)
