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
from cl_delegate.runtime.executor.host_memory import ZeroCopyInputs
from cl_delegate.runtime.executor.output_pool import OutputPool
from cl_delegate.runtime.executor.transfers import (
    Download,
    Downloader,
    MappedOutputs,
    Uploader,
)
from cl_delegate.runtime.tensor import Tensor, dense_buffer_of, is_over_host_array

Inputs = Sequence[NDArray[Any] | Tensor]


class Channel:
    """Holds one set of I/O buffers, and makes their transfers on `queue`."""

    def __init__(
        self,
        queue: cl.CLCommandQueue,
        io_buffers: Sequence[pyopencl.Buffer],
        regions: Sequence[Region],
    ) -> None:
        """Take the outputs' regions, followed by that of the fault word."""
        self.queue = queue
        self.uploaders = [Uploader(queue, buffer) for buffer in io_buffers[:-1]]
        self.downloader = Downloader(queue, io_buffers[-1], regions)
        self.fault = cl.BufferResource(io_buffers[-1], regions[-1].offset)
        self.had_tensors = False
        self.clear_fault()

    def load(
        self, inputs: Inputs, zero_copy: ZeroCopyInputs | None = None
    ) -> list[pyopencl.Buffer]:
        """Enqueue the uploads, and return the buffers that will hold the inputs.

        With `zero_copy`, arrays are read in place where that is possible.
        """
        buffers, self.had_tensors = [], False
        for item, uploader in zip(inputs, self.uploaders, strict=True):
            if isinstance(item, Tensor):
                buffers.append(dense_buffer_of(item).handle)
                self.had_tensors = True
            elif zero_copy and (in_place := zero_copy.buffer_over(item)) is not None:
                buffers.append(in_place)
            else:
                uploader.upload(item)
                buffers.append(uploader.buffer)
        return buffers

    def await_uploads(self) -> None:
        """Wait for the uploads. Call this while the device works, so that the next run need not."""
        for uploader in self.uploaders:
            uploader.wait()

    def clear_fault(self) -> None:
        self.queue.write_buffer(self.fault.handle, np.zeros(1, np.int32), self.fault.offset)


class InferenceContext:
    """Runs a loaded plan and moves its inputs and outputs. Calls must not overlap."""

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
        self._resident_outputs = OutputPool(environment.context, executable.io_buffers[-1].size)
        self.home = Channel(environment.queue, executable.io_buffers, self._regions)

    def run(self, inputs: Inputs, out: Sequence[NDArray[Any]] = ()) -> list[NDArray[Any]]:
        home, queue, executable = self.home, self._environment.queue, self.executable
        mapped, fault, zero_copy = None, home.fault, None
        if queue.context.device.shares_host_memory and not any(map(is_over_host_array, inputs)):
            zero_copy = ZeroCopyInputs(queue.context, out)
        with driver_call:
            try:
                io_buffers = [*home.load(inputs, zero_copy), home.downloader.buffer]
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
                if zero_copy or mapped or home.had_tensors:  # Drop the caller's memory.
                    executable.bind(executable.io_buffers, home.fault)
                if zero_copy:
                    zero_copy.release()

    def run_resident(self, inputs: Inputs) -> list[Tensor]:
        """Enqueue a run, and return Tensors with memory of their own, without waiting."""
        environment, executable = self._environment, self.executable
        outputs = self._resident_outputs.take()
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
        """Create a channel with its own queue, so that its copies overlap other channels' work."""
        context = self._environment.context
        io_buffers = [
            cl.Buffer(context, buffer.size).handle for buffer in self.executable.io_buffers
        ]
        return Channel(cl.CLCommandQueue(context), io_buffers, self._regions)

    def start(self, channel: Channel, inputs: Inputs) -> Download:
        """Enqueue a run and its download on a channel whose previous run has finished."""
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
        """Wait for a run that `start` began, and return its results. It needs no lock."""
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
