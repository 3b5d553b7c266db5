"""Builds each distinct program once."""

import contextlib
import hashlib
import os
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from cl_delegate.cl.context import CLContext
from cl_delegate.cl.kernel import CLKernel
from cl_delegate.cl.program import CLProgram
from cl_delegate.errors import DeviceError

# A file is this header, the SHA-256 of the binary, and the binary.
_HEADER = b"cl-delegate program 1\n"
_MAX_PROGRAMS_IN_MEMORY = 2048
_MAX_BYTES_ON_DISK = 512 << 20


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
        self._trimmed = False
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
        with contextlib.suppress(OSError, DeviceError):
            content = (self.directory / f"{key}.bin").read_bytes()
            binary = content[len(_HEADER) + hashlib.sha256().digest_size :]
            if content == _seal(binary):  # A driver may crash on a damaged binary.
                return CLProgram.from_binary(self.context, binary, options)
        return None

    def _save(self, key: str, program: CLProgram) -> None:
        if self.directory is None:
            return
        with contextlib.suppress(OSError, DeviceError):
            self.directory.mkdir(parents=True, exist_ok=True)
            if not self._trimmed:
                self._trimmed = True
                _trim(self.directory)
            with tempfile.TemporaryDirectory(dir=self.directory) as scratch:
                draft = Path(scratch) / "draft"
                draft.write_bytes(_seal(program.binary))
                draft.replace(self.directory / f"{key}.bin")


def _seal(binary: bytes) -> bytes:
    return _HEADER + hashlib.sha256(binary).digest() + binary


def _trim(directory: Path) -> None:
    """Removes the oldest of this cache's own files beyond the bound."""
    files = [(path.stat(), path) for path in directory.glob("[0-9a-f]" * 64 + ".bin")]
    total = 0
    for status, path in sorted(files, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > _MAX_BYTES_ON_DISK:
            path.unlink(missing_ok=True)
