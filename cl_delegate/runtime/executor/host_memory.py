"""Lets a device that shares the host's memory read a caller's arrays without a copy.

OpenCL leaves two USE_HOST_PTR buffers over the same bytes undefined, even if both are only read. So
no byte is wrapped twice at a time, within a run or across threads. Such an input is copied instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl
from numpy.typing import NDArray

from cl_delegate.cl import CLContext

# From this size, wrapping host memory in a buffer costs less than copying it.
MAP_FROM = 64 << 10

# The ranges of addresses that each run has wrapped, by the id of its `ZeroCopyInputs`.
_wrapped: dict[int, list[tuple[int, int]]] = {}


class ZeroCopyInputs:
    """Tracks the inputs that one run reads in place. They must not change until `release`."""

    def __init__(self, context: CLContext, out: Sequence[NDArray[Any]]) -> None:
        self._context, self._out = context, out
        self._buffers: dict[tuple[int, int], pyopencl.Buffer] = {}

    def buffer_over(self, array: NDArray[Any]) -> pyopencl.Buffer | None:
        """Wrap a C-contiguous array, or return None if it is faster or safer to copy it."""
        if array.nbytes < MAP_FROM or (start := array.ctypes.data) % 32:
            return None
        span = start, (end := start + array.nbytes)
        if span in self._buffers:
            return self._buffers[span]
        if any(np.may_share_memory(array, result) for result in self._out):
            return None
        # Claiming before looking needs no lock: of two threads, at least one sees the other.
        own = _wrapped.setdefault(id(self), [])
        own.append(span)
        claims = [claim for spans in _wrapped.copy().values() for claim in spans]
        if sum(first < end and start < last for first, last in claims) > 1:
            own.pop()
            return None
        flags = pyopencl.mem_flags.READ_ONLY | pyopencl.mem_flags.USE_HOST_PTR
        buffer = self._buffers[span] = pyopencl.Buffer(self._context.handle, flags, hostbuf=array)
        return buffer

    def release(self) -> None:
        self._buffers.clear()
        _wrapped.pop(id(self), None)
