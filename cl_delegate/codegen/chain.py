"""Generates a chain: a persistent kernel that runs many operations in one launch.

Each operation is a stage, whose tiles are split into tasks. kernels/launch/chain.cl explains how
work groups claim tasks and wait for each other.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl import BufferResource, CLDevice
from cl_delegate.cl.arguments import Parameter
from cl_delegate.codegen.operation import (
    GPUOperation,
    kernel_signature,
    passed_parameters,
    preamble,
    register_limit,
    scratch_declaration,
)
from cl_delegate.driver.kernel_files import specialized_file
from cl_delegate.errors import InputError
from cl_delegate.plan.format import Chain, Launch, Program

_CACHE_LINE = 128
# Ints between counters, so that each has a cache line to itself.
_COUNTER_STRIDE = _CACHE_LINE // 4
_TIMESTAMP_BYTES = 16  # A task's start and end.
# Polls before a wait gives up: some seconds on a GPU. A CPU gets more, as its threads can sleep.
GPU_TIMEOUT_POLLS = 1 << 24
CPU_TIMEOUT_POLLS = (1 << 31) - 1


class Prefetch(NamedTuple):
    """Locates a later stage's weights, which a stage brings into the cache."""

    start: BufferResource
    size_in_bytes: int


@dataclasses.dataclass(frozen=True)
class Stage:
    """Pairs an operation with the positions of the stages that must finish before it starts."""

    operation: GPUOperation
    waits_for: tuple[int, ...] = ()
    prefetch: Prefetch | None = None


def chained_launch(
    device: CLDevice,
    stages: Sequence[Stage],
    groups: int,
    *,
    ptx: bool = False,
    timestamps: bool = False,
) -> Launch:
    """Generate one launch of `groups` work groups for all stages, with their sizes as constants.

    With `ptx` and `timestamps`, each task records when it ran, for `stage_times`.
    """
    group_size = stages[0].operation.group_size
    if any(stage.operation.group_size != group_size for stage in stages):
        raise InputError("the operations of a chain must have one group size")
    code = _StageCode(stages, groups, ptx)
    defines = {
        "PTX": ptx,
        "TIMESTAMPS": timestamps and ptx,
        "STAGES": len(stages),
        "COUNTER_STRIDE": _COUNTER_STRIDE,
        "TIMEOUT_POLLS": GPU_TIMEOUT_POLLS if device.is_gpu else CPU_TIMEOUT_POLLS,
    }
    parameters = [
        "__global uchar* fault_base",
        "const ulong fault_offset",
        "__global int* counters",
        *(f"__global uchar* {name}" for name in code.buffer_names.values()),
    ]
    scratch_bytes = max(stage.operation.scratch_bytes for stage in stages)
    wrapper = (
        specialized_file("launch/chain.cl", defines)
        .replace("SIGNATURE", kernel_signature("chain", parameters))
        .replace("DECLARE_SCRATCH;", scratch_declaration(scratch_bytes))
        .replace("STAGE_TABLE", "\n  ".join(code.entries))
        .replace("DEFINITIONS", "\n".join(code.definitions))  # Last: it may hold a user's code.
    )
    source = "\n".join([preamble(group_size, ptx=ptx, coherent=not ptx), wrapper])
    resident_items = group_size * -(-groups // device.limits.compute_units)
    options = register_limit(device, resident_items) if ptx else []
    counter_bytes = (len(stages) + 2) * _CACHE_LINE
    counter_bytes += _TIMESTAMP_BYTES * code.tasks[-1].stop * timestamps
    return Launch(
        program=Program(source, tuple(options)),
        kernel_name="chain",
        groups=groups,
        group_size=group_size,
        arguments=tuple(code.buffer_names),
        chain=Chain(tuple(map(len, code.tasks)), counter_bytes),
    )


def stage_times(chain: Chain, counters: NDArray[np.uint8]) -> list[tuple[int, int]]:
    """Return each stage's start and end in nanoseconds since the launch's first task began.

    `counters` is the content of the counters of a chain with timestamps, after a launch.
    """
    bounds = [0, *itertools.accumulate(chain.stage_tasks)]
    times = counters[-_TIMESTAMP_BYTES * bounds[-1] :].view(np.int64).reshape(-1, 2)
    times = times - times[:, 0].min()
    return [
        (int(times[first:end, 0].min()), int(times[first:end, 1].max()))
        for first, end in itertools.pairwise(bounds)
    ]


def _tiles_per_task(stage: Stage, groups: int) -> int:
    return max(1, -(-stage.operation.tiles // groups))


def _number_tasks(stages: Sequence[Stage], groups: int) -> list[range]:
    """Return each stage's task numbers. No stage has more tasks than there are work groups."""
    tasks, first = [], 0
    for index, stage in enumerate(stages):
        if any(not 0 <= earlier < index for earlier in stage.waits_for):
            raise InputError(f"stage {index} of a chain can only wait for earlier stages")
        end = first - (-stage.operation.tiles // _tiles_per_task(stage, groups))
        tasks.append(range(first, end))
        first = end
    return tasks


def _waits(stage: Stage, tasks: Sequence[range]) -> list[tuple[int, int]]:
    """Return (position, number of tasks) for each stage that `stage` waits for, in order."""
    return [(earlier, len(tasks[earlier])) for earlier in sorted(stage.waits_for)]


class _StageCode:
    """Generates the functions of a chain's stages, and the table entries that call them.

    Stages that differ only in their buffers share a function, which is then compiled once.
    """

    def __init__(self, stages: Sequence[Stage], groups: int, ptx: bool) -> None:
        self.tasks = _number_tasks(stages, groups)
        self.buffer_names: dict[Hashable, str] = {}  # The kernel parameter of each allocation.
        self.definitions: list[str] = []
        self._groups, self._ptx = groups, ptx
        self._functions: dict[tuple[str, int], str] = {}
        self.entries = [self._entry(index, stage) for index, stage in enumerate(stages)]

    def _entry(self, index: int, stage: Stage) -> str:
        own, used = self.tasks[index], stage.operation.parameters()
        buffers = passed_parameters(used, baked=True)
        if not all(parameter.is_buffer for parameter in buffers):
            raise InputError("a chain cannot use images: they are not coherent in a launch")
        lines = []
        if self._ptx and stage.prefetch is not None:
            start, size = self._address(stage.prefetch.start), stage.prefetch.size_in_bytes
            lines.append(f"prefetch_lines({start}, {size // _CACHE_LINE}, stage_task, {len(own)});")
        *others, (awaited, count) = _waits(stage, self.tasks) or [(0, 0)]
        lines += [f"wait_for(TASKS_DONE({other}), {n}, fault);" for other, n in others]
        function = self._function(index, stage, used)
        addresses = ", ".join(self._address(parameter.value) for parameter in buffers)
        tiles = stage.operation.tiles, _tiles_per_task(stage, self._groups)
        fields = ", ".join(
            map(str, (index, own.start, own.stop, *tiles, " ".join(lines), awaited, count))
        )
        return f"STAGE_ENTRY({fields},\n    {function}(TASK_ARGUMENTS, {addresses}))"

    def _function(self, index: int, stage: Stage, used: Sequence[Parameter]) -> str:
        operation, buffers = stage.operation, passed_parameters(used, baked=True)
        key = operation.definition(used, baked=True), operation.tiles
        if key not in self._functions:
            name = self._functions[key] = f"stage_{index}"
            declared = ", ".join(f"STAGE_PLACE({p.name})" for p in buffers)
            passed = ", ".join(f"STAGE_POINTER({p.c_type}, {p.name})" for p in buffers)
            share = _tiles_per_task(stage, self._groups)
            body_waits = self._ptx and "AWAIT_INPUTS" in operation.code
            self.definitions += [
                operation.definition(used, baked=True, suffix=f"_{index}"),
                f"DEFINE_STAGE({name}(TASK_PARAMETERS, {declared}),",
                f"  {operation.tiles}, {share}, {body_waits:d}, {operation.scratch_bytes > 0:d},",
                f"  compute_tile_{index}(lane, &gate, {passed}, tile, scratch))\n",
            ]
        return self._functions[key]

    def _address(self, resource: BufferResource) -> str:
        name = self.buffer_names.setdefault(resource.handle, f"memory{len(self.buffer_names)}")
        return f"{name}, {resource.offset}UL"
