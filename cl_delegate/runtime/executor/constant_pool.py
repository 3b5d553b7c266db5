"""Keeps a model's weights on the device once, for all its plans."""

from __future__ import annotations

import dataclasses
import weakref

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl import Buffer, CLCommandQueue, CLContext
from cl_delegate.plan.format import ConstantBlock
from cl_delegate.plan.mapped_file import PIECE_BYTES, file_of


@dataclasses.dataclass(frozen=True, eq=False)
class ResidentBlock:
    """Holds a block of constants on the device. Its `layout` keeps no copy on the host."""

    layout: ConstantBlock
    buffer: Buffer


class ConstantPool:
    """Finds blocks by their keys. A block stays on the device while anything refers to it."""

    def __init__(self, context: CLContext) -> None:
        self._context = context
        self._blocks = weakref.WeakValueDictionary[str, ResidentBlock]()

    def resident_blocks(self) -> list[ResidentBlock]:
        """Return the blocks on the device. Hold the list until the plan that uses it is loaded."""
        return list(self._blocks.values())

    def upload(self, block: ConstantBlock) -> ResidentBlock:
        """Copy a block to the device, unless it is there already."""
        if (resident := self._blocks.get(block.key)) is None:
            if block.lies_in_file:
                buffer = self._upload_from_file(block)
            else:
                buffer = Buffer.from_data(self._context, block.content())
            layout = dataclasses.replace(block, chunks=None)
            resident = self._blocks[block.key] = ResidentBlock(layout, buffer)
        return resident

    def content_of(self, block: ConstantBlock, queue: CLCommandQueue) -> NDArray[np.uint8]:
        """Return a block's bytes, from the device if the plan does not carry them."""
        if block.chunks is None:
            return self._blocks[block.key].buffer.read_data(queue)
        return block.content()

    def _upload_from_file(self, block: ConstantBlock) -> Buffer:
        """Copy a block piece by piece, so that the host never holds more than one piece of it."""
        buffer, queue = Buffer(self._context, block.size), CLCommandQueue(self._context)
        for offset, chunk in block.chunks or ():
            for start in range(0, chunk.size, PIECE_BYTES):
                queue.write_buffer(
                    buffer.handle, chunk[start : start + PIECE_BYTES], offset + start
                )
                if (file := file_of(chunk)) is not None:
                    file.drop_pages()
        return buffer
