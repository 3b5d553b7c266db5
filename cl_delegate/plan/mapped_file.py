"""A model file that is mapped into memory, whose weights a plan refers to instead of holding."""

from __future__ import annotations

import hashlib
import mmap
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

_KEY_PREFIX = "file:"
PIECE_BYTES = 16 << 20


class MappedFile(mmap.mmap):
    def drop_pages(self) -> None:
        """Stop counting what was read as this process's memory. It can still be read."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self.madvise(mmap.MADV_DONTNEED)


def file_of(array: Any) -> MappedFile | None:
    """Return the mapped file that an array or a memoryview is a view of, if any."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.obj if isinstance(array, memoryview) else array.base
    return array if isinstance(array, MappedFile) else None


def key_in_file(content: NDArray[np.uint8]) -> str | None:
    """Name contiguous bytes by their place in their mapped file, which saves reading them."""
    if (file := file_of(content)) is None:
        return None
    offset = content.ctypes.data - np.frombuffer(file, np.uint8).ctypes.data
    return f"{_KEY_PREFIX}{offset}:{content.size}"


def is_key_in_file(key: str) -> bool:
    return key.startswith(_KEY_PREFIX)


def bytes_in_file(key: str, file: memoryview) -> NDArray[np.uint8]:
    offset, size = map(int, key.removeprefix(_KEY_PREFIX).split(":"))
    return np.frombuffer(file, np.uint8, size, offset)


def digest_of(content: memoryview) -> str:
    """Hash a file of any size, on several cores and without keeping it in memory."""
    file = file_of(content)

    def of_piece(start: int) -> bytes:
        digest = hashlib.sha256(content[start : start + PIECE_BYTES]).digest()
        if file is not None:
            file.drop_pages()
        return digest

    with ThreadPoolExecutor(8, "cl-delegate-hash") as pool:
        pieces = pool.map(of_piece, range(0, len(content), PIECE_BYTES))
        return hashlib.sha256(b"".join(pieces)).hexdigest()
