"""Builds each distinct program once."""

import contextlib
import hashlib
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from cl_delegate import files
from cl_delegate.cl._process import claim_driver
from cl_delegate.cl.context import CLContext
from cl_delegate.cl.kernel import CLKernel
from cl_delegate.cl.program import CLProgram
from cl_delegate.errors import DeviceError

# A file is this header, the SHA-256 of its key and the binary, and the binary.
_HEADER = b"cl-delegate program 2\n"
_MAX_PROGRAMS_IN_MEMORY = 2048
_MAX_BYTES_ON_DISK = 512 << 20
# No write takes this long, so its process has died.
_DRAFT_SECONDS = 3600


def cache_directory() -> Path:
    chosen = os.environ.get("CL_DELEGATE_CACHE_DIR")
    return Path(chosen or platformdirs.user_cache_dir("cl-delegate"))


class ProgramCache:
    """Keeps programs in memory, and their binaries in `directory` if there is one.

    A file that cannot be read, written or loaded costs a rebuild and nothing else.
    """

    def __init__(self, context: CLContext, directory: str | os.PathLike[str] | None = None) -> None:
        self.context = context
        self.directory = None if directory is None else Path(directory)
        self._programs: OrderedDict[str, CLProgram] = OrderedDict()
        self._lock = threading.Lock()
        self._bytes_until_trim = 0
        device = context.device
        self._driver = (
            device.name,
            device.handle.version,
            device.driver_version,
            device.handle.platform.version,
            os.environ.get("PYOPENCL_BUILD_OPTIONS", ""),
        )

    def __len__(self) -> int:
        return len(self._programs)

    def get_program(self, source: str, options: Sequence[str] = ()) -> CLProgram:
        claim_driver()
        key = hashlib.sha256(repr((self._driver, list(options), source)).encode()).hexdigest()
        with self._lock:
            program = self._programs.get(key) or self._load(key, options)
            if program is None:
                program = CLProgram.from_source(self.context, source, options)
                self._save(key, program)
            self._programs[key] = program
            self._programs.move_to_end(key)
            if len(self._programs) > _MAX_PROGRAMS_IN_MEMORY:
                self._programs.popitem(last=False)
        return program

    def get_kernel(self, source: str, name: str, options: Sequence[str] = ()) -> CLKernel:
        """A new kernel, with arguments of its own, from the shared program."""
        return CLKernel(self.get_program(source, options), name)

    def _load(self, key: str, options: Sequence[str]) -> CLProgram | None:
        if self.directory is None:
            return None
        path = self.directory / f"{key}.bin"
        with contextlib.suppress(OSError, DeviceError):
            content = path.read_bytes()
            binary = content[len(_HEADER) + hashlib.sha256().digest_size :]
            if content == _seal(key, binary):  # A driver may crash on a damaged binary.
                with contextlib.suppress(OSError):
                    os.utime(path)  # What is in use is trimmed last.
                return CLProgram.from_binary(self.context, binary, options)
        return None

    def _save(self, key: str, program: CLProgram) -> None:
        if self.directory is None:
            return
        with contextlib.suppress(OSError, DeviceError):
            content = _seal(key, program.binary)
            self.directory.mkdir(parents=True, exist_ok=True)
            if len(content) > self._bytes_until_trim:
                # Listing the folder is slow, so this makes room for many files.
                room = max(len(content), _MAX_BYTES_ON_DISK // 16)
                if room > _MAX_BYTES_ON_DISK:
                    return
                _trim(self.directory, _MAX_BYTES_ON_DISK - room)
                self._bytes_until_trim = room
            self._bytes_until_trim -= len(content)
            with files.replacing(self.directory / f"{key}.bin") as file:
                file.write(content)


def _seal(key: str, binary: bytes) -> bytes:
    return _HEADER + hashlib.sha256(key.encode() + binary).digest() + binary


def _trim(directory: Path, size: int) -> None:
    """Removes this cache's least recently used files beyond `size`, as others may be doing too."""
    programs = []
    for path in directory.glob("[0-9a-f]" * 64 + ".bin"):
        with contextlib.suppress(OSError):
            programs.append((path.stat(), path))
    for status, path in sorted(programs, key=lambda entry: -entry[0].st_mtime):
        size -= status.st_size
        if size < 0:
            with contextlib.suppress(OSError):
                path.unlink()
    for path in directory.glob(files.DRAFT_PATTERN):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < time.time() - _DRAFT_SECONDS:
                path.unlink()
