"""Runs the known-answer tests that a device must pass before kernels use one of its features."""

from __future__ import annotations

import contextlib
import logging
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl import Buffer, CLCommandQueue, CLDevice, CLKernel, CLProgram
from cl_delegate.cl.internals import context_of
from cl_delegate.cl.planning import ProfiledDevice
from cl_delegate.codegen.operation import kernel_signature, language_options, preamble
from cl_delegate.driver.kernel_files import read_kernel_file
from cl_delegate.errors import DeviceError

_log = logging.getLogger("cl_delegate")
_verdicts: weakref.WeakKeyDictionary[CLDevice, dict[Hashable, bool]] = weakref.WeakKeyDictionary()


class Probe(NamedTuple):
    """Source that defines `run_probe(ARGS, given, found, scratch)`, for one work group."""

    source: str
    group_size: int
    given: NDArray[Any]
    wanted: NDArray[np.int32]
    attribute: str = ""
    scratch_bytes: int = 0
    ptx: bool = False

    def program(self) -> str:
        parameters = "const __global uint* given", "__global uint* found"
        wrapper = (
            read_kernel_file("probes/wrapper.cl")
            .replace("SIGNATURE", kernel_signature("probe", parameters, self.attribute))
            .replace("SCRATCH_VECTORS", str(1 + self.scratch_bytes // 16))
            .replace("DEFINITIONS", self.source)
        )
        return "\n".join([preamble(self.group_size, ptx=self.ptx), wrapper])


def passes(device: CLDevice, feature: Hashable, probes: Callable[[], Iterable[Probe]]) -> bool:
    """Return whether all probes give their answers. Each feature is tried once on a device."""
    if isinstance(device, ProfiledDevice):
        return True
    verdicts = _verdicts.setdefault(device, {})
    if feature not in verdicts:
        verdicts[feature] = all(_gives_answer(device, probe) for probe in probes())
        _log.debug("known-answer test of %s passed: %s", feature, verdicts[feature])
    return verdicts[feature]


def _gives_answer(device: CLDevice, probe: Probe) -> bool:
    context, found = context_of(device), ~probe.wanted
    with contextlib.suppress(DeviceError):
        source = probe.program()
        program = CLProgram.from_source(context, source, language_options(device, source))
        kernel = CLKernel(program, "probe")
        buffers = [Buffer.from_data(context, array) for array in (probe.given, found)]
        for index, buffer in enumerate(buffers):
            kernel.set_argument(index, buffer.handle)
        queue = CLCommandQueue(context)
        queue.dispatch(kernel, (1,), (probe.group_size,))
        buffers[1].read_data(queue, found)
    return np.array_equal(found, probe.wanted)
