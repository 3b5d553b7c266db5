"""Allocates a plan's memory, builds its kernels, and enqueues them."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyopencl

from cl_delegate import cl
from cl_delegate.cl.bound_kernel import BoundKernel
from cl_delegate.cl.internals import driver_quirks
from cl_delegate.driver.lifetime import enqueue_holding
from cl_delegate.errors import DeviceError
from cl_delegate.options import Progress
from cl_delegate.plan.format import ExecutionPlan, Launch, MemoryRef
from cl_delegate.runtime.executor.batched_launches import batches_of
from cl_delegate.runtime.executor.constant_pool import ConstantPool

# Few, since only about half of a build's time overlaps that of the others.
_BUILD_THREADS = 4


class Executable:
    """Holds a loaded plan. Only the I/O buffers and the fault word are ever bound again.

    `on_progress` gets the number of operations whose kernels are built, and their total.
    """

    def __init__(
        self,
        environment: cl.Environment,
        plan: ExecutionPlan,
        pool: ConstantPool,
        on_progress: Progress | None = None,
    ) -> None:
        context, self._environment = environment.context, environment
        _require_memory(context.device, sum(plan.io_buffers) + plan.summary.arena_bytes)
        self.io_buffers = [cl.Buffer(context, size).handle for size in plan.io_buffers]
        self.arena = [cl.Buffer(context, size).handle for size in plan.arena]
        self.images = [cl.Tensor(context, cl.TensorDescriptor(*image)) for image in plan.images]
        self.constants = [pool.upload(block) for block in plan.constants]
        self.kernels = _build_kernels(environment, plan.launches, self._memory(), on_progress)
        self.chains = [bound for bound in self.kernels if bound.launch.chain]

        # For each I/O buffer, the kernel parameters that it is passed to.
        self._io_parameters = [list[tuple[cl.CLKernel, int]]() for _ in self.io_buffers]
        for bound in self.kernels:
            for index, (kind, position) in bound.references:
                if kind == "io_buffers":
                    self._io_parameters[position].append((bound.kernel, index))
        self._commands = [
            (bound.kernel.handle, (launch.groups * launch.group_size,), (launch.group_size,))
            for bound, launch in zip(self.kernels, plan.launches, strict=True)
        ]
        self._launches_per_flush = driver_quirks(context.device).launches_per_flush
        rebound = {
            position
            for position, bound in enumerate(self.kernels)
            if bound.launch.chain or any(ref.kind == "io_buffers" for _, ref in bound.references)
        }
        self._batches = batches_of(environment, self._commands, rebound)
        self._bound: list[pyopencl.Buffer | None] = list(self.io_buffers)
        self._fault: cl.BufferResource | None = None
        self.bind(self.io_buffers, cl.BufferResource(self.io_buffers[-1], plan.fault_offset))

    def bind(self, io_buffers: Sequence[pyopencl.Buffer], fault: cl.BufferResource) -> None:
        """Point the kernels at other I/O buffers, and the chains at another fault word."""
        # Each binding is forgotten first, so that after an interruption it is made again in full.
        for position, buffer in enumerate(io_buffers):
            if buffer is not self._bound[position]:
                self._bound[position] = None
                for kernel, index in self._io_parameters[position]:
                    kernel.set_argument(index, buffer)
                self._bound[position] = buffer
        if fault is not self._fault:
            self._fault = None
            for chain in self.chains:
                chain.set_fault_word(fault)
            self._fault = fault

    def enqueue(self) -> pyopencl.Event | None:
        """Enqueue a run, whose memory the caller must keep. Return its last event, if any."""
        if self._batches:
            for batch in self._batches:
                batch()
            return None
        queue, enqueue = self._environment.queue.handle, pyopencl.enqueue_nd_range_kernel
        every, event = self._launches_per_flush, None
        for count, (kernel, items, group) in enumerate(self._commands, 1):
            event = enqueue(queue, kernel, items, group)
            if every and (count % every == 0 or count == len(self._commands)):
                queue.flush()
        return event

    def enqueue_detached(self) -> pyopencl.Event:
        """Enqueue a run that keeps the kernels and all bound memory alive until it has finished."""
        return enqueue_holding(self._environment.queue.handle, (self, *self._bound), self.enqueue)

    def _memory(self) -> dict[MemoryRef, Any]:
        handles: dict[Any, list[Any]] = {
            "io_buffers": self.io_buffers,
            "arena": self.arena,
            "constants": [block.buffer.handle for block in self.constants],
            "images": [tensor.handle for tensor in self.images],
            "image_buffers": [tensor.handle_for_writing for tensor in self.images],
        }
        return {
            MemoryRef(kind, position): handle
            for kind, own in handles.items()
            for position, handle in enumerate(own)
        }


def _require_memory(device: cl.CLDevice, needed: int) -> None:
    """Refuse a plan that cannot fit. Drivers allocate lazily, and some never refuse."""
    if needed > (available := device.limits.global_memory_size):
        raise DeviceError(
            f"the model's tensors need {needed:,} bytes, and {device.name} has "
            f"{available:,} (global_memory_size)"
        )


def _build_kernels(
    environment: cl.Environment,
    launches: Sequence[Launch],
    memory: dict[MemoryRef, Any],
    on_progress: Progress | None,
) -> list[BoundKernel]:
    report = on_progress or (lambda done, total: None)
    kernels, done, total = [], 0, sum(launch.operation_count for launch in launches)
    report(done, total)
    build = functools.partial(BoundKernel, environment, memory=memory)
    with _building(environment.device, build, launches) as built:
        for bound in built:
            kernels.append(bound)
            report(done := done + bound.launch.operation_count, total)
    return kernels


@contextlib.contextmanager
def _building(
    device: cl.CLDevice, build: Callable[[Launch], BoundKernel], launches: Sequence[Launch]
) -> Iterator[Iterator[BoundKernel]]:
    """Build in threads if the driver allows it, and yield the kernels in order.

    No build outlasts the `with` block.
    """
    threads = min(_BUILD_THREADS, len(launches), os.cpu_count() or 1)
    if threads < 2 or not driver_quirks(device).builds_in_parallel:
        yield map(build, launches)
        return
    pool = ThreadPoolExecutor(threads, "cl-delegate-build")
    try:
        try:
            kernels = pool.map(build, launches)
        except RuntimeError:  # The main thread has ended, or there is no memory for a thread.
            pool.shutdown(cancel_futures=True)
            kernels = map(build, launches)
        yield kernels
    finally:
        pool.shutdown(cancel_futures=True)
