"""Runs many operations in one launch. kernels/chain.cl explains the protocol."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyopencl

from cl_delegate.cl.arguments import Parameter
from cl_delegate.cl.buffer import Buffer
from cl_delegate.cl.command_queue import CLCommandQueue
from cl_delegate.cl.environment import Environment
from cl_delegate.cl.gpu_object import BufferResource
from cl_delegate.codegen.operation import (
    GPUOperation,
    Launch,
    kernel_signature,
    passed_parameters,
    preamble,
    register_limit,
    scratch_declaration,
)
from cl_delegate.driver.kernel_files import specialized_file
from cl_delegate.errors import InputError

_CACHE_LINE = 128
# Ints between counters, so that each has a cache line to itself.
_COUNTER_STRIDE = _CACHE_LINE // 4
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
    """`tickets` has those of each stage."""

    tickets: list[range]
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
    code = _StageCode(stages, groups, ptx)
    bases, ticket_count = code.bases, code.tickets[-1].stop
    defines = {
        "PTX": ptx,
        "TIMESTAMPS": timestamps and ptx,
        "STAGES": len(stages),
        "COUNTER_STRIDE": _COUNTER_STRIDE,
        "PATIENCE": GPU_PATIENCE if environment.device.is_gpu else CPU_PATIENCE,
    }
    parameters = [
        "__global uchar* fault_base",
        "const ulong fault_offset",
        "__global int* counters",
        *(f"__global uchar* {name}" for name in bases.values()),
    ]
    scratch_bytes = max(stage.operation.scratch_bytes for stage in stages)
    wrapper = (
        specialized_file("chain.cl", defines)
        .replace("SIGNATURE", kernel_signature("chain", parameters))
        .replace("DECLARE_SCRATCH;", scratch_declaration(scratch_bytes))
        .replace("TURNS", "\n  ".join(code.turns))
        .replace("DEFINITIONS", "\n".join(code.definitions))  # Last: it may hold a user's code.
    )
    header = preamble(group_size, ptx=ptx, coherent=not ptx)
    source = "\n".join([header, wrapper])
    resident_items = group_size * -(-groups // environment.device.limits.compute_units)
    options = register_limit(environment.device, resident_items) if ptx else []
    launch = Chain(environment, source, "chain", groups, group_size, options)
    launch.require_group_fits(environment.device)
    counters = np.zeros(
        (len(stages) + 2) * _COUNTER_STRIDE + 4 * ticket_count * timestamps, np.int32
    )
    launch.tickets = code.tickets
    launch.counters = Buffer.from_data(environment.context, counters)
    for argument in (fault.handle, np.uint64(fault.offset), launch.counters.handle, *bases):
        launch.kernel.set_next_argument(argument)
    return launch


def point_at_fault(chain: Launch, fault: BufferResource) -> None:
    chain.kernel.set_argument(FAULT_ARGUMENT, fault.handle)
    chain.kernel.set_argument(FAULT_ARGUMENT + 1, np.uint64(fault.offset))


def stage_times(chain: Chain, queue: CLCommandQueue) -> list[tuple[int, int]]:
    """When each stage of the last launch began and ended, in nanoseconds from the first.

    The chain must have been built with `ptx` and `timestamps`.
    """
    words = chain.counters.read_data(queue)[-4 * chain.tickets[-1].stop :]
    times = words.view(np.int64).reshape(-1, 2)
    times = times - times[:, 0].min()
    return [(int(times[own, 0].min()), int(times[own, 1].max())) for own in chain.tickets]


def _tiles_per_ticket(stage: Stage, groups: int) -> int:
    return max(1, -(-stage.operation.tiles // groups))


def _tickets(stages: Sequence[Stage], groups: int) -> list[range]:
    """No stage has more tickets than there are groups."""
    tickets, first = [], 0
    for index, stage in enumerate(stages):
        if any(not 0 <= earlier < index for earlier in stage.waits_for):
            raise InputError(f"stage {index} of a chain can only wait for earlier stages")
        end = first - (-stage.operation.tiles // _tiles_per_ticket(stage, groups))
        tickets.append(range(first, end))
        first = end
    return tickets


def _waits(stage: Stage, tickets: Sequence[range]) -> list[tuple[int, int]]:
    """Each awaited stage with the count of its tickets, the latest last."""
    return [(earlier, len(tickets[earlier])) for earlier in sorted(stage.waits_for)]


class _StageCode:
    """The functions of a chain's stages, and the turns that call them.

    Stages that differ only in their buffers share a function, which is then built once.
    """

    def __init__(self, stages: Sequence[Stage], groups: int, ptx: bool) -> None:
        self.tickets = _tickets(stages, groups)
        self.bases: dict[pyopencl.Buffer, str] = {}
        self.definitions: list[str] = []
        self._groups, self._ptx = groups, ptx
        self._functions: dict[tuple[str, int], str] = {}
        self.turns = [self._turn(index, stage) for index, stage in enumerate(stages)]

    def _turn(self, index: int, stage: Stage) -> str:
        own, used = self.tickets[index], stage.operation.parameters()
        buffers = passed_parameters(used, baked=True)
        if not all(parameter.is_buffer for parameter in buffers):
            raise InputError("a chain cannot use images: they are not coherent in a launch")
        lines = []
        if self._ptx and stage.prefetch is not None:
            start, size = self._place(stage.prefetch._resource()), stage.prefetch.size_in_bytes
            lines.append(f"prefetch_lines({start}, {size // _CACHE_LINE}, turn, {len(own)});")
        *others, (awaited, count) = _waits(stage, self.tickets) or [(0, 0)]
        lines += [f"wait_for(TICKETS_DONE({other}), {n}, fault);" for other, n in others]
        function = self._function(index, stage, used)
        places = ", ".join(self._place(parameter.value) for parameter in buffers)
        tiles = stage.operation.tiles, _tiles_per_ticket(stage, self._groups)
        fields = index, own.start, own.stop, *tiles, " ".join(lines), awaited, count
        return f"TURN({', '.join(map(str, fields))},\n    {function}(TICKET, {places}))"

    def _function(self, index: int, stage: Stage, used: Sequence[Parameter]) -> str:
        operation, buffers = stage.operation, passed_parameters(used, baked=True)
        key = operation.definition(used, baked=True), operation.tiles
        if key not in self._functions:
            name = self._functions[key] = f"stage_{index}"
            declared = ", ".join(f"STAGE_PLACE({p.name})" for p in buffers)
            passed = ", ".join(f"STAGE_POINTER({p.c_type}, {p.name})" for p in buffers)
            share = _tiles_per_ticket(stage, self._groups)
            body_waits = self._ptx and "AWAIT_INPUTS" in operation.code
            self.definitions += [
                operation.definition(used, baked=True, suffix=f"_{index}"),
                f"DEFINE_STAGE({name}(TICKET_PARAMETERS, {declared}),",
                f"  {operation.tiles}, {share}, {body_waits:d}, {operation.scratch_bytes > 0:d},",
                f"  compute_tile_{index}(lane, &gate, {passed}, tile, scratch))\n",
            ]
        return self._functions[key]

    def _place(self, resource: BufferResource) -> str:
        base = self.bases.setdefault(resource.handle, f"memory{len(self.bases)}")
        return f"{base}, {resource.offset}UL"
