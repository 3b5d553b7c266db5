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
from cl_delegate.codegen.chain_table import Place, Record, Table
from cl_delegate.codegen.operation import (
    GPUOperation,
    kernel_signature,
    language_options,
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
# The most calls in an unrolled chain, and the most of them that copy a body which must be inlined.
_MAX_UNROLLED_STAGES, _MAX_COPIES = 256, 1
# The local memory that a chain needs beside its stages', and a pointer for each of its buffers.
WRAPPER_BYTES, POINTER_BYTES = 768, 8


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
    table, table_offset = Table(code.records), (len(stages) + 2) * _CACHE_LINE
    is_unrolled = ptx and _can_unroll(stages, code.records)
    calls, content = (table.as_code(), b"") if is_unrolled else (code.cases(), table.content)
    timestamps_offset = table_offset + len(content)
    defines = {
        "PTX": ptx,
        "TIMESTAMPS": timestamps and ptx,
        "TIMESTAMPS_START": timestamps_offset // 4,
        "UNROLLED": is_unrolled,
        "STAGES": len(stages),
        "PLACES": table.places,
        "BUFFER_COUNT": len(code.buffers),
        "COUNTER_STRIDE": _COUNTER_STRIDE,
        "TIMEOUT_POLLS": GPU_TIMEOUT_POLLS if device.is_gpu else CPU_TIMEOUT_POLLS,
    }
    numbers = code.buffers.values()
    parameters = [
        "__global uchar* fault_base",
        "const ulong fault_offset",
        "__global int* counters",
        *(f"__global uchar* memory{number}" for number in numbers),
    ]
    attribute = max(stage.operation.attribute for stage in stages)
    wrapper = (
        specialized_file("launch/chain.cl", defines)
        .replace("SIGNATURE", kernel_signature("chain", parameters, attribute))
        .replace("DECLARE_SCRATCH;", scratch_declaration([stage.operation for stage in stages]))
        .replace(
            "  LIST_BUFFERS", "\n  ".join(f"  buffers[{n}] = (ulong)memory{n};" for n in numbers)
        )
        .replace("BODY_CALLS\n", "".join(f"\n  {call}" for call in calls) + "\n")
        .replace("DEFINITIONS", "\n".join(code.definitions))  # Last: it may hold a user's code.
    )
    source = "\n".join([preamble(group_size, ptx=ptx, coherent=not ptx), wrapper])
    resident_items = group_size * -(-groups // device.limits.compute_units)
    options = register_limit(device, resident_items) if ptx else []
    options += language_options(device, source)
    counter_bytes = timestamps_offset + _TIMESTAMP_BYTES * code.tasks[-1].stop * timestamps
    return Launch(
        program=Program(source, tuple(options)),
        kernel_name="chain",
        groups=groups,
        group_size=group_size,
        arguments=tuple(code.buffers),
        chain=Chain(tuple(map(len, code.tasks)), counter_bytes, table_offset, content),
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


def _can_unroll(stages: Sequence[Stage], records: Sequence[Record]) -> bool:
    """Return whether a call for each stage adds little to the program. It saves 0.15 µs a stage."""
    inlined = [
        r.body for stage, r in zip(stages, records, strict=True) if stage.operation.needs_hopper
    ]
    return len(stages) <= _MAX_UNROLLED_STAGES and len(inlined) - len(set(inlined)) <= _MAX_COPIES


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


class _StageCode:
    """Generates the bodies of a chain, and the record of each stage.

    Stages that differ only in their buffers share a body, which is then compiled once.
    """

    def __init__(self, stages: Sequence[Stage], groups: int, ptx: bool) -> None:
        self.tasks = _number_tasks(stages, groups)
        self.buffers: dict[Hashable, int] = {}  # The number of each allocation's parameter.
        self.definitions: list[str] = []
        self._groups, self._ptx = groups, ptx
        self._bodies: dict[tuple[str, int], int] = {}
        self.records = [self._record(index, stage) for index, stage in enumerate(stages)]

    def cases(self) -> list[str]:
        """Return the cases of a switch that calls the body which a record names."""
        return [f"    case {n}: CALL_BODY(body_{n}); break;" for n in self._bodies.values()]

    def _record(self, index: int, stage: Stage) -> Record:
        operation, used = stage.operation, stage.operation.parameters()
        buffers = passed_parameters(used, baked=True)
        if not all(parameter.is_buffer for parameter in buffers):
            raise InputError("a chain cannot use images: they are not coherent in a launch")
        key = operation.definition(used, baked=True), operation.tiles
        if key not in self._bodies:
            self._bodies[key] = len(self._bodies)
            self._add_body(stage, self._bodies[key])
        record = Record(
            tasks=self.tasks[index],
            body=self._bodies[key],
            tiles=operation.tiles,
            tiles_per_task=_tiles_per_task(stage, self._groups),
            waits=[(earlier, len(self.tasks[earlier])) for earlier in sorted(stage.waits_for)],
            places=[self._place(parameter.value) for parameter in buffers],
        )
        if not self._ptx or stage.prefetch is None:
            return record
        lines = stage.prefetch.size_in_bytes // _CACHE_LINE
        return record._replace(prefetched=self._place(stage.prefetch.start), prefetched_lines=lines)

    def _add_body(self, stage: Stage, number: int) -> None:
        operation, used = stage.operation, stage.operation.parameters()
        buffers = passed_parameters(used, baked=True)
        addresses = (f"{p.c_type} {p.name} = ({p.c_type})PLACE({i})" for i, p in enumerate(buffers))
        places = " ".join(f"PLACE_PARAMETER({i})" for i in range(len(buffers)))
        passed = ", ".join(parameter.name for parameter in buffers)
        traits = (
            operation.needs_hopper,
            operation.tiles,
            _tiles_per_task(stage, self._groups),
            self._ptx and "AWAIT_INPUTS" in operation.code,
            operation.scratch_bytes > 0,
        )
        self.definitions += [
            operation.definition(used, baked=True, suffix=f"_{number}"),
            f"DEFINE_BODY(body_{number}, {places},",
            f"  {', '.join(str(int(trait)) for trait in traits)},",
            "  " + ";\n  ".join(addresses) + ",",
            f"  compute_tile_{number}(lane, &gate, {passed}, tile, scratch))\n",
        ]

    def _place(self, resource: BufferResource) -> Place:
        return Place(self.buffers.setdefault(resource.handle, len(self.buffers)), resource.offset)
