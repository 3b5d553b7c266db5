"""Stores cache files, which may be lost or damaged at any time."""

from __future__ import annotations

import contextlib
import hashlib
import os
import time
from collections.abc import Callable
from pathlib import Path

from cl_delegate import files

# No write takes this long, so its process has died.
_DRAFT_SECONDS = 3600


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class SealedFiles:
    """Keeps checksummed files in a folder of bounded size.

    A file is `header`, the SHA-256 of its key and content, and the content. A file that cannot be
    read or written is a cache miss, and no error.
    """

    def __init__(self, folder: Path, header: bytes, max_bytes: int, mode: int = 0o777) -> None:
        """Use `mode` as the folder's permissions, and without the execute bits as the files'."""
        self._folder, self._header, self._max_bytes, self._mode = folder, header, max_bytes, mode
        self._bytes_until_trim = 0

    def read(self, key: str) -> memoryview | None:
        try:
            stored = memoryview(self._path(key).read_bytes())
        except OSError:
            return None
        start = len(self._header) + hashlib.sha256().digest_size
        if stored[:start] != self._seal(key, stored[start:]):
            return None
        with contextlib.suppress(OSError):
            os.utime(self._path(key))  # What is in use is trimmed last.
        return stored[start:]

    def write(self, key: str, make_content: Callable[[], bytes | memoryview]) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(self._mode, parents=True, exist_ok=True)
            self._restrict_folder()
            content = make_content()
            seal = self._seal(key, content)
            size = len(seal) + len(content)
            if size > self._bytes_until_trim:
                # Listing the folder is slow, so this makes room for many files.
                room = max(size, self._max_bytes // 16)
                if room > self._max_bytes:
                    return
                self._trim(self._max_bytes - room)
                self._bytes_until_trim = room
            self._bytes_until_trim -= size
            with files.replacing(self._path(key), self._mode & 0o666) as file:
                file.write(seal)
                file.write(content)

    def _restrict_folder(self) -> None:
        """Remove permissions beyond `mode` from an existing folder, if this user owns it."""
        if (found := self._folder.stat().st_mode) & 0o777 & ~self._mode:
            with contextlib.suppress(OSError):
                self._folder.chmod(found & (0o7000 | self._mode))

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.bin"

    def _seal(self, key: str, content: bytes | memoryview) -> bytes:
        digest = hashlib.sha256(key.encode())
        digest.update(content)
        return self._header + digest.digest()

    def _trim(self, size: int) -> None:
        """Remove the least recently used files beyond `size` bytes. Other processes may race."""
        own = []
        for path in self._folder.glob("[0-9a-f]" * 64 + ".bin"):
            with contextlib.suppress(OSError):
                own.append((path.stat(), path))
        for status, path in sorted(own, key=lambda entry: -entry[0].st_mtime):
            size -= status.st_size
            if size < 0:
                with contextlib.suppress(OSError):
                    path.unlink()
        for path in self._folder.glob(files.DRAFT_PATTERN):
            with contextlib.suppress(OSError):
                if path.stat().st_mtime < time.time() - _DRAFT_SECONDS:
                    path.unlink()
