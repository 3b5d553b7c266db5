"""Copies between host arrays and a plan's buffers, through pinned memory where that is faster."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl
from numpy.typing import NDArray

from cl_delegate.cl import Environment

# An upload goes in pieces, so that the device fetches one while the host fills the next.
_PIECE = 384 << 10
_MAX_PIECES = 16
# From this size, an output is handed over in pinned memory instead of being copied out of it.
_LEND_FROM = 128 << 10
_MAX_LENT_BLOCKS = 3


def _pinned_bytes(environment: Environment, size: int) -> NDArray[np.uint8]:
    flags = pyopencl.mem_flags.READ_WRITE | pyopencl.mem_flags.ALLOC_HOST_PTR
    buffer = pyopencl.Buffer(environment.context.handle, flags, size)
    access: Any = pyopencl.map_flags.READ | pyopencl.map_flags.WRITE
    mapped, _ = pyopencl.enqueue_map_buffer(
        environment.queue.handle, buffer, access, 0, (size,), np.dtype(np.uint8)
    )
    return np.asarray(mapped)


class Uploader:
    """Fills one buffer. The caller's array is free again as soon as `upload` returns."""

    def __init__(self, environment: Environment, buffer: pyopencl.Buffer, pinned: bool) -> None:
        self._environment, self._buffer, self._pinned = environment, buffer, pinned
        self._pieces: list[tuple[int, int, NDArray[np.uint8]]] = []
        self._pending: list[pyopencl.Event] = []

    def upload(self, array: NDArray[Any]) -> None:
        """Takes a C-contiguous array."""
        queue = self._environment.queue.handle
        if not array.size:
            return
        if not self._pinned:
            pyopencl.enqueue_copy(queue, self._buffer, array)
            return
        if not self._pieces:
            staging = _pinned_bytes(self._environment, array.nbytes)
            count = min(_MAX_PIECES, max(1, array.nbytes // _PIECE))
            edges = [array.nbytes * i // count // 256 * 256 for i in range(count)] + [array.nbytes]
            self._pieces = [(a, b, staging[a:b]) for a, b in itertools.pairwise(edges)]
        if self._pending:
            self._pending[-1].wait()
            self._pending.clear()
        content = array.reshape(-1).view(np.uint8)
        for start, end, piece in self._pieces:
            piece[...] = content[start:end]
            self._pending.append(
                pyopencl.enqueue_copy(
                    queue, self._buffer, piece, dst_offset=start, is_blocking=False
                )
            )


class Region(NamedTuple):
    offset: int
    size: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Downloader:
    """Brings back all regions of a buffer in one copy, as arrays that no later run overwrites."""

    def __init__(
        self, environment: Environment, size: int, regions: Sequence[Region], pinned: bool
    ) -> None:
        self._environment, self._size, self._regions = environment, size, regions
        self._pinned = pinned
        self._lends = any(region.size >= _LEND_FROM for region in regions)
        # Pinned blocks, each with the array through which the caller may still see it.
        self._blocks: list[NDArray[np.uint8]] = []
        self._loans: dict[int, weakref.ref[NDArray[np.uint8]]] = {}

    def download(self, buffer: pyopencl.Buffer) -> list[NDArray[Any]]:
        block, may_keep = (
            self._free_block() if self._pinned else (np.empty(self._size, np.uint8), True)
        )
        pyopencl.enqueue_copy(self._environment.queue.handle, block, buffer)
        arrays = []
        for offset, size, shape, dtype in self._regions:
            view = np.ndarray(shape, dtype, block, offset)
            arrays.append(view if may_keep and size >= _LEND_FROM else view.copy())
        return arrays

    def _free_block(self) -> tuple[NDArray[np.uint8], bool]:
        """The last block is never lent, so there is always one."""
        index = 0
        while index in self._loans and self._loans[index]() is not None:
            index += 1
        if index == len(self._blocks):
            self._blocks.append(_pinned_bytes(self._environment, self._size))
        if not self._lends or index == _MAX_LENT_BLOCKS:
            return self._blocks[index], False
        # Over a memoryview, this array stays the base of every view that is made from it.
        loan = np.frombuffer(self._blocks[index].data, np.uint8)
        self._loans[index] = weakref.ref(loan)
        return loan, True
