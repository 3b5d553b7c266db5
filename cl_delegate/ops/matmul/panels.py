"""What the kernels that include kernels/matmul/panels.cl share: their sizes, and their unit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from cl_delegate.codegen.panel_units import WARP_GROUP_SIZE, PanelUnit
from cl_delegate.ops.definition import KernelCall, Target, ceil_div
from cl_delegate.ops.matmul import mma

CHUNK_BYTES = 16
# Local memory is taken from the cache, which the other stages of a chain need.
_CHAIN_MEMORY = 160 << 10
# What the driver and the panels' alignment take of each group's extended memory.
_RESERVED_MEMORY = 2 << 10


class Occupancy(NamedTuple):
    """The size of a work group, and how many of them share a compute unit."""

    warp_groups: int
    resident: int

    @property
    def group_size(self) -> int:
        return self.warp_groups * WARP_GROUP_SIZE

    def registers(self, target: Target) -> int:
        """Count the registers of one work item."""
        return min(255, mma.unit_of(target).registers // (self.group_size * self.resident))

    def waves(self, tiles: int, target: Target) -> int:
        return ceil_div(tiles, target.compute_units * self.resident)

    def unit_scratch_bytes(self, target: Target) -> int:
        return mma.unit_of(target).scratch_bytes * self.group_size // target.sub_group_size

    def panel_bytes(self, target: Target) -> int:
        """Count the bytes of local memory that a work group has for its panels."""
        if not (extended := unit_of(target).extended_memory):
            return target.local_memory - self.unit_scratch_bytes(target)
        return _CHAIN_MEMORY if target.chained else extended // self.resident - _RESERVED_MEMORY


def unit_of(target: Target) -> PanelUnit:
    assert target.capabilities.panel_unit is not None  # The variant needs one.
    return target.capabilities.panel_unit


def occupancies(target: Target) -> Iterator[Occupancy]:
    """Yield the sizes that a launch of its own can choose from, or the one size of a chain."""
    if not target.chained:
        sizes = map(Occupancy._make, ((1, 3), (2, 1), (2, 2), (4, 1)))
        yield from (size for size in sizes if size.group_size <= target.max_group_size)
    elif target.group_size >= WARP_GROUP_SIZE:
        yield Occupancy(target.group_size // WARP_GROUP_SIZE, target.groups_per_unit)


def staged_bytes(rows: int, columns: int) -> int:
    """Count the bytes that `stage_sums` needs."""
    return rows * (columns // 4 + 2) * CHUNK_BYTES


def attach_unit(
    call: KernelCall, target: Target, occupancy: Occupancy, columns: int, value_columns: int = 0
) -> None:
    """Add the device's panel unit to a call that multiplies panels of so many columns."""
    unit = unit_of(target)
    call.parts[:0] = ["matmul/panels.cl", unit.kernel_file]
    mma.attach_unit(call, target, in_half=target.half)
    call.scratch_bytes += occupancy.unit_scratch_bytes(target)
    call.occupancy = None if target.chained else (occupancy.group_size, occupancy.resident)
    call.defines |= {
        "PANELS": True,
        "LINE_CHUNKS": unit.line_chunks,
        "COLUMNS": columns,
        "VALUE_COLUMNS": value_columns,
    }
    if unit.is_asynchronous:
        call.header += _sum_macros("PANEL", columns) + _sum_macros("FRAGMENT", value_columns)


def _sum_macros(name: str, columns: int) -> str:
    """Spell out the registers of a block's sums, for kernels/nvidia/warp_group.cl."""
    registers = ", ".join(f"%{number}" for number in range(columns // 2))
    operands = ", ".join(f'"+f"(sums[{number}])' for number in range(columns // 2))
    return (
        f'#define {name}_SHAPE "m64n{columns}"\n#define {name}_SUMS "{{{registers}}}"\n'
        f"#define {name}_OPERANDS(sums) {operands}\n"
    ) * (columns > 0)
