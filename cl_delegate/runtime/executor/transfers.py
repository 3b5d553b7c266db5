"""Copies between host arrays and a plan's buffers, through pinned memory where that is faster."""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyopencl
from numpy.typing import NDArray

from cl_delegate.cl import CLCommandQueue
from cl_delegate.driver import forks
from cl_delegate.plan.format import Region
from cl_delegate.runtime.executor.host_memory import MAP_FROM

Bytes = NDArray[np.uint8]

# An upload goes in chunks, so that the device fetches one while the host fills the next. A chunk
# costs as much to enqueue as this many bytes do to fetch.
_CHUNK_COST = 150_000
# From this size, one core copies more slowly than the bus carries.
_PARALLEL_FROM = 4 << 20
# From this size, an output is handed over in pinned memory instead of being copied out of it.
_ZERO_COPY_FROM = 128 << 10
_MAX_ZERO_COPY_BLOCKS = 3
_PAGE = 4096
_pinned_arrays: set[int] = set()  # The ids of those from `pinned_array`.


@functools.cache
def _copying_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(4, "cl-delegate-copy")


def staging_bytes(queue: CLCommandQueue, size: int) -> Bytes:
    if queue.context.device.shares_host_memory:
        return np.empty(size, np.uint8)
    flags = pyopencl.mem_flags.READ_WRITE | pyopencl.mem_flags.ALLOC_HOST_PTR
    buffer = pyopencl.Buffer(queue.context.handle, flags, size)
    access: Any = pyopencl.map_flags.READ | pyopencl.map_flags.WRITE
    mapped, _ = pyopencl.enqueue_map_buffer(
        queue.handle, buffer, access, 0, (size,), np.dtype(np.uint8)
    )
    forks.keep_in_children(mapped)
    return np.asarray(mapped)


def pinned_array(queue: CLCommandQueue, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return an array that the device reads in place. It must not change until its run is over."""
    array = staging_bytes(queue, math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
    _pinned_arrays.add(id(array))
    weakref.finalize(array, _pinned_arrays.discard, id(array))
    return array


class MappedOutputs:
    """Allocates host memory for one run's outputs, for a device that can write to it directly."""

    @staticmethod
    def pays(queue: CLCommandQueue, size: int) -> bool:
        return queue.context.device.shares_host_memory and size >= MAP_FROM

    def __init__(self, queue: CLCommandQueue, size: int, fault_offset: int) -> None:
        memory = np.empty(size + _PAGE, np.uint8)
        self._queue, self._block = queue, memory[-memory.ctypes.data % _PAGE :][:size]
        self._block[fault_offset:] = 0
        flags = pyopencl.mem_flags.READ_WRITE | pyopencl.mem_flags.USE_HOST_PTR
        self.buffer = pyopencl.Buffer(queue.context.handle, flags, hostbuf=self._block)

    def map(self) -> Download:
        """Map the buffer, which makes the device's writes visible to the host."""
        queue, access = self._queue.handle, pyopencl.map_flags.READ
        mapped, _ = pyopencl.enqueue_map_buffer(
            queue, self.buffer, access, 0, self._block.shape, self._block.dtype
        )
        return Download(mapped.base.release(queue), self._block, True)


class Uploader:
    """Fills one buffer. The caller's array is free again as soon as `upload` returns."""

    def __init__(self, queue: CLCommandQueue, buffer: pyopencl.Buffer) -> None:
        self.buffer = buffer
        self.pending: list[pyopencl.Event] = []
        self._queue = queue
        self._chunks: list[tuple[slice, Bytes]] = []

    def upload(self, array: NDArray[Any]) -> None:
        """Start copying a C-contiguous array, which must have the same size each time."""
        queue, size = self._queue.handle, array.nbytes
        if not size:
            return
        if self._queue.context.device.shares_host_memory:
            # Intel's blocking write returns early, and dropping its event would hold the GIL.
            pyopencl.enqueue_copy(queue, self.buffer, array).wait()
            return
        if id(array) in _pinned_arrays:
            self.pending.append(pyopencl.enqueue_copy(queue, self.buffer, array, is_blocking=False))
            return
        # After an interruption, threads may still be filling the chunks, so they are not kept.
        chunks, self._chunks = self._chunks or self._new_chunks(size), []
        if self.pending:
            self.wait()
        content = array.reshape(-1).view(np.uint8)

        def fill(part: tuple[slice, Bytes]) -> tuple[slice, Bytes]:
            part[1][...] = content[part[0]]
            return part

        filled: Iterator[tuple[slice, Bytes]] = map(fill, chunks)
        if size >= _PARALLEL_FROM:
            try:
                filled = _copying_threads().map(fill, chunks)
            except RuntimeError:  # The main thread has ended, or there is no memory for a thread.
                filled = map(fill, chunks := self._new_chunks(size))
        for span, chunk in filled:
            self.pending.append(
                pyopencl.enqueue_copy(
                    queue, self.buffer, chunk, dst_offset=span.start, is_blocking=False
                )
            )
        self._chunks = chunks

    def wait(self) -> None:
        while self.pending:
            self.pending.pop().wait()  # Dropping it would wait too, but hold the GIL.

    def _new_chunks(self, size: int) -> list[tuple[slice, Bytes]]:
        staging, count = staging_bytes(self._queue, size), round(math.sqrt(size / _CHUNK_COST))
        edges = [0, *(size * i // count // 256 * 256 for i in range(1, count)), size]
        return [(slice(a, b), staging[a:b]) for a, b in itertools.pairwise(edges)]


class Download(NamedTuple):
    event: pyopencl.Event
    block: Bytes
    may_keep: bool


class Downloader:
    """Downloads all regions of a buffer in one copy, as arrays that no later run overwrites."""

    def __init__(
        self, queue: CLCommandQueue, buffer: pyopencl.Buffer, regions: Sequence[Region]
    ) -> None:
        self.buffer = buffer
        self._queue, self._regions = queue, regions
        self._is_zero_copy = any(region.size >= _ZERO_COPY_FROM for region in regions)
        # Staging blocks, and the array through which a caller may still see each.
        self._blocks: list[Bytes] = []
        self._views: dict[int, weakref.ref[Bytes]] = {}
        self._forks = forks.count

    def start(self, after: list[pyopencl.Event] | None = None) -> Download:
        """Start the copy once the events in `after` are complete. Downloads must not overlap."""
        block, may_keep = self._free_block()
        event = pyopencl.enqueue_copy(
            self._queue.handle, block, self.buffer, is_blocking=False, wait_for=after
        )
        return Download(event, block, may_keep)

    def finish(self, download: Download, out: Sequence[NDArray[Any]] = ()) -> list[NDArray[Any]]:
        """Wait for the copy, and return an array for each region. The first ones fill `out`."""
        download.event.wait()
        arrays = []
        for position, (offset, size, shape, dtype) in enumerate(self._regions):
            view: NDArray[Any] = np.ndarray(shape, dtype, download.block, offset)
            if position < len(out):
                out[position][...] = view
                arrays.append(out[position])
            else:
                arrays.append(
                    view if download.may_keep and size >= _ZERO_COPY_FROM else view.copy()
                )
        return arrays

    def _free_block(self) -> tuple[Bytes, bool]:
        """Return a staging block that no caller can see, and whether results may stay in it.

        Results never stay in the last block, so one is always free.
        """
        if self._views and self._forks != forks.count:  # A child may still read the blocks.
            self._blocks, self._views, self._forks = [], {}, forks.count
        index = 0
        while index in self._views and self._views[index]() is not None:
            index += 1
        if index == len(self._blocks):
            self._blocks.append(staging_bytes(self._queue, self.buffer.size))
        if not self._is_zero_copy or index == _MAX_ZERO_COPY_BLOCKS:
            return self._blocks[index], False
        # Over a memoryview, this array stays the base of every view that is made from it.
        view = np.frombuffer(self._blocks[index].data, np.uint8)
        self._views[index] = weakref.ref(view)
        return view, True
