"""The memory that frames pass through. It is reused, since allocating can outlast a small model."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
import pyopencl
from numpy.typing import NDArray

from cl_delegate import cl
from cl_delegate.cl.internals import buffer_of, over_handle
from cl_delegate.cl.storage_choice import describe
from cl_delegate.runtime.executor.transfers import staging_bytes
from cl_delegate.runtime.tensor import Tensor

_MAX_SPARE_RESULTS = 4


class Staging:
    """Holds a block of pinned host memory, and the device buffer that it is uploaded to."""

    def __init__(self, environment: cl.Environment, size: int) -> None:
        self.size, self.buffer = size, cl.Buffer(environment.context, size).handle
        self._queue = environment.queue.handle
        self._block = staging_bytes(environment.queue, size)
        self._upload: pyopencl.Event | None = None

    def free_bytes(self, size: int) -> NDArray[np.uint8]:
        """Return the start of the block, once the device has fetched what it held."""
        if self._upload is not None:
            self._upload.wait()
        return self._block[:size]

    def upload(self, content: NDArray[np.uint8]) -> pyopencl.Event:
        self._upload = pyopencl.enqueue_copy(self._queue, self.buffer, content, is_blocking=False)
        return self._upload


class _Lease:
    """Lives as long as anything refers to a buffer that was handed out."""


class Results:
    """Hands out Tensors of one shape, in memory that nothing else refers to any longer.

    Queued work may still use that memory, but the queue finishes it before the next kernel begins.
    """

    def __init__(
        self, environment: cl.Environment, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self.shape, self._environment = shape, environment
        self._descriptor = describe(shape, dtype, None, environment.context)
        self._first = cl.Tensor(environment.context, self._descriptor)
        self._leases = {buffer_of(self._first).handle: weakref.ref(_Lease())}

    def free_buffer(self) -> pyopencl.Buffer:
        for buffer, lease in self._leases.items():
            if lease() is None:
                return buffer
        return cl.Buffer(self._environment.context, self._descriptor.size_in_bytes).handle

    def hand_out(self, buffer: pyopencl.Buffer) -> Tensor:
        # pyopencl's objects take no weak references, so a second one carries the lease.
        handle: Any = pyopencl.Buffer.from_int_ptr(buffer.int_ptr)
        handle.lease = _Lease()
        if buffer in self._leases or len(self._leases) < _MAX_SPARE_RESULTS:
            self._leases[buffer] = weakref.ref(handle.lease)
        stored = over_handle(self._first, handle)
        return Tensor(self._environment, self._descriptor, self.shape, stored)
