"""Runs many operations in one launch. kernels/chain.cl explains the protocol."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyopencl

from cl_delegate.cl._kernel_files import specialized_file
from cl_delegate.cl.buffer import allocate
from cl_delegate.cl.environment import Environment
from cl_delegate.cl.gpu_object import BufferResource
from cl_delegate.cl.operation import (
    GPUOperation,
    Launch,
    kernel_signature,
    preamble,
    scratch_declaration,
)
from cl_delegate.errors import InputError

# Ints between counters, so that each has a cache line to itself.
_COUNTER_STRIDE = 32
# Polls before a wait gives up: some seconds on a GPU. A CPU's threads can be put to sleep.
GPU_PATIENCE = 1 << 24
CPU_PATIENCE = (1 << 31) - 1
FAULT_ARGUMENT = 0


@dataclasses.dataclass(frozen=True)
class Stage:
    """An operation, and the positions of the earlier stages that must finish before it starts."""

    operation: GPUOperation
    waits_for: tuple[int, ...] = ()


def launch_chained(
    environment: Environment,
    stages: Sequence[Stage],
    groups: int,
    fault: BufferResource,
    *,
    ptx: bool = False,
    patience: int | None = None,
) -> Launch:
    """Builds one kernel, with all sizes baked. A wait that times out sets the int at `fault`."""
    group_size = stages[0].operation.group_size
    if any(stage.operation.group_size != group_size for stage in stages):
        raise InputError("the operations of a chain must have one group size")
    bases: dict[pyopencl.Buffer, str] = {}
    definitions, cases = _bodies(stages, bases)
    schedule = _schedule(stages, groups)
    if patience is None:
        patience = GPU_PATIENCE if environment.device.is_gpu else CPU_PATIENCE
    defines = {
        "PTX": ptx,
        "STAGES": len(stages),
        "TICKETS": len(schedule),
        "MAX_WAITS": (schedule.shape[1] - 3) // 2,
        "COUNTER_STRIDE": _COUNTER_STRIDE,
        "PATIENCE": patience,
    }
    parameters = [
        "__global uchar* fault_base",
        "const ulong fault_offset",
        "__global int* counters",
        "__global const int* restrict schedule",
        *(f"__global uchar* {name}" for name in bases.values()),
    ]
    scratch_bytes = max(stage.operation.scratch_bytes for stage in stages)
    wrapper = (
        specialized_file("chain.cl", defines)
        .replace("SIGNATURE", kernel_signature("chain", parameters))
        .replace("DECLARE_SCRATCH;", scratch_declaration(scratch_bytes))
        .replace("DEFINITIONS", "\n".join(definitions))
        .replace("CASES", "\n      ".join(cases))
    )
    header = preamble(group_size, ptx=ptx, coherent=not ptx)
    source = "\n".join([header, wrapper])
    # Registers are shared by the groups of a multiprocessor, and all of those should be resident.
    resident_items = group_size * -(-groups // environment.device.limits.compute_units)
    options = [f"-cl-nv-maxrregcount={min(255, max(64, 65536 // resident_items))}"] if ptx else []
    launch = Launch(environment, source, "chain", groups, group_size, options)
    counters = np.zeros((len(stages) + 2) * _COUNTER_STRIDE, np.int32)
    tables = [allocate(environment.context, a.nbytes, a) for a in (counters, schedule)]
    for argument in (fault.handle, np.uint64(fault.offset), *tables, *bases):
        launch.kernel.set_next_argument(argument)
    return launch


def point_at_fault(chain: Launch, fault: BufferResource) -> None:
    chain.kernel.set_argument(FAULT_ARGUMENT, fault.handle)
    chain.kernel.set_argument(FAULT_ARGUMENT + 1, np.uint64(fault.offset))


def _bodies(
    stages: Sequence[Stage], bases: dict[pyopencl.Buffer, str]
) -> tuple[list[str], list[str]]:
    """A function for each distinct stage, and the switch case that calls it for each stage.

    Stages that differ only in their buffers share a function, which is then built once.
    """
    functions: dict[tuple[str, ...], str] = {}
    definitions, cases = [], []
    for index, stage in enumerate(stages):
        operation = stage.operation
        parameters = operation.parameters()
        buffers = [parameter for parameter in parameters if parameter.is_buffer]
        if not all(parameter.is_buffer or parameter.is_scalar for parameter in parameters):
            raise InputError("a chain cannot use images: they are not coherent in a launch")
        passed = [p.literal if p.is_scalar else p.name for p in parameters]
        key = (operation.definition(), *passed)
        if key not in functions:
            functions[key] = f"stage_{index}"
            macro = "DEFINE_STAGE_WITH_SCRATCH" if operation.scratch_bytes else "DEFINE_STAGE"
            declared = ", ".join(f"{p.c_type} {p.name}" for p in buffers)
            call = f"compute_tile_{index}(lane, {', '.join(passed)}, tile, scratch)"
            definitions.append(operation.definition(f"_{index}"))
            definitions.append(
                f"{macro}(stage_{index}(TICKET_PARAMETERS, {declared}),\n  {call})\n"
            )
        pointers = [
            f"({p.c_type})({bases.setdefault(p.value.handle, f'memory{len(bases)}')} + "
            f"OPAQUE_ZERO + {p.value.offset}UL)"
            for p in buffers
        ]
        cases.append(f"case {index}: {functions[key]}(TICKET, {', '.join(pointers)}); break;")
    return definitions, cases


def _schedule(stages: Sequence[Stage], groups: int) -> np.typing.NDArray[np.int32]:
    """A row for each ticket: stage, first tile, end tile, then pairs of (stage, its tickets)."""
    max_waits = max(1, *(len(stage.waits_for) for stage in stages))
    blocks: list[np.typing.NDArray[np.int32]] = []
    for index, stage in enumerate(stages):
        if any(not 0 <= earlier < index for earlier in stage.waits_for):
            raise InputError(f"stage {index} of a chain can only wait for earlier stages")
        tiles = stage.operation.tiles
        share = max(1, -(-tiles // groups))
        starts = np.arange(0, tiles, share)
        block = np.zeros((len(starts), 3 + 2 * max_waits), np.int32)
        block[:, 0], block[:, 1], block[:, 2] = index, starts, np.minimum(starts + share, tiles)
        for slot, earlier in enumerate(stage.waits_for):
            block[:, 3 + 2 * slot], block[:, 4 + 2 * slot] = earlier, len(blocks[earlier])
        blocks.append(block)
    return np.concatenate(blocks)
