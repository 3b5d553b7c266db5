"""Runs many operations in one launch. kernels/chain.cl explains the protocol."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyopencl
from numpy.typing import NDArray

from cl_delegate.cl._kernel_files import specialized_file
from cl_delegate.cl.buffer import Buffer
from cl_delegate.cl.command_queue import CLCommandQueue
from cl_delegate.cl.environment import Environment
from cl_delegate.cl.gpu_object import BufferResource
from cl_delegate.cl.operation import (
    GPUOperation,
    Launch,
    kernel_signature,
    passed_parameters,
    preamble,
    register_limit,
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
    prefetch: Buffer | None = None  # A later stage's weights, to be brought into the cache.


class Chain(Launch):
    """`ticket_stages` says which stage each ticket belongs to."""

    ticket_stages: NDArray[np.int32]
    counters: Buffer


def launch_chained(
    environment: Environment,
    stages: Sequence[Stage],
    groups: int,
    fault: BufferResource,
    *,
    ptx: bool = False,
    timestamps: bool = False,
) -> Chain:
    """Builds one kernel, with all sizes baked. A wait that times out sets the int at `fault`."""
    group_size = stages[0].operation.group_size
    if any(stage.operation.group_size != group_size for stage in stages):
        raise InputError("the operations of a chain must have one group size")
    bases: dict[pyopencl.Buffer, str] = {}
    definitions, cases = _bodies(stages, bases)
    schedule = _schedule(stages, groups)
    defines = {
        "PTX": ptx,
        "TIMESTAMPS": timestamps and ptx,
        "STAGES": len(stages),
        "TICKETS": len(schedule),
        "MAX_WAITS": (schedule.shape[1] - 3) // 2,
        "COUNTER_STRIDE": _COUNTER_STRIDE,
        "PATIENCE": GPU_PATIENCE if environment.device.is_gpu else CPU_PATIENCE,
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
        .replace("CASES", "\n      ".join(cases))
        .replace("DEFINITIONS", "\n".join(definitions))  # Last, since it may hold a user's code.
    )
    header = preamble(group_size, ptx=ptx, coherent=not ptx)
    source = "\n".join([header, wrapper])
    resident_items = group_size * -(-groups // environment.device.limits.compute_units)
    options = register_limit(resident_items) if ptx else []
    launch = Chain(environment, source, "chain", groups, group_size, options)
    launch.require_group_fits(environment.device)
    counters = np.zeros(
        (len(stages) + 2) * _COUNTER_STRIDE + 4 * len(schedule) * timestamps, np.int32
    )
    launch.ticket_stages = schedule[:, 0]
    launch.counters = Buffer.from_data(environment.context, counters)
    tables = launch.counters.handle, Buffer.from_data(environment.context, schedule).handle
    for argument in (fault.handle, np.uint64(fault.offset), *tables, *bases):
        launch.kernel.set_next_argument(argument)
    return launch


def point_at_fault(chain: Launch, fault: BufferResource) -> None:
    chain.kernel.set_argument(FAULT_ARGUMENT, fault.handle)
    chain.kernel.set_argument(FAULT_ARGUMENT + 1, np.uint64(fault.offset))


def stage_times(chain: Chain, queue: CLCommandQueue) -> list[tuple[int, int]]:
    """When each stage of the last launch began and ended, in nanoseconds from the first.

    The chain must have been built with `ptx` and `timestamps`.
    """
    stages = chain.ticket_stages
    times = chain.counters.read_data(queue)[-4 * len(stages) :].view(np.int64).reshape(-1, 2)
    times = times - times[:, 0].min()
    return [
        (int(times[stages == stage, 0].min()), int(times[stages == stage, 1].max()))
        for stage in range(stages[-1] + 1)
    ]


def _bodies(
    stages: Sequence[Stage], bases: dict[pyopencl.Buffer, str]
) -> tuple[list[str], list[str]]:
    """A function for each distinct stage, and the switch case that calls it for each stage.

    Stages that differ only in their buffers share a function, which is then built once.
    """

    def pointer(c_type: str, resource: BufferResource) -> str:
        base = bases.setdefault(resource.handle, f"memory{len(bases)}")
        return f"({c_type})({base} + OPAQUE_ZERO + {resource.offset}UL)"

    functions: dict[str, str] = {}
    definitions, cases = [], []
    for index, stage in enumerate(stages):
        operation = stage.operation
        used = operation.parameters()
        buffers, body = passed_parameters(used, baked=True), operation.definition(used, baked=True)
        if not all(parameter.is_buffer for parameter in buffers):
            raise InputError("a chain cannot use images: they are not coherent in a launch")
        if body not in functions:
            functions[body] = f"stage_{index}"
            macro = "DEFINE_STAGE_WITH_SCRATCH" if operation.scratch_bytes else "DEFINE_STAGE"
            declared = ", ".join(f"{p.c_type} {p.name}" for p in buffers)
            call = (
                f"compute_tile_{index}(lane, {', '.join(p.name for p in buffers)}, tile, scratch)"
            )
            definitions.append(operation.definition(used, baked=True, suffix=f"_{index}"))
            definitions.append(
                f"{macro}(stage_{index}(TICKET_PARAMETERS, {declared}),\n  {call})\n"
            )
        lines = [f"case {index}:"]
        if stage.prefetch is not None:
            start = pointer("__global const uchar*", stage.prefetch._resource())
            lines.append(f"PREFETCH({start}, {stage.prefetch.size_in_bytes}, {operation.tiles});")
        pointers = ", ".join(pointer(p.c_type, p.value) for p in buffers)
        cases.append(
            "\n        ".join([*lines, f"{functions[body]}(TICKET, {pointers});", "break;"])
        )
    return definitions, cases


def _schedule(stages: Sequence[Stage], groups: int) -> NDArray[np.int32]:
    """A row for each ticket: stage, first tile, end tile, then pairs of (stage, its tickets)."""
    max_waits = max(1, *(len(stage.waits_for) for stage in stages))
    blocks: list[NDArray[np.int32]] = []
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
