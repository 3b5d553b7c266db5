"""Wraps the event that marks a command's completion."""

from typing import cast

import pyopencl

from cl_delegate.driver.calls import driver_errors
from cl_delegate.driver.lifetime import release_finished


class CLEvent:
    """Holds a named event. Only commands of a `ProfilingCommandQueue` have times."""

    def __init__(self, handle: pyopencl.Event, name: str = "") -> None:
        self.handle = handle
        self.name = name

    def wait(self) -> None:
        with driver_errors(f"wait for {self.name or 'a command'}"):
            self.handle.wait()
        release_finished()

    @property
    def start_ns(self) -> int:
        return self._time(pyopencl.profiling_info.START)

    @property
    def end_ns(self) -> int:
        return self._time(pyopencl.profiling_info.END)

    @property
    def duration_ms(self) -> float:
        return (self.end_ns - self.start_ns) / 1e6

    def _time(self, which: pyopencl.profiling_info) -> int:
        self.wait()
        with driver_errors("read an event's time, which needs a ProfilingCommandQueue"):
            return cast(int, self.handle.get_profiling_info(which))
