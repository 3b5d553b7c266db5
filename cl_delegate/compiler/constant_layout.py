"""The layout of constants in a few large blocks, since each block is a kernel parameter."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl.buffer import align
from cl_delegate.driver.cache_files import key_of
from cl_delegate.plan.format import Constant, ConstantBlock, MemoryRef
from cl_delegate.plan.mapped_file import is_key_in_file, key_in_file


def lay_out_constants(
    arrays: Sequence[NDArray[Any]], resident: Iterable[ConstantBlock], max_block_bytes: int
) -> tuple[tuple[ConstantBlock, ...], list[tuple[MemoryRef, int]]]:
    """Return the blocks that hold the arrays, and each array's block and offset in bytes.

    Arrays with equal bytes share a place, which is in a `resident` block if one has them.
    """
    contents = [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in arrays]
    keys = [key_in_file(c) or hashlib.sha256(c.data).hexdigest() for c in contents]
    places = _places_in(resident)
    missing = {k: content for k, content in zip(keys, contents, strict=True) if k not in places}
    for in_file in (True, False):  # A stored plan holds a copy only of the others.
        own = {key: content for key, content in missing.items() if is_key_in_file(key) == in_file}
        places |= _places_in(_new_blocks(own, max_block_bytes))
    found = [places[key] for key in keys]
    blocks = {block.key: block for block, _ in found}
    references = {key: MemoryRef("constants", position) for position, key in enumerate(blocks)}
    return tuple(blocks.values()), [(references[block.key], offset) for block, offset in found]


def _places_in(blocks: Iterable[ConstantBlock]) -> dict[str, tuple[ConstantBlock, int]]:
    return {c.key: (block, c.offset) for block in blocks for c in block.constants}


def _new_blocks(
    contents: Mapping[str, NDArray[np.uint8]], max_block_bytes: int
) -> Iterator[ConstantBlock]:
    """Fill one block after another. A constant above the limit gets a block to itself."""
    left = dict(contents)
    while left:
        constants, size = list[Constant](), 0
        for key, content in left.items():
            if not constants or align(size) + content.size <= max_block_bytes:
                constants.append(Constant(key, align(size), content.size))
                size = align(size) + content.size
        yield ConstantBlock(
            key=key_of(constants),
            size=size,
            constants=tuple(constants),
            chunks=tuple((constant.offset, left.pop(constant.key)) for constant in constants),
        )
