"""Wraps in-order queues of launches and copies."""

from collections.abc import Sequence
from typing import Any

import pyopencl
from numpy.typing import NDArray

from cl_delegate.cl.context import CLContext
from cl_delegate.cl.event import CLEvent
from cl_delegate.cl.kernel import CLKernel
from cl_delegate.driver.calls import driver_errors
from cl_delegate.driver.lifetime import enqueue_holding, release_finished
from cl_delegate.errors import DeviceError, InputError

_Properties = pyopencl.command_queue_properties


class CLCommandQueue:
    """Creates a queue, or borrows `handle` if that is given. Reads and writes block."""

    _properties: Any = 0

    def __init__(self, context: CLContext, handle: pyopencl.CommandQueue | None = None) -> None:
        if handle is None:
            with driver_errors("create a command queue"):
                handle = pyopencl.CommandQueue(
                    context.handle, context.device.handle, self._properties
                )
        elif handle.properties & _Properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise InputError("the queue runs commands out of order; pass an in-order queue")
        elif handle.context != context.handle:
            raise InputError("the queue belongs to another context")
        self.context = context
        self.handle = handle

    def dispatch(
        self, kernel: CLKernel, groups: Sequence[int], group_size: Sequence[int]
    ) -> CLEvent:
        """Launch `groups` work groups of `group_size` items, in one to three dimensions.

        The kernel and its arguments may be released or changed as soon as this returns.
        """
        if len(groups) != len(group_size):
            raise InputError(f"groups {groups} and group_size {group_size} differ in length")
        items = tuple(count * size for count, size in zip(groups, group_size, strict=True))
        with driver_errors(f"launch {kernel.name}"):
            release_finished()
            event = enqueue_holding(
                self.handle,
                (kernel.handle, *kernel._arguments.values()),
                lambda: pyopencl.enqueue_nd_range_kernel(
                    self.handle, kernel.handle, items, tuple(group_size), allow_empty_ndrange=True
                ),
            )
        return CLEvent(event, kernel.name)

    def write_buffer(self, buffer: pyopencl.Buffer, data: NDArray[Any], offset: int = 0) -> None:
        self._copy(buffer, _contiguous(data), data.size, dst_offset=offset)

    def read_buffer(self, buffer: pyopencl.Buffer, out: NDArray[Any], offset: int = 0) -> None:
        self._copy(_contiguous(out), buffer, out.size, src_offset=offset)

    def write_image(self, image: pyopencl.Image, region: Sequence[int], data: NDArray[Any]) -> None:
        _check_region(image, region, data)
        self._copy(image, _contiguous(data), data.size, origin=(0, 0, 0), region=tuple(region))

    def read_image(self, image: pyopencl.Image, region: Sequence[int], out: NDArray[Any]) -> None:
        _check_region(image, region, out)
        self._copy(_contiguous(out), image, out.size, origin=(0, 0, 0), region=tuple(region))

    def flush(self) -> None:
        with driver_errors("flush the queue"):
            self.handle.flush()

    def finish(self) -> None:
        """Wait for every command so far."""
        with driver_errors("finish the queued work"):
            self.handle.finish()
        release_finished()

    def _copy(self, destination: Any, source: Any, size: int, **where: Any) -> None:
        if size:
            with driver_errors("copy between host and device"):
                # Intel's blocking write returns early, and dropping its event would hold the GIL.
                pyopencl.enqueue_copy(self.handle, destination, source, **where).wait()
            release_finished()


class ProfilingCommandQueue(CLCommandQueue):
    """Keeps a labelled event for each launch."""

    _properties = _Properties.PROFILING_ENABLE

    def __init__(self, context: CLContext) -> None:
        if not context.device._quirks.can_time_launches:
            raise DeviceError(
                f"the driver of {context.device.name} hangs or gives wrong times when launches "
                "are timed"
            )
        super().__init__(context)
        self.label = ""
        self.events: list[CLEvent] = []

    def dispatch(
        self, kernel: CLKernel, groups: Sequence[int], group_size: Sequence[int]
    ) -> CLEvent:
        event = super().dispatch(kernel, groups, group_size)
        event.name = self.label or kernel.name
        self.events.append(event)
        return event

    def timings(self) -> list[tuple[str, float]]:
        """Return the label and the milliseconds of each launch since `reset`."""
        return [(event.name, event.duration_ms) for event in self.events]

    def reset(self) -> None:
        self.events = []

    def best_work_group_index(
        self, kernel: CLKernel, candidates: Sequence[tuple[Sequence[int], Sequence[int]]]
    ) -> int:
        """Run the kernel with each (groups, group_size), and return the index of the fastest."""
        if not candidates:
            raise InputError("there is no work group to choose from")
        # The first launch at a group size may include compilation.
        times = [
            min(CLCommandQueue.dispatch(self, kernel, *candidate).duration_ms for _ in range(3))
            for candidate in candidates
        ]
        return times.index(min(times))


def _contiguous(array: NDArray[Any]) -> NDArray[Any]:
    if not array.flags.c_contiguous:
        raise InputError("a raw copy needs a C-contiguous array")
    return array


def _check_region(image: pyopencl.Image, region: Sequence[int], array: NDArray[Any]) -> None:
    if image.type == pyopencl.mem_object_type.IMAGE1D_BUFFER:
        raise InputError("an image buffer is copied through the buffer under it")
    if len(region) != 3:
        raise InputError(f"a region is (width, height, depth), not {region}")
    needed = region[0] * region[1] * region[2] * image.element_size
    if array.nbytes != needed:
        raise InputError(f"the region holds {needed} bytes and the array {array.nbytes}")
