"""Calls the driver's compiler, and turns its log into a readable error."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import pyopencl

from cl_delegate.driver import hopper, process
from cl_delegate.driver.calls import driver_errors
from cl_delegate.driver.quirks import quirks_of
from cl_delegate.driver.shutdown import driver_call
from cl_delegate.errors import DeviceError

_log = logging.getLogger("cl_delegate")
_ERROR_LINE = re.compile(r"^(?=.*error).*?:(\d+):\d+:", re.MULTILINE)
_WIDE_TYPE = re.compile(r"(\b|_)u?long\d*\b")


def build_from_source(
    context: pyopencl.Context, device: pyopencl.Device, source: str, options: Sequence[str] = ()
) -> pyopencl.Program:
    # Wrapping a raw program bypasses pyopencl's disk cache, whose lock costs 50 ms a build.
    with driver_errors("create a program"):
        program = pyopencl.Program(pyopencl._cl._Program(context, source))  # noqa: SLF001
    # Compilers that are built on Clang print their count of warnings to the process's stderr.
    if "-Werror" not in " ".join(options) and not os.environ.get("PYOPENCL_COMPILER_OUTPUT"):
        options = [*options, "-w"]
    try:
        build_program(program, device, options)
        if hopper.MARK in source:
            ptx = bytes(program.binaries[program.devices.index(device)])
            program = pyopencl.Program(context, [device], [hopper.retargeted(ptx)])
            build_program(program, device, options)
    except pyopencl.Error as error:
        log = read_build_log(program, device) or str(error)
        lines = source.splitlines()
        numbers = dict.fromkeys(int(number) for number in _ERROR_LINE.findall(log))
        quoted = [f"line {n}: {lines[n - 1].strip()}" for n in numbers if 0 < n <= len(lines)]
        message = [f"a program failed to build on {device.name.strip()}:", log, *quoted[:5]]
        if not quirks_of(device).has_int64 and _WIDE_TYPE.search("\n".join(message)):
            message.insert(1, "It needs 64-bit integers, which the device lacks.")
        elif not numbers:
            message.append(
                "The log names no line, so the fault may be the driver's. `cl-delegate doctor` "
                "shows whether it lacks a built-in function."
            )
        raise DeviceError("\n".join(message)) from None
    if log := read_build_log(program, device):
        _log.debug("build log: %s", log)
    return program


@contextlib.contextmanager
def _without_compiler_warnings() -> Iterator[None]:
    """Unlike `catch_warnings`, this keeps the filters that other threads add meanwhile."""
    ignoring = "ignore", None, pyopencl.CompilerWarning, None, 0
    filters: Any = warnings.filters
    filters.insert(0, ignoring)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            filters.remove(ignoring)


def build_program(
    program: pyopencl.Program, device: pyopencl.Device, options: Sequence[str]
) -> None:
    with _without_compiler_warnings(), driver_call:
        process.keeping_signal_handlers(lambda: program.build(list(options), [device]))


def read_build_log(program: pyopencl.Program, device: pyopencl.Device) -> str:
    with driver_errors("read a build log"):
        log = program.get_build_info(device, pyopencl.program_build_info.LOG)  # type: ignore[no-untyped-call]
    return str(log).strip()
