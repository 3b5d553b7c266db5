"""The schedule of kernels/matmul/direct.cl, which multiplies from registers."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import Candidate, KernelCall, Target, ceil_div
from cl_delegate.ops.matmul import work
from cl_delegate.ops.matmul.product import Operands, Padding, Product, tiling_defines


class DirectTiling(NamedTuple):
    rows: int
    slices: int
    slice_lanes: int
    depth_lanes: int
    steps: int


def candidates(operands: Operands, target: Target) -> Iterator[Candidate]:
    for cycles, tiling, counted in _tilings(operands.product, target):
        yield Candidate(functools.partial(_call, operands, target, tiling), cycles, tiling, counted)


@functools.lru_cache(maxsize=1024)
def _tilings(product: Product, target: Target) -> list[tuple[float, DirectTiling, Work | None]]:
    found: list[tuple[float, DirectTiling, Work | None]] = []
    for (rows, slices), slice_lanes, depth_lanes in itertools.product(
        ((1, 1), (2, 1), (4, 1), (1, 2), (2, 2), (4, 2), (1, 4), (2, 4), (4, 4)),
        (1, 2, 4, 8, 16),
        (1, 2, 4, 8, 16, 32, 64),
    ):
        wasteful = slices * slice_lanes >= 2 * product.slices or depth_lanes >= 2 * product.depth
        if wasteful or slice_lanes * depth_lanes > target.group_size:
            continue
        if (product.depthwise_taps and rows > 2) or (product.long_sums and depth_lanes > 1):
            continue
        reads = rows * max(1, product.depthwise_taps) + 4 * slices
        steps = work.unrolled_steps(ceil_div(product.depth, depth_lanes), 24 // reads, target)
        tiling = DirectTiling(rows, slices, slice_lanes, depth_lanes, steps)
        if _scratch_bytes(tiling, target) > target.local_memory:
            continue
        if target.is_gpu:
            tile = _tile_work(product, target, tiling)
            counted = work.product_work("direct", product, tile, target)
            found.append((target.cycles(counted), tiling, counted))
        else:
            found.append((work.rank_on_cpu(*tiling), tiling, None))
    return found


def _tile_rows(tiling: DirectTiling, target: Target) -> int:
    return tiling.rows * target.group_size // (tiling.slice_lanes * tiling.depth_lanes)


def _scratch_bytes(tiling: DirectTiling, target: Target) -> int:
    if tiling.depth_lanes == 1:
        return 0
    shares = target.group_size * tiling.rows * tiling.slices
    return 16 * (shares + tiling.depth_lanes * tiling.slice_lanes)


def _tile_work(product: Product, target: Target, tiling: DirectTiling) -> work.TileWork:
    rows, slices, slice_lanes, depth_lanes, unrolled = tiling
    rounds, results = ceil_div(product.depth, depth_lanes * unrolled), rows * slices
    steps, finish = rounds * unrolled, work.finish_instructions(product)
    step = work.multiply_instructions(product) * results
    step += rows * work.read_instructions(product, target)
    step += slices * work.block_instructions(product)
    reads = steps * rows * (product.depthwise_taps or 1)
    apart = min(8, product.depth) / min(8, product.depth, depth_lanes)
    block_reads = 1 if product.weights.is_integer else 4
    sharing_depth = min(depth_lanes, ceil_div(target.sub_group_size, slice_lanes))
    across, along = (slice_lanes, sharing_depth)[:: 1 if product.transposed else -1]
    tiles, traffic = work.tiles_and_traffic(
        product, target, _tile_rows(tiling, target), slices * slice_lanes
    )
    return work.TileWork(
        tiles=tiles,
        dependent_reads=rounds * (1 + product.depthwise_taps // 9),
        code=unrolled * step + finish * ceil_div(results, depth_lanes),
        arithmetic=steps * step + finish * results,
        input_reads=reads,
        input_lines=reads * ceil_div(4, slice_lanes) * apart / ceil_div(slice_lanes, 4),
        weight_reads=steps * (block_reads * slices + product.depthwise_taps),
        output_lines=results * max(4, target.sub_group_size / slice_lanes) / depth_lanes,
        local_accesses=2 * results * (depth_lanes > 1),
        serial_sums=depth_lanes - 1,
        traffic=traffic,
        weight_lines=0 if product.packed else 4 * steps * slices * across * ceil_div(along, 8),
    )


def _call(operands: Operands, target: Target, tiling: DirectTiling) -> KernelCall:
    product, (_, slices, slice_lanes, depth_lanes, unrolled) = operands.product, tiling
    tile_rows, slice_tiles = _tile_rows(tiling, target), product.slice_tiles(slices * slice_lanes)
    steps = ceil_div(product.depth, depth_lanes * unrolled) * unrolled

    def arrange(matrix: NDArray[Any]) -> NDArray[Any]:
        split = matrix.reshape(slice_tiles, slices, slice_lanes, 4, steps, depth_lanes, 4)
        whole_blocks = product.weights.is_integer
        return split.transpose((0, 4, 1, 5, 2, 6, 3) if whole_blocks else (0, 4, 6, 1, 5, 2, 3))

    call = KernelCall(
        file="matmul/direct.cl",
        tiles=product.row_tiles(tile_rows) * slice_tiles,
        ints={"slice_tiles": slice_tiles, "steps": steps},
        defines=tiling_defines(tiling) | {"SPLIT_DEPTH": depth_lanes > 1},
        scratch_bytes=_scratch_bytes(tiling, target),
        instructions=_tile_work(product, target, tiling).code,
    )
    rows = ceil_div(product.rows, tile_rows) * tile_rows
    padding = Padding(rows, steps * depth_lanes, slice_tiles * slices * slice_lanes)
    return operands.attach_narrow(call, padding, arrange)
