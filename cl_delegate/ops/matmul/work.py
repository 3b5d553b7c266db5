"""Counts of the work in a product's tiles, as terms for the cost model.

The counts are static estimates of instructions and cache lines. Integer kernels without a matrix
unit were never timed. They are counted like float kernels, with products at half the rate. Nor
were half arithmetic and dot products, which differ only in their counts of instructions.
"""

import math
from typing import NamedTuple

from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import Target, ceil_div
from cl_delegate.ops.matmul.arithmetic import Arithmetic
from cl_delegate.ops.matmul.product import Product

# Instructions that scale one slice of integer sums.
REQUANTIZATION = 60
# Tensors up to this size stay in a GPU's cache from one kernel to the next.
_CACHED_BYTES = 16 << 20


class TileWork(NamedTuple):
    """The work of one tile. Counts are for one sub-group, except for `traffic`."""

    tiles: int
    dependent_reads: int  # Rounds of reads that wait for the round before.
    code: int  # Instructions to fetch.
    arithmetic: float
    input_reads: float
    input_lines: float  # Cache lines that those reads touch.
    weight_reads: float
    output_lines: float
    local_accesses: float
    serial_sums: int  # The split-K partial sums that one work item adds.
    traffic: float  # Bytes that the whole group moves past its own cache.
    weight_lines: float = 0  # Counted only for tensors, whose reads are not coalesced.


class ProductTerms(NamedTuple):
    """The work of the busiest compute unit. A `serial_` term is that of one work item."""

    launch: float
    waves: float
    dependent_reads: float
    code: float
    serial_arithmetic: float
    arithmetic: float
    input_reads: float
    input_lines: float
    weight_reads: float
    output_lines: float
    local_accesses: float
    serial_sums: float
    unit_traffic: float
    mean_traffic: float
    serial_input_reads: float
    weight_lines: float
    serial_weight_reads: float
    memory_traffic: float


def total_work(kernel: str, tile: TileWork, target: Target, uncached: float = 0) -> Work:
    """Total the tiles' work. A compute unit overlaps its groups' waits, but not their ALU work."""
    waves = ceil_div(tile.tiles, target.parallel_groups)
    unit_tiles = ceil_div(tile.tiles, target.compute_units)
    sub_groups = unit_tiles * target.group_size / target.sub_group_size
    terms = ProductTerms(
        1,
        waves,
        waves * tile.dependent_reads,
        tile.code,
        waves * tile.arithmetic,
        sub_groups * tile.arithmetic,
        sub_groups * tile.input_reads,
        sub_groups * tile.input_lines,
        sub_groups * tile.weight_reads,
        sub_groups * tile.output_lines,
        sub_groups * tile.local_accesses,
        waves * tile.serial_sums,
        unit_tiles * tile.traffic,
        tile.tiles / target.compute_units * tile.traffic,
        waves * tile.input_reads,
        sub_groups * tile.weight_lines,
        waves * tile.weight_reads,
        uncached,
    )
    return Work(kernel, terms)


def product_work(schedule: str, product: Product, tile: TileWork, target: Target) -> Work:
    kernel = schedule if product.packed else f"{schedule}_tensor"
    return total_work(kernel, tile, target, uncached_bytes(product, target))


def uncached_bytes(product: Product, target: Target) -> float:
    """Count one compute unit's share of the input and the result that the cache does not hold."""
    rows = product.matrices * product.groups * product.rows
    size = rows * (product.depth // product.taps + product.slices) * slice_bytes(product, target)
    return max(0, size - _CACHED_BYTES) / target.compute_units


def rank_on_cpu(rows: int, slices: int, *lanes: int) -> float:
    """Rank a GPU tiling behind all CPU ones. Ignoring sizes keeps the number of programs small."""
    return 1e12 * (1 + abs(4 - rows) + abs(2 - slices) + sum(lanes))


def unrolled_steps(steps: int, room: int, target: Target) -> int:
    """Choose how many steps to load at once: at most `room`, in few rounds with little padding."""
    if not target.is_gpu:
        return 1
    options = range(1, max(1, min(room, steps)) + 1)
    return min(options, key=lambda size: ceil_div(steps, size) * (size + 1))


def slice_bytes(product: Product, target: Target) -> int:
    return product.input_bits // 2 or (8 if target.half else 16)


def tiles_and_traffic(
    product: Product, target: Target, rows: int, slices: int
) -> tuple[int, float]:
    """Return the number of tiles of that size, and the bytes that one of them moves."""
    size = slice_bytes(product, target)
    # Neighbouring rows share the taps of a line.
    overlap = product.depthwise_taps**0.5 or product.taps**-0.5
    inputs = min(rows, product.rows) * product.depth * size * overlap
    weights = slices * product.depth * product.weights.block_bytes
    weights += 16 * product.depth * product.depthwise_taps
    outputs = min(rows, product.rows) * min(slices, product.slices) * size
    return product.row_tiles(rows) * product.slice_tiles(slices), inputs + weights + outputs


def read_instructions(product: Product, target: Target) -> int:
    """Count the instructions that load one slice of one row of the input."""
    one = (2 if product.taps == 1 and not product.depthwise_taps else 12) + 4 * target.half
    if product.input_bits and product.depthwise_taps:
        return product.depthwise_taps * (one + 8) + REQUANTIZATION
    return product.depthwise_taps * (one + 4) or one


def multiply_instructions(product: Product) -> int:
    """Count the instructions that multiply one slice of the input by a 4x4 block of weights."""
    narrow = {Arithmetic.HALVES: 9, Arithmetic.BYTES: 6}
    return narrow.get(product.arithmetic, 32 if product.input_bits else 16)


def factor_words(product: Product) -> int:
    """Count the registers that hold a slice of an operand, as a portable schedule multiplies it."""
    return {Arithmetic.HALVES: 2, Arithmetic.BYTES: 1}.get(product.arithmetic, 4)


def sum_registers(product: Product) -> int:
    """Count the registers for one slice of sums in a portable schedule, with its run in half."""
    return 8 if product.long_sums else 6 if product.arithmetic is Arithmetic.HALVES else 4


def loader_registers(product: Product) -> int:
    """Count the registers with which the input loader reads one row, beside the slice itself."""
    if product.depthwise_taps:
        requantization = 16 * bool(product.input_bits)  # Its products have 64 bits.
        return 4 + 4 * math.isqrt(product.depthwise_taps) + requantization
    return 4 * (product.taps > 1) + 2 * (product.matrices > 1)


def block_instructions(product: Product) -> int:
    """Count the instructions that read a block of weights, and widen it if need be."""
    return 20 if product.weights.is_exact_in_half and product.arithmetic is Arithmetic.WIDE else 4


def finish_instructions(product: Product) -> int:
    """Count the instructions of the epilogue for one slice."""
    return 20 + REQUANTIZATION * bool(product.input_bits)
