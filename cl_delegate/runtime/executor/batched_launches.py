"""Enqueues a plan's launches with less work for the host than one pyopencl call each."""

from __future__ import annotations

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
import pyopencl

from cl_delegate import cl
from cl_delegate.cl.internals import driver_quirks, has_fault
from cl_delegate.driver import health, loader
from cl_delegate.driver.calls import driver_errors
from cl_delegate.driver.command_buffers import EXTENSION, CommandBuffer
from cl_delegate.driver.kernel_files import read_kernel_file
from cl_delegate.driver.loader import Command
from cl_delegate.driver.pocl import is_pocl_cpu
from cl_delegate.errors import DeviceError

Batch = Callable[[], object]

# A command buffer costs about as much to enqueue as a few launches.
_MIN_RECORDED = 4
# On NVIDIA, fewer launches than this gain nothing from direct calls.
_MIN_DIRECT = 8
_verdicts = weakref.WeakKeyDictionary[cl.CLDevice, bool]()


def batches_of(
    environment: cl.Environment, commands: Sequence[Command], rebound: Collection[int]
) -> list[Batch]:
    """Return functions that together enqueue the commands, or none if pyopencl does as well.

    `rebound` has the positions of the commands whose arguments may change between runs.
    """
    device, queue = environment.device, environment.queue.handle
    is_chained = "nvidia" in device.platform_name.lower() and len(commands) < _MIN_DIRECT
    if is_chained or loader.library() is None:
        return []
    records = len(commands) - len(rebound) >= _MIN_RECORDED and may_record(environment)
    if not records and is_pocl_cpu(device.handle):  # It makes an event even if none is wanted.
        return []
    every, batches = driver_quirks(device).launches_per_flush, list[Batch]()
    for start in range(0, len(commands), every or len(commands) or 1):
        positions = range(len(commands))[start:][:every]
        for is_fixed, run in itertools.groupby(positions, lambda i: records and i not in rebound):
            batches.append(_batch(queue, [commands[i] for i in run], is_fixed))
        batches += [queue.flush] if every else []
    return batches


def _batch(queue: pyopencl.CommandQueue, commands: list[Command], is_fixed: bool) -> Batch:
    one_by_one = loader.launcher(queue, commands)
    if is_fixed and len(commands) >= _MIN_RECORDED:
        with contextlib.suppress(DeviceError):
            return functools.partial(_replay, CommandBuffer(queue, commands), one_by_one)
    return one_by_one


def _replay(recorded: CommandBuffer, one_by_one: Batch) -> None:
    if not recorded.enqueue():
        one_by_one()


def may_record(environment: cl.Environment) -> bool:
    """Return whether the device has command buffers that passed a test, which is made once."""
    device = environment.device
    if EXTENSION not in device.extensions or has_fault(device, health.COMMAND_BUFFERS):
        return False
    if device not in _verdicts:
        try:
            _verdicts[device] = check_command_buffers(environment) is None
        except DeviceError:
            _verdicts[device] = False
    return _verdicts[device]


def check_command_buffers(environment: cl.Environment) -> str | None:
    """Raise DeviceError unless recorded launches keep their order. Return what is lacking."""
    if EXTENSION not in environment.device.extensions:
        return f"the driver lacks {EXTENSION}"
    queue, wanted = cl.CLCommandQueue(environment.context), np.arange(4096, dtype=np.uint32)
    buffers = [cl.Buffer.from_data(environment.context, wanted) for _ in range(2)]
    first, *middle, last = commands = list(_probe_commands(environment, buffers, wanted.size))
    try:
        recorded = CommandBuffer(queue.handle, middle)
    except DeviceError as error:
        return str(error)
    for _ in range(3):
        with driver_errors("run a command buffer"):
            pyopencl.enqueue_nd_range_kernel(queue.handle, *first)
            is_enqueued = recorded.enqueue()
            pyopencl.enqueue_nd_range_kernel(queue.handle, *last)
        for addend in range(len(commands)):
            wanted = 3 * wanted[::-1] + np.uint32(addend)
        if not np.array_equal(buffers[0].read_data(queue), wanted) or not is_enqueued:
            raise DeviceError("a command buffer gives wrong answers")
    return None


def _probe_commands(
    environment: cl.Environment, buffers: Sequence[cl.Buffer], items: int
) -> Iterator[Command]:
    for addend in range(6):
        source = read_kernel_file("probes/ordering.cl")
        kernel = environment.program_cache.get_kernel(source, "probe")
        for argument in (buffers[addend % 2].handle, buffers[1 - addend % 2].handle):
            kernel.set_next_argument(argument)
        kernel.set_next_argument(np.uint32(addend))
        yield kernel.handle, (items,), (1,)
