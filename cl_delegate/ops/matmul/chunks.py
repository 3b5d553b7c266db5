"""What the kernels that multiply through kernels/matmul/chunks.cl have in common."""

from __future__ import annotations

from typing import NamedTuple

from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import KernelCall, Target, ceil_div
from cl_delegate.ops.matmul.arithmetic import Arithmetic, attach_arithmetic

CHUNK_BYTES = 16
RUN_CHUNKS = 8
# A compute unit's registers and local memory, and the most registers of one work item.
_UNIT_REGISTERS, _UNIT_BYTES, _ITEM_REGISTERS = 64 << 10, 192 << 10, 255
_ADDRESS_REGISTERS = 32
_SCHEDULERS = 4  # A compute unit takes as long as the busiest of them.
# Intel's compiler needs about so many more than the estimate, or it spills. Teams add some.
_RULED_REGISTERS, _TEAM_REGISTERS = 24, 8


class ChunkTerms(NamedTuple):
    """The work of the busiest compute unit. A `serial_` term is that of one work item."""

    launch: float
    waves: float
    barriers: float
    code: float
    serial_arithmetic: float
    arithmetic: float
    serial_local_accesses: float
    local_accesses: float
    input_reads: float
    serial_finish: float
    output_lines: float
    memory_traffic: float
    exposed_reads: float  # Those of one group in each wave, which no other group's work hides.
    tail_arithmetic: float  # That of the last tile, which leaves most of the compute unit idle.


class Group(NamedTuple):
    """What a work group needs. `registers` are those of a work item, beside its addresses."""

    size: int
    registers: int
    scratch_bytes: int
    teams: int

    def can_launch(self, target: Target) -> bool:
        return self.size <= target.max_group_size and self.scratch_bytes <= target.local_memory

    def fits(self, target: Target) -> bool:
        """Return whether it can be launched, and is not expected to spill."""
        margin = _RULED_REGISTERS + _TEAM_REGISTERS * (self.teams > 1)
        return (
            self.can_launch(target)
            and self.registers + _ADDRESS_REGISTERS <= _ITEM_REGISTERS
            and target.has_registers(self.registers + margin)
        )

    @property
    def resident(self) -> int:
        """The number of such groups that a compute unit holds at once."""
        by_registers = _UNIT_REGISTERS // (self.size * (self.registers + _ADDRESS_REGISTERS))
        return max(1, min(by_registers, _UNIT_BYTES // self.scratch_bytes))


class ItemWork(NamedTuple):
    """What one work item does for a tile: `steps` times the counts before `finish`."""

    steps: int
    arithmetic: float
    local_accesses: float
    reads: float
    finish: float
    output_lines: float


def total_work(
    kernel: str, tiles: int, group: Group, item: ItemWork, target: Target, uncached: float = 0
) -> Work:
    unit_tiles = ceil_div(tiles, target.compute_units)
    waves = ceil_div(unit_tiles, group.resident)
    sub_groups = _SCHEDULERS * ceil_div(
        unit_tiles * group.size, _SCHEDULERS * target.sub_group_size
    )
    tile_sub_groups = group.size / target.sub_group_size
    terms = ChunkTerms(
        launch=1,
        waves=waves,
        barriers=waves * item.steps,
        code=item.arithmetic + item.finish,
        serial_arithmetic=waves * item.steps * item.arithmetic,
        arithmetic=sub_groups * item.steps * item.arithmetic,
        serial_local_accesses=waves * item.steps * item.local_accesses,
        local_accesses=sub_groups * item.steps * item.local_accesses,
        input_reads=sub_groups * item.steps * item.reads,
        serial_finish=waves * item.finish,
        output_lines=sub_groups * item.output_lines,
        memory_traffic=uncached,
        exposed_reads=waves * tile_sub_groups * item.steps * item.reads,
        tail_arithmetic=tile_sub_groups * item.steps * item.arithmetic,
    )
    return Work(kernel, terms)


def multiply_instructions(results: int, chunks: int, in_half: bool) -> float:
    """Count those that add so many chunks to slices of sums, with their share of ending a run."""
    return results * chunks * (16 + 18 / RUN_CHUNKS * in_half)


def attach_chunks(call: KernelCall, group: Group, in_half: bool, target: Target) -> None:
    attach_arithmetic(call, Arithmetic.HALVES if in_half else Arithmetic.WIDE)
    call.defines |= {"HALF_PRODUCTS": in_half, "LIMITS_UNROLLING": target.limits_unrolling}
    call.scratch_bytes, call.occupancy = group.scratch_bytes, (group.size, group.resident)
