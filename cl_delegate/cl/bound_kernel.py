"""Turns the description of a launch into a kernel that is ready to enqueue."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from cl_delegate.cl.buffer import Buffer
from cl_delegate.cl.command_queue import CLCommandQueue
from cl_delegate.cl.environment import Environment
from cl_delegate.cl.event import CLEvent
from cl_delegate.cl.gpu_object import BufferResource
from cl_delegate.cl.internals import driver_quirks
from cl_delegate.driver import health
from cl_delegate.errors import DeviceError
from cl_delegate.plan.format import Launch, MemoryRef

# The first parameters of a chain's kernel.
_FAULT_BUFFER, _FAULT_OFFSET, _COUNTERS = range(3)


class GroupTooLargeError(DeviceError):
    """Reports that a built kernel allows fewer work items than it was written for."""


class BoundKernel:
    """Builds a launch's kernel and sets its arguments, taking each `MemoryRef` from `memory`.

    A chain also needs `set_fault_word` before it is enqueued.
    """

    def __init__(
        self, environment: Environment, launch: Launch, memory: Mapping[MemoryRef, Any] = {}
    ) -> None:
        source, options = launch.program
        self.launch, device = launch, environment.device
        health.require_sound_functions(device.name, device._failed_features, source)
        self.kernel = environment.program_cache.get_kernel(source, launch.kernel_name, options)
        allowed = self.kernel.max_work_group_size
        if allowed < launch.group_size and not (
            driver_quirks(device).understates_kernel_groups and device.supports_ptx
        ):
            raise GroupTooLargeError(
                f"{launch.kernel_name} allows {allowed} work items, not {launch.group_size}"
            )
        self.counters: Buffer | None = None
        if launch.chain:
            _, size, table_offset, table = launch.chain
            content = (bytes(table_offset) + table).ljust(size, b"\0")
            self.counters = Buffer.from_data(environment.context, np.frombuffer(content, np.uint8))
            self.kernel.set_argument(_COUNTERS, self.counters.handle)
        self.references: list[tuple[int, MemoryRef]] = []  # With their parameters' indices.
        for index, argument in enumerate(launch.arguments, _COUNTERS + 1 if launch.chain else 0):
            if isinstance(argument, MemoryRef):
                self.references.append((index, argument))
                argument = memory[argument]
            self.kernel.set_argument(index, argument)

    def set_fault_word(self, word: BufferResource) -> None:
        """Tell a chain which int to set if one of its waits times out."""
        self.kernel.set_argument(_FAULT_BUFFER, word.handle)
        self.kernel.set_argument(_FAULT_OFFSET, np.uint64(word.offset))

    def enqueue(self, queue: CLCommandQueue) -> CLEvent:
        return queue.dispatch(self.kernel, (self.launch.groups,), (self.launch.group_size,))
