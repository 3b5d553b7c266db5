"""Uploads what is needed of a frame, and launches kernels/image/prepare_frame.cl on it."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pyopencl
from numpy.typing import NDArray

from cl_delegate import cl, dtypes
from cl_delegate.driver import lifetime
from cl_delegate.driver.calls import driver_errors
from cl_delegate.driver.kernel_files import specialized_file
from cl_delegate.runtime.images.formats import ImageFormat
from cl_delegate.runtime.images.gathering import Gather
from cl_delegate.runtime.images.memory import Results, Staging
from cl_delegate.runtime.images.regions import FITS, bounding_box
from cl_delegate.runtime.tensor import Tensor, dense_buffer_of

Shape = tuple[int, int, int]  # A frame's height, width and channels.

# The kernel takes four buffers, the layout, and then what is the same for every call.
_LAYOUT, _FIRST_CONSTANT = 4, 5
_MAX_FRAME_SHAPES = 8


class Sampler:
    """Fills inputs of one format from frames. Calls must not overlap."""

    def __init__(
        self,
        environment: cl.Environment,
        wanted: ImageFormat,
        fit: str,
        is_bgr: bool,
        fill: NDArray[Any],
    ) -> None:
        self._environment, self._wanted = environment, wanted
        self._kernel = _build(environment, wanted)
        size = wanted.width, wanted.height
        constants = [np.array(size, np.int32), np.int32(FITS.index(fit)), np.int32(is_bgr)]
        constants += [np.array([*fill, 0], np.float32), wanted.scale, wanted.offset]
        for index, constant in enumerate(constants, _FIRST_CONSTANT):
            self._kernel.set_argument(index, constant)
        self._group = min(64, self._kernel.max_work_group_size)
        self._layout: tuple[int, ...] = ()
        self._gather_for = functools.lru_cache(_MAX_FRAME_SHAPES)(
            functools.partial(_new_gather, environment.context, size, fit)
        )
        self._staging = Staging(environment, 4096)
        self._results = Results(environment, wanted.shape(1), wanted.dtype)

    def __call__(
        self, frame: NDArray[np.uint8] | Tensor, shape: Shape, regions: NDArray[Any] | Tensor | None
    ) -> Tensor:
        count = 1 if regions is None or regions.ndim == 1 else regions.shape[0]
        if (result_shape := self._wanted.shape(count)) != self._results.shape:
            self._results = Results(self._environment, result_shape, self._wanted.dtype)
        with driver_errors("prepare a frame"):
            lifetime.release_finished()
            dst = self._results.free_buffer()
            if count:
                self._enqueue(frame, shape, regions, count, dst)
            return self._results.hand_out(dst)

    def _enqueue(
        self,
        frame: NDArray[np.uint8] | Tensor,
        shape: Shape,
        regions: NDArray[Any] | Tensor | None,
        count: int,
        dst: pyopencl.Buffer,
    ) -> None:
        """Upload the regions and then the pixels, as far as they are on the host, in one copy."""
        height, width, channels = shape
        box, start, offsets, block = (0, 0, width - 1, height - 1), 0, None, None
        if isinstance(regions, np.ndarray):
            start = regions.nbytes
            if not isinstance(frame, Tensor):
                box = bounding_box(regions, height, width)
        if isinstance(frame, Tensor):
            block = self._free_bytes(start) if start else None
        elif regions is None:
            gather, offsets = self._gather_for(shape, frame.flags.c_contiguous)
            gather.copy(frame, block := self._free_bytes(gather.size_in_bytes))
        else:
            part = frame[box[1] : box[3] + 1, box[0] : box[2] + 1]
            block = self._free_bytes(start + part.size)
            block[start:].reshape(part.shape)[...] = part
        if block is not None and isinstance(regions, np.ndarray):
            block[:start].view(np.float32)[...] = regions.reshape(-1)
        upload = None if block is None else self._staging.upload(block)

        uploaded = self._staging.buffer
        pixels, start = (_handle_of(frame), 0) if isinstance(frame, Tensor) else (uploaded, start)
        places = _handle_of(regions) if isinstance(regions, Tensor) else uploaded
        numbers = 0 if regions is None else regions.shape[-1]
        layout = (*box, width, height, channels, start, offsets is not None, numbers, count)
        buffers = pixels, offsets or uploaded, places, dst
        self._launch(buffers, layout, count * self._wanted.height * self._wanted.width, upload)

    def _launch(
        self, buffers: tuple[Any, ...], layout: tuple[int, ...], items: int, upload: object
    ) -> None:
        queue, kernel, group = self._environment.queue.handle, self._kernel.handle, self._group
        for index, buffer in enumerate(buffers):
            kernel.set_arg(index, buffer)
        if layout != self._layout:
            self._layout = ()  # If setting it is interrupted, it is set again.
            kernel.set_arg(_LAYOUT, np.array([*layout, *[0] * 16][:16], np.int32))
            self._layout = layout
        grid = (-(-items // group) * group,)
        lifetime.enqueue_holding(
            queue,
            (kernel, buffers, upload),
            lambda: pyopencl.enqueue_nd_range_kernel(queue, kernel, grid, (group,)),
        )
        queue.flush()

    def _free_bytes(self, size: int) -> NDArray[np.uint8]:
        if size > self._staging.size:  # A region may grow with every frame.
            self._staging = Staging(self._environment, max(size, 2 * self._staging.size))
        return self._staging.free_bytes(size)


def _handle_of(item: Tensor) -> pyopencl.Buffer:
    return dense_buffer_of(item).handle


def _new_gather(
    context: cl.CLContext, size: tuple[int, int], fit: str, shape: Shape, is_contiguous: bool
) -> tuple[Gather, pyopencl.Buffer]:
    gather = Gather(shape, is_contiguous, size, fit)
    return gather, cl.Buffer.from_data(context, gather.offsets).handle


def _build(environment: cl.Environment, wanted: ImageFormat) -> cl.CLKernel:
    defines = {"CHANNELS": wanted.channels, "PLANAR": wanted.is_planar}
    defines |= {"HALF": wanted.dtype == np.float16, "INTEGER": wanted.dtype.kind != "f"}
    element = dtypes.stored_type(wanted.dtype)
    header = f"#define ELEMENT {element}\n#define ROUNDED convert_{element}_sat_rte\n"
    source = header + specialized_file("image/prepare_frame.cl", defines)
    return environment.program_cache.get_kernel(source, "prepare_frame")
