"""Built OpenCL programs."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import threading
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyopencl

from cl_delegate.driver import process
from cl_delegate.driver.calls import driver_errors
from cl_delegate.driver.pocl import is_pocl_cpu
from cl_delegate.driver.shutdown import driver_call
from cl_delegate.errors import DeviceError

if TYPE_CHECKING:
    from cl_delegate.cl.context import CLContext

_log = logging.getLogger("cl_delegate")
_ERROR_LINE = re.compile(r"^(?=.*error).*?:(\d+):\d+:", re.MULTILINE)


class CLProgram:
    """A program that is built for the context's device."""

    def __init__(self, context: CLContext, handle: pyopencl.Program) -> None:
        self.context = context
        self.handle = handle

    @classmethod
    def from_source(cls, context: CLContext, source: str, options: Sequence[str] = ()) -> CLProgram:
        return cls(
            context, build_from_source(context.handle, context.device.handle, source, options)
        )

    @classmethod
    def from_binary(
        cls, context: CLContext, binary: bytes, options: Sequence[str] = ()
    ) -> CLProgram:
        device = context.device.handle
        with driver_errors("load a program binary"):
            program = pyopencl.Program(context.handle, [device], [binary])
            _build(program, device, options)
        return cls(context, program)

    @property
    def binary(self) -> bytes:
        """The driver's output, for `from_binary`. On NVIDIA it is PTX text."""
        with driver_errors("read a program's binary"):
            index = self.handle.devices.index(device := self.context.device.handle)
            if is_pocl_cpu(device):  # It starts its linker for this.
                return bytes(process.with_signals_blocked(lambda: self.handle.binaries)[index])
            return bytes(self.handle.binaries[index])

    @property
    def build_log(self) -> str:
        return _build_log(self.handle, self.context.device.handle)


def build_from_source(
    context: pyopencl.Context, device: pyopencl.Device, source: str, options: Sequence[str] = ()
) -> pyopencl.Program:
    # Wrapping a raw program bypasses pyopencl's disk cache, whose lock costs 50 ms a build.
    with driver_errors("create a program"):
        program = pyopencl.Program(pyopencl._cl._Program(context, source))
    # Compilers that are built on Clang print their count of warnings to the process's stderr.
    if "-Werror" not in " ".join(options) and not os.environ.get("PYOPENCL_COMPILER_OUTPUT"):
        options = [*options, "-w"]
    try:
        _build(program, device, options)
    except pyopencl.Error as error:
        log = _build_log(program, device) or str(error)
        lines = source.splitlines()
        numbers = dict.fromkeys(int(number) for number in _ERROR_LINE.findall(log))
        quoted = [f"line {n}: {lines[n - 1].strip()}" for n in numbers if 0 < n <= len(lines)]
        message = [f"a program failed to build on {device.name.strip()}:", log, *quoted[:5]]
        raise DeviceError("\n".join(message)) from None
    if log := _build_log(program, device):
        _log.debug("build log: %s", log)
    return program


class _Silence:
    """Warning filters belong to the process, so builds that overlap share one change of them."""

    def __init__(self) -> None:
        self._lock, self._builds, self._filters = threading.RLock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._builds:
                self._filters.enter_context(warnings.catch_warnings())
                warnings.simplefilter("ignore", pyopencl.CompilerWarning)
            self._builds += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._builds -= 1
            if not self._builds:
                self._filters.close()


_without_compiler_warnings = _Silence()


def _build(program: pyopencl.Program, device: pyopencl.Device, options: Sequence[str]) -> None:
    with _without_compiler_warnings, driver_call:
        process.keeping_signal_handlers(lambda: program.build(list(options), [device]))


def _build_log(program: pyopencl.Program, device: pyopencl.Device) -> str:
    with driver_errors("read a build log"):
        log = program.get_build_info(device, pyopencl.program_build_info.LOG)  # type: ignore[no-untyped-call]
    return str(log).strip()
