"""Exposes a Tensor's memory to a user's own kernels."""

from __future__ import annotations

import pyopencl

from cl_delegate import cl
from cl_delegate.driver.calls import driver_errors
from cl_delegate.driver.lifetime import enqueue_holding, lies_in_host_array
from cl_delegate.errors import InputError


class TensorRef:
    """Keeps the memory of a `GpuData` alive, whatever happens to its Tensor or model."""

    def __init__(self, buffer: pyopencl.Buffer, queue: pyopencl.CommandQueue | None = None) -> None:
        self._buffer: pyopencl.Buffer | None = buffer
        self._queue = queue

    def release(self) -> None:
        """Drop the reference. This is safe once your kernels are enqueued, and safe to repeat."""
        buffer, self._buffer = self._buffer, None
        # For the user's kernels the driver keeps a buffer, but not a host array under it.
        if buffer is not None and self._queue is not None and lies_in_host_array(buffer):
            with driver_errors("release a buffer"):
                enqueue_holding(self._queue, buffer, lambda: None)

    def __enter__(self) -> TensorRef:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


class GpuData:
    """Exposes `buffer`, with `buf_size` bytes in row-major order, for commands on `queue`."""

    def __init__(self, buffer: cl.Buffer, queue: pyopencl.CommandQueue) -> None:
        self.buf_size = buffer.size_in_bytes
        self.queue = queue
        self.tensor_ref = TensorRef(buffer.handle, queue)

    @property
    def buffer(self) -> pyopencl.Buffer:
        if self.tensor_ref._buffer is None:
            raise InputError("this buffer's tensor_ref has been released")
        return self.tensor_ref._buffer
