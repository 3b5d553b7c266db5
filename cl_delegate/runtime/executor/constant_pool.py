"""A model's weights on the device, shared by all its plans."""

from __future__ import annotations

import dataclasses
import hashlib
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl import Buffer, CLContext
from cl_delegate.cl.buffer import align
from cl_delegate.driver.cache_files import key_of

_MAX_BLOCK = 256 << 20


@dataclasses.dataclass(frozen=True, eq=False)
class ConstantBlock:
    """One allocation. Its key stands for its content."""

    key: str
    buffer: Buffer


@dataclasses.dataclass(frozen=True, eq=False)
class Constant:
    """A part of a block. Its key stands for its content."""

    key: str
    block: ConstantBlock
    buffer: Buffer


class ConstantPool:
    """Finds constants by content. One lives for as long as a plan holds it."""

    def __init__(self, context: CLContext) -> None:
        self._context = context
        self._constants = weakref.WeakValueDictionary[str, Constant]()
        self._blocks = weakref.WeakValueDictionary[str, ConstantBlock]()

    def upload(self, arrays: Sequence[NDArray[Any]]) -> list[Constant]:
        """One for each array. The new ones share few allocations, which a chain needs."""
        contents = [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in arrays]
        keys = [hashlib.sha256(content.data).hexdigest() for content in contents]
        found = {key: constant for key in keys if (constant := self._constants.get(key))}
        missing = {k: content for k, content in zip(keys, contents, strict=True) if k not in found}
        limit = min(_MAX_BLOCK, self._context.device.limits.max_allocation_size)
        while missing:
            offsets: dict[str, int] = {}
            size = 0
            for key, content in missing.items():
                if not offsets or align(size) + content.size <= limit:
                    offsets[key], size = align(size), align(size) + content.size
            joined = np.zeros(size, np.uint8)
            for key, offset in offsets.items():
                joined[offset : offset + missing[key].size] = missing[key]
            block = self.block(key_of(offsets), joined.data)
            for key, offset in offsets.items():
                found[key] = self.part(key, block, offset, missing.pop(key).size)
        return [found[key] for key in keys]

    def block(self, key: str, content: memoryview) -> ConstantBlock:
        if (block := self._blocks.get(key)) is None:
            buffer = Buffer.from_data(self._context, np.frombuffer(content, np.uint8))
            block = self._blocks[key] = ConstantBlock(key, buffer)
        return block

    def part(self, key: str, block: ConstantBlock, offset: int, size: int) -> Constant:
        constant = self._constants.get(key)
        if constant is None or constant.block is not block:
            handle = block.buffer.handle
            view = Buffer.borrow(self._context, handle, offset=offset, size_in_bytes=size)
            constant = self._constants[key] = Constant(key, block, view)
        return constant
