"""Builds each distinct program once."""

import contextlib
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

from cl_delegate.cl.context import CLContext
from cl_delegate.cl.kernel import CLKernel
from cl_delegate.cl.program import CLProgram
from cl_delegate.driver.cache_files import SealedFiles, key_of
from cl_delegate.driver.shutdown import is_abandoned
from cl_delegate.driver.startup import claim_driver
from cl_delegate.errors import DeviceError

_HEADER = b"cl-delegate program 2\n"
_MAX_PROGRAMS_IN_MEMORY = 2048
_MAX_BYTES_ON_DISK = 512 << 20


class ProgramCache:
    """Keeps programs in memory, and their binaries in `directory` if there is one.

    A file that cannot be read, written or loaded costs a rebuild and nothing else.
    """

    def __init__(self, context: CLContext, directory: str | os.PathLike[str] | None = None) -> None:
        self.context = context
        self.directory = None if directory is None else Path(directory)
        self._programs: OrderedDict[str, CLProgram] = OrderedDict()
        # A signal handler or a finalizer may build in the thread that holds these locks.
        self._lock = threading.RLock()
        self._build_locks = weakref.WeakValueDictionary[str, threading.RLock]()
        self._files = self.directory and SealedFiles(self.directory, _HEADER, _MAX_BYTES_ON_DISK)
        self._driver = context.device._driver_identity

    def __len__(self) -> int:
        return len(self._programs)

    def get_program(self, source: str, options: Sequence[str] = ()) -> CLProgram:
        claim_driver()
        key = key_of(self._driver, list(options), source)
        lock_key = key if self.context.device._quirks.builds_in_parallel else ""
        with self._lock:
            build_lock = self._build_locks.setdefault(lock_key, threading.RLock())
        if is_abandoned(build_lock):
            raise DeviceError("the process is ending, and a daemon thread was stopped in a build")
        with build_lock:
            program = self._programs.get(key) or self._load(key, options)
            if program is None:
                program = CLProgram.from_source(self.context, source, options)
                self._save(key, program)
            with self._lock:
                self._programs[key] = program
                self._programs.move_to_end(key)
                if len(self._programs) > _MAX_PROGRAMS_IN_MEMORY:
                    self._programs.popitem(last=False)
        return program

    def get_kernel(self, source: str, name: str, options: Sequence[str] = ()) -> CLKernel:
        """Return a new kernel, with arguments of its own, from the shared program."""
        return CLKernel(self.get_program(source, options), name)

    def _load(self, key: str, options: Sequence[str]) -> CLProgram | None:
        if self._files and (binary := self._files.read(key)):
            with contextlib.suppress(DeviceError):
                return CLProgram.from_binary(self.context, bytes(binary), options)
        return None

    def _save(self, key: str, program: CLProgram) -> None:
        if self._files:
            with contextlib.suppress(DeviceError), self._lock:
                self._files.write(key, lambda: program.binary)
