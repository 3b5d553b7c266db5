"""Runs one graph at one set of input shapes."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl
from numpy.typing import NDArray

from cl_delegate import cl
from cl_delegate.cl.internals import driver_quirks
from cl_delegate.cl.storage_choice import describe
from cl_delegate.driver.calls import driver_errors
from cl_delegate.driver.lifetime import release_finished
from cl_delegate.driver.shutdown import driver_call
from cl_delegate.driver.startup import claim_driver
from cl_delegate.errors import DeviceError
from cl_delegate.options import Progress
from cl_delegate.plan.format import ExecutionPlan, Region
from cl_delegate.runtime import faults
from cl_delegate.runtime.cleanup import freeing_on_failure
from cl_delegate.runtime.executor.constant_pool import ConstantPool
from cl_delegate.runtime.executor.executable import Executable
from cl_delegate.runtime.executor.host_memory import BorrowedArrays
from cl_delegate.runtime.executor.transfers import (
    Download,
    Downloader,
    MappedOutputs,
    Uploader,
)
from cl_delegate.runtime.tensor import Tensor, dense_buffer_of, is_over_host_array

Inputs = Sequence[NDArray[Any] | Tensor]


class Channel:
    """Buffers for the io_buffers of one run, with their transfers on `queue`."""

    def __init__(
        self,
        queue: cl.CLCommandQueue,
        io_buffers: Sequence[pyopencl.Buffer],
        regions: Sequence[Region],
    ) -> None:
        """The last of `regions` is the fault word."""
        self.queue = queue
        self.uploaders = [Uploader(queue, buffer) for buffer in io_buffers[:-1]]
        self.downloader = Downloader(queue, io_buffers[-1], regions)
        self.fault = cl.BufferResource(io_buffers[-1], regions[-1].offset)
        self.had_tensors = False
        self.clear_fault()

    def load(self, inputs: Inputs, borrowed: BorrowedArrays | None = None) -> list[pyopencl.Buffer]:
        """Returns the buffers that hold the inputs, once the queue gets there.

        With `borrowed`, arrays are read in place where that is possible.
        """
        buffers, self.had_tensors = [], False
        for item, uploader in zip(inputs, self.uploaders, strict=True):
            if isinstance(item, Tensor):
                buffers.append(dense_buffer_of(item).handle)
                self.had_tensors = True
            elif borrowed and (in_place := borrowed.buffer_over(item)) is not None:
                buffers.append(in_place)
            else:
                uploader.upload(item)
                buffers.append(uploader.buffer)
        return buffers

    def await_uploads(self) -> None:
        """Best done while the device works: dropping their events would delay the next run."""
        for uploader in self.uploaders:
            uploader.wait()

    def clear_fault(self) -> None:
        self.queue.write_buffer(self.fault.handle, np.zeros(1, np.int32), self.fault.offset)


class InferenceContext:
    """It takes one call at a time, under the lock of its session."""

    def __init__(
        self, environment: cl.Environment, plan: ExecutionPlan, executable: Executable
    ) -> None:
        # The plan itself is not kept, since it holds the weights on the host.
        self._environment, self.executable = environment, executable
        self.summary, self.tensor_shapes = plan.summary, plan.tensor_shapes
        self.output_regions = plan.outputs
        self.output_shapes = [region.shape for region in plan.outputs]
        self._results = [
            describe(region.shape, region.dtype, None, environment.context)
            for region in plan.outputs
        ]
        self._regions = [*plan.outputs, Region(plan.fault_offset, 4, (), np.dtype(np.int32))]
        self._maps_outputs = MappedOutputs.pays(environment.queue, executable.io_buffers[-1].size)
        self.home = Channel(environment.queue, executable.io_buffers, self._regions)

    def run(self, inputs: Inputs, out: Sequence[NDArray[Any]] = ()) -> list[NDArray[Any]]:
        home, queue, executable = self.home, self._environment.queue, self.executable
        mapped, fault, borrowed = None, home.fault, None
        if queue.context.device.shares_host_memory and not any(map(is_over_host_array, inputs)):
            borrowed = BorrowedArrays(queue.context, out)
        with driver_call:
            try:
                io_buffers = [*home.load(inputs, borrowed), home.downloader.buffer]
                if self._maps_outputs:
                    mapped = MappedOutputs(queue, io_buffers[-1].size, fault.offset)
                    io_buffers[-1], fault = (
                        mapped.buffer,
                        cl.BufferResource(mapped.buffer, fault.offset),
                    )
                executable.bind(io_buffers, fault)
                executable.enqueue()
                download = mapped.map() if mapped else home.downloader.start()
                home.await_uploads()
                return self._results_of(home, download, out)
            except BaseException as error:
                with contextlib.suppress(DeviceError):
                    queue.finish()  # Kernels may be using the caller's memory.
                if isinstance(error, pyopencl.Error):
                    raise DeviceError(f"the run failed: {error}") from error
                raise
            finally:
                executable.bind(executable.io_buffers, home.fault)  # Lets go of that memory.
                if borrowed:
                    borrowed.give_back()

    def run_resident(self, inputs: Inputs) -> list[Tensor]:
        """Returns without waiting. The results get memory of their own."""
        environment, executable = self._environment, self.executable
        outputs = cl.Buffer(environment.context, executable.io_buffers[-1].size).handle
        fault = faults.shared_word(environment) if executable.chains else self.home.fault
        with driver_errors("run the model"):
            if driver_quirks(environment.device).limits_runs_in_flight:
                environment.queue.finish()
            executable.bind([*self.home.load(inputs), outputs], fault)
            executable.enqueue_detached()
            environment.queue.handle.flush()
            executable.bind(executable.io_buffers, fault)
        tensors = []
        for (offset, size, shape, _), descriptor in zip(self._regions, self._results, strict=False):
            view = cl.Buffer.borrow(environment.context, outputs, offset=offset, size_in_bytes=size)
            stored = cl.Tensor(environment.context, descriptor, view)
            tensors.append(Tensor(environment, descriptor, shape, stored))
        return tensors

    def new_channel(self) -> Channel:
        """With a queue of its own, so that its copies overlap another channel's work."""
        context = self._environment.context
        io_buffers = [
            cl.Buffer(context, buffer.size).handle for buffer in self.executable.io_buffers
        ]
        return Channel(cl.CLCommandQueue(context), io_buffers, self._regions)

    def start(self, channel: Channel, inputs: Inputs) -> Download:
        """The channel's run before must have finished."""
        queue = self._environment.queue.handle
        with driver_errors("run the model"):
            self.executable.bind([*channel.load(inputs), channel.downloader.buffer], channel.fault)
            if uploads := [event for u in channel.uploaders for event in u.pending[-1:]]:
                channel.queue.flush()
                pyopencl.enqueue_barrier(queue, wait_for=uploads)
            self.executable.enqueue_detached()
            computed = pyopencl.enqueue_marker(queue)
            queue.flush()
            download = channel.downloader.start([computed])
            channel.queue.flush()
        return download

    @freeing_on_failure
    def finish(self, channel: Channel, download: Download) -> list[NDArray[Any]]:
        """It needs no lock."""
        claim_driver()
        with driver_call:
            return self._results_of(channel, download, ())

    def _results_of(
        self, channel: Channel, download: Download, out: Sequence[NDArray[Any]]
    ) -> list[NDArray[Any]]:
        try:
            *results, fault = channel.downloader.finish(download, out)
        except pyopencl.Error as error:
            raise DeviceError(f"the run failed: {error}") from error
        release_finished()
        if fault:
            channel.clear_fault()
            raise faults.timed_out()
        if channel.had_tensors:
            faults.check_shared_word(self._environment)
        return results


@freeing_on_failure
def load_plan(
    environment: cl.Environment,
    plan: ExecutionPlan,
    constants: ConstantPool,
    on_progress: Progress | None = None,
) -> InferenceContext:
    """Make a plan ready to run, whether it comes from the compiler or from disk."""
    executable = Executable(environment, plan, constants, on_progress)
    return InferenceContext(environment, plan, executable)
