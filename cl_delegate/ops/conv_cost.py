"""Estimates, in cycles, that choose among the tilings of a convolution without measuring.

Each kernel's work is counted, and each kind of work has a price. The prices are a non-negative
least-squares fit to times of random tilings on an H100. Of integer kernels, only that for matrix
units was measured: the others are counted as float ones are, with products at half the rate.
"""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cl_delegate.ops.conv_problem import Product
from cl_delegate.ops.definition import Target, ceil_div


class Work(NamedTuple):
    """That of one tile. Counts are for one warp of 32 work items, but for `traffic`."""

    tiles: int
    rounds: int  # Of reads that wait for the round before.
    code: int  # Instructions to fetch.
    arithmetic: float
    input_reads: float
    input_lines: float  # Cache lines that those reads touch.
    weight_reads: float
    output_lines: float
    exchanges: float  # Accesses to local memory.
    serial_sums: int  # Shares of a split depth that one work item adds.
    traffic: float  # Bytes that the whole group moves past its own cache.


# Instructions that scale one slice of integer sums.
_REQUANTIZATION = 60

# Cycles for each of `terms`, by price list and by whether the kernel is chained.
# fmt: off
_PRICES: dict[tuple[str, bool], Sequence[float]] = {
    ("depthwise", False):
        (17200, 0, 0, 2, 2.2, 0, 0, 0, 0, 0, 0, 0, 0, 0.0014, 97),
    ("depthwise", True):
        (2450, 0, 0, 1.7, 0, 0, 3.1, 0, 0.013, 0, 0, 0, 0, 0.034, 90),
    ("direct", False):
        (17600, 0, 751, 0, 3.2, 0, 0, 0.58, 3.4, 0, 0, 0.88, 0.0012, 0, 14),
    ("direct", True):
        (2650, 0, 190, 0, 2.3, 0.032, 3.4, 0.021, 2.1, 0.42, 1.2, 14, 0.0046, 0.012, 0),
    ("matmul", False):
        (15600, 215, 604, 0, 0.37, 0.24, 0, 2.5, 4.1, 2.7, 0, 0, 0, 0, 0),
    ("matmul", True):
        (2520, 337, 32, 0, 1, 0.26, 0, 0.87, 26, 0, 0, 0, 0.0045, 0.028, 0),
    ("mma", False):
        (15200, 0, 0, 4.4, 1.3, 0, 0, 0, 22, 1.2, 0, 4.4, 0, 0, 84),
    ("mma", True):
        (2380, 41, 186, 0.62, 0.17, 0.18, 0, 0.18, 4.9, 0.84, 4.8, 13, 0, 0.013, 59),
    ("mma_half", False):
        (18600, 0, 0, 1.7, 0.035, 0, 0, 0, 7.7, 1, 3, 65, 0, 0, 172),
    ("mma_half", True):
        (2530, 33, 159, 0.47, 0.46, 0.25, 0.039, 0.27, 0, 0.48, 4.1, 16, 0.0024, 0.018, 42),
    ("mma_integer", False):
        (19500, 33, 95, 0.36, 0.48, 0, 0, 0, 10, 0.97, 0, 13, 0.009, 0, 50),
    ("mma_integer", True):
        (3210, 6.3, 440, 0.17, 0, 0.099, 2.3, 0, 2.6, 0.84, 0, 0, 0.017, 0.0078, 0),
}
# fmt: on


def terms(work: Work, target: Target) -> tuple[float, ...]:
    """A unit overlaps the waits of its groups, but runs their instructions one after another."""
    waves = ceil_div(work.tiles, target.parallel_groups)
    turns = ceil_div(work.tiles, target.compute_units)
    warps = turns * target.group_size / 32
    return (
        1,
        waves,
        waves * work.rounds,
        work.code,
        waves * work.arithmetic,
        warps * work.arithmetic,
        warps * work.input_reads,
        warps * work.input_lines,
        warps * work.weight_reads,
        warps * work.output_lines,
        warps * work.exchanges,
        waves * work.serial_sums,
        turns * work.traffic,
        work.tiles / target.compute_units * work.traffic,
        waves * work.input_reads,
    )


def price_list(kernel: str, product: Product, target: Target) -> str:
    """The matrix units run other instructions for each type."""
    if not kernel.endswith("mma") or product.splits_floats(target):
        return kernel
    return f"{kernel}_integer" if product.input_bits else f"{kernel}_half"


def cycles(prices: str, work: Work, target: Target) -> float:
    total: float = sum(map(operator.mul, _PRICES[prices, target.chained], terms(work, target)))
    return total


def of_tiling(kernel: str, product: Product, target: Target, tiling: Sequence[int]) -> float:
    if not target.is_gpu:
        # Dearer than `wide`. The problem's size is left out, which keeps the programs few.
        rows, slices, *lanes = tiling
        return 1e12 * (1 + abs(4 - rows) + abs(2 - slices) + sum(lanes))
    work = WORK_OF[kernel](product, target, *tiling)
    return cycles(price_list(kernel, product, target), work, target)


def unrolled_steps(steps: int, room: int, target: Target) -> int:
    """How many steps to load at once: few rounds of at most `room`, with little padding."""
    if not target.is_gpu:
        return 1
    options = range(1, max(1, min(room, steps)) + 1)
    return min(options, key=lambda size: ceil_div(steps, size) * (size + 1))


def slice_bytes(product: Product, target: Target) -> int:
    return product.input_bits // 2 or (8 if target.half else 16)


def weight_bytes(product: Product) -> int:
    """Of those between one slice of the input and one of the output."""
    return 2 * product.weight_bits or (32 if product.half_weights else 64)


def _tiles_and_traffic(
    product: Product, target: Target, rows: int, slices: int
) -> tuple[int, float]:
    size = slice_bytes(product, target)
    # Neighbouring rows share the taps of a line.
    overlap = product.depthwise_taps**0.5 or product.taps**-0.5
    inputs = min(rows, product.rows) * product.depth * size * overlap
    weights = slices * product.depth * weight_bytes(product)
    weights += 16 * product.depth * product.depthwise_taps
    outputs = min(rows, product.rows) * min(slices, product.slices) * size
    tiles = ceil_div(product.rows, rows) * product.slice_tiles(slices)
    return tiles, inputs + weights + outputs


def _read_instructions(product: Product, target: Target) -> int:
    """For one slice of one row of the input matrix."""
    one = (2 if product.taps == 1 and not product.depthwise_taps else 12) + 4 * target.half
    if product.input_bits and product.depthwise_taps:
        return product.depthwise_taps * (one + 8) + _REQUANTIZATION
    return product.depthwise_taps * (one + 4) or one


def multiply_instructions(product: Product) -> int:
    """For one slice of the input by four of weights."""
    return 32 if product.input_bits else 16


def finish_instructions(product: Product) -> int:
    return 20 + _REQUANTIZATION * bool(product.input_bits)


def _direct(
    product: Product,
    target: Target,
    rows: int,
    slices: int,
    slice_lanes: int,
    depth_lanes: int,
    unrolled: int,
) -> Work:
    rounds, results = ceil_div(product.depth, depth_lanes * unrolled), rows * slices
    steps, tile_rows = rounds * unrolled, rows * target.group_size // (slice_lanes * depth_lanes)
    step = multiply_instructions(product) * results + rows * _read_instructions(product, target)
    step += 4 * slices * (5 if product.half_weights else 1)
    reads = steps * rows * (product.depthwise_taps or 1)
    apart = min(8, product.depth) / min(8, product.depth, depth_lanes)
    tiles, traffic = _tiles_and_traffic(product, target, tile_rows, slices * slice_lanes)
    return Work(
        tiles=tiles,
        rounds=rounds * (1 + product.depthwise_taps // 9),
        code=unrolled * step + finish_instructions(product) * ceil_div(results, depth_lanes),
        arithmetic=steps * step + finish_instructions(product) * results,
        input_reads=reads,
        input_lines=reads * ceil_div(4, slice_lanes) * apart / ceil_div(slice_lanes, 4),
        weight_reads=steps * ((1 if product.weight_bits else 4) * slices + product.depthwise_taps),
        output_lines=results * max(4, 32 / slice_lanes) / depth_lanes,
        exchanges=2 * results * (depth_lanes > 1),
        serial_sums=depth_lanes - 1,
        traffic=traffic,
    )


def _matmul(product: Product, target: Target, rows: int, slices: int, slice_lanes: int) -> Work:
    steps, results = ceil_div(product.depth, 4), rows * slices
    reads = ceil_div(4 * rows, slice_lanes)
    step = (
        4 * multiply_instructions(product) * results
        + reads * _read_instructions(product, target)
        + 20
    )
    tile_rows = rows * target.group_size // slice_lanes
    tiles, traffic = _tiles_and_traffic(product, target, tile_rows, slices * slice_lanes)
    return Work(
        tiles=tiles,
        rounds=steps,
        code=step + finish_instructions(product) * results,
        arithmetic=steps * step + finish_instructions(product) * results,
        input_reads=steps * reads,
        input_lines=8 * steps * reads,
        weight_reads=steps * ceil_div(16 * slices * slice_lanes, target.group_size),
        output_lines=results * max(4, 32 / slice_lanes),
        exchanges=steps * (4 * rows + 16 * slices + reads + 1),
        serial_sums=0,
        traffic=traffic,
    )


def mma_instructions(product: Product, target: Target, row_blocks: int, blocks: int) -> int:
    """For one step of one warp."""
    reads, results = 2 * row_blocks * _read_instructions(product, target), 2 * row_blocks * blocks
    if not product.splits_floats(target):
        return reads + 6 * results
    return reads + (28 if product.half_weights else 40) * results + 24 * row_blocks + 20 * blocks


def _mma(
    product: Product,
    target: Target,
    row_blocks: int,
    blocks: int,
    block_warps: int,
    depth_warps: int,
    unrolled: int,
) -> Work:
    rounds, results = ceil_div(product.depth, 4 * depth_warps * unrolled), 2 * row_blocks * blocks
    steps = rounds * unrolled
    step, finish = (
        mma_instructions(product, target, row_blocks, blocks),
        finish_instructions(product),
    )
    reads = steps * 2 * row_blocks * (product.depthwise_taps or 1)
    tile_rows = 16 * row_blocks * target.group_size // (32 * block_warps * depth_warps)
    tiles, traffic = _tiles_and_traffic(product, target, tile_rows, 4 * blocks * block_warps)
    return Work(
        tiles=tiles,
        rounds=rounds * (1 + product.depthwise_taps // 5),
        code=unrolled * step + finish * ceil_div(results, depth_warps),
        arithmetic=steps * step + finish * results,
        input_reads=reads,
        input_lines=reads
        * min(8, product.depth / product.taps * slice_bytes(product, target) / 16),
        weight_reads=steps * (blocks * (1 if product.half_weights else 2) + product.depthwise_taps),
        output_lines=8 * results / depth_warps,
        exchanges=2 * results * (depth_warps > 1),
        serial_sums=depth_warps - 1,
        traffic=traffic,
    )


def depthwise(
    target: Target, tiles: int, columns: int, taps: int, reads: int, integers: bool
) -> Work:
    instructions = reads * (12 + 4 * target.half) + taps * (1 + 4 * columns) + 20 * columns
    instructions += integers * columns * (4 * taps + _REQUANTIZATION)
    size = 4 if integers else 8 if target.half else 16
    return Work(
        tiles=tiles,
        rounds=ceil_div(reads + taps, 18),
        code=instructions,
        arithmetic=instructions,
        input_reads=reads,
        input_lines=reads * size // 4,
        weight_reads=taps,
        output_lines=columns * 4,
        exchanges=0,
        serial_sums=0,
        traffic=target.group_size * size * (columns + reads / taps**0.5),
    )


WORK_OF: dict[str, Callable[..., Work]] = {"direct": _direct, "matmul": _matmul, "mma": _mma}
