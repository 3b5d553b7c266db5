"""Builds OpenCL programs from source or from binaries."""

from __future__ import annotations

from collections.abc import Sequence

import pyopencl

from cl_delegate.cl.context import CLContext
from cl_delegate.driver import process
from cl_delegate.driver.builds import build_from_source, build_program, read_build_log
from cl_delegate.driver.calls import driver_errors
from cl_delegate.driver.pocl import is_pocl_cpu


class CLProgram:
    """Holds a program that is built for the context's device."""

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
            build_program(program, device, options)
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
        return read_build_log(self.handle, self.context.device.handle)
