"""A model's weights on the device, shared by all its plans."""

import hashlib
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl import Buffer, CLContext
from cl_delegate.compiler.memory_plan import align

_MAX_BLOCK = 256 << 20


class ConstantPool:
    """Finds constants by content. One lives for as long as a plan holds its buffer."""

    def __init__(self, context: CLContext) -> None:
        self._context = context
        self._buffers: weakref.WeakValueDictionary[bytes, Buffer] = weakref.WeakValueDictionary()

    def upload(self, arrays: Sequence[NDArray[Any]]) -> list[Buffer]:
        """A buffer for each array. The new ones share few allocations, which a chain needs."""
        contents = [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in arrays]
        keys = [hashlib.sha256(content.data).digest() for content in contents]
        found = {key: buffer for key in keys if (buffer := self._buffers.get(key))}
        missing = {k: content for k, content in zip(keys, contents, strict=True) if k not in found}
        limit = min(_MAX_BLOCK, self._context.device.limits.max_allocation_size)
        while missing:
            offsets: dict[bytes, int] = {}
            size = 0
            for key, content in missing.items():
                if not offsets or align(size) + content.size <= limit:
                    offsets[key], size = align(size), align(size) + content.size
            block = np.zeros(size, np.uint8)
            for key, offset in offsets.items():
                block[offset : offset + missing[key].size] = missing[key]
            handle = Buffer.from_data(self._context, block).handle
            for key, offset in offsets.items():
                found[key] = self._buffers[key] = Buffer.borrow(
                    self._context, handle, offset=offset, size_in_bytes=missing.pop(key).size
                )
        return [found[key] for key in keys]
