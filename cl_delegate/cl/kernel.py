"""Wraps one entry point of a program."""

from typing import Any

import numpy as np
import pyopencl

from cl_delegate.cl.program import CLProgram
from cl_delegate.driver.calls import driver_errors
from cl_delegate.errors import InputError


class CLKernel:
    """Holds a kernel with its own arguments. Threads must not share one."""

    def __init__(self, program: CLProgram, name: str) -> None:
        self.program = program
        self.name = name
        with driver_errors(f"create the kernel {name!r}"):
            self.handle = pyopencl.Kernel(program.handle, name)
            # NVIDIA reports an unknown name only here.
            self.argument_count: int = self.handle.num_args
            self.max_work_group_size: int = self.handle.get_work_group_info(
                pyopencl.kernel_work_group_info.WORK_GROUP_SIZE, program.context.device.handle
            )
        # OpenCL does not keep a kernel's memory arguments alive.
        self._arguments: dict[int, Any] = {}
        self._next_index = 0

    def set_argument(self, index: int, value: Any) -> None:
        """Set a parameter to a pyopencl memory object, or to a numpy scalar of its exact type."""
        if isinstance(value, int | float) and not isinstance(value, np.generic):
            raise InputError(
                f"argument {index} of {self.name} is a Python number; pass a numpy scalar of the "
                f"parameter's type, such as numpy.int32"
            )
        with driver_errors(f"set argument {index} of {self.name}"):
            self.handle.set_arg(index, value)
        self._arguments[index] = value

    def set_next_argument(self, value: Any) -> None:
        self.set_argument(self._next_index, value)
        self._next_index += 1

    def reset_binding_counter(self) -> None:
        self._next_index = 0
