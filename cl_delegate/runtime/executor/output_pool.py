"""Reuses the memory of results that stayed on the device, once nothing refers to it."""

from __future__ import annotations

import sys

import pyopencl

from cl_delegate import cl
from cl_delegate.cl.buffer import allocate
from cl_delegate.driver import lifetime

# A loop holds one result while it computes the next.
_KEPT_BUFFERS = 2


class OutputPool:
    """Hands out buffers of one size. A driver can take longer to allocate one than a model runs."""

    def __init__(self, context: cl.CLContext, size: int) -> None:
        self._context, self._size = context, size
        self._buffers: list[pyopencl.Buffer] = []
        self._unused = 0  # What `_references` counts for a buffer that only the pool holds.

    def take(self) -> pyopencl.Buffer:
        lifetime.release_finished()
        # Whoever got a handle of its own may have commands on it in a queue that we do not know.
        self._buffers = [buffer for buffer in self._buffers if not lifetime.has_had_views(buffer)]
        for index in range(len(self._buffers)):
            if self._references(index) == self._unused:
                return self._buffers[index]
        self._buffers = [*self._buffers[1 - _KEPT_BUFFERS :], allocate(self._context, self._size)]
        self._unused = self._references(-1)
        return self._buffers[-1]

    def _references(self, index: int) -> int:
        return sys.getrefcount(self._buffers[index])
