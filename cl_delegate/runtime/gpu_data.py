"""A Tensor's content, lent to kernels of the user's."""

from __future__ import annotations

import pyopencl

from cl_delegate import cl
from cl_delegate.errors import InputError


class TensorRef:
    """Keeps the memory of a `GpuData` alive, whatever happens to its Tensor or model."""

    def __init__(self, buffer: pyopencl.Buffer) -> None:
        self._buffer: pyopencl.Buffer | None = buffer

    def release(self) -> None:
        """Safe as soon as your kernels are enqueued, and safe to call twice."""
        self._buffer = None

    def __enter__(self) -> TensorRef:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


class GpuData:
    """`buffer` holds `buf_size` bytes, dense and row-major, for commands on `queue`."""

    def __init__(self, buffer: cl.Buffer, queue: pyopencl.CommandQueue) -> None:
        self.buf_size = buffer.size_in_bytes
        self.queue = queue
        self.tensor_ref = TensorRef(buffer.handle)

    @property
    def buffer(self) -> pyopencl.Buffer:
        if self.tensor_ref._buffer is None:
            raise InputError("this buffer's tensor_ref has been released")
        return self.tensor_ref._buffer
