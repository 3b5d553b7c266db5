"""The schedule of kernels/matmul/direct.cl, which multiplies from registers."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import Candidate, KernelCall, Target, ceil_div
from cl_delegate.ops.matmul import work
from cl_delegate.ops.matmul.arithmetic import Arithmetic
from cl_delegate.ops.matmul.product import Operands, Padding, Product, tiling_defines
from cl_delegate.ops.shuffling import attach_shuffles, shuffle_width


class DirectTiling(NamedTuple):
    rows: int
    slices: int
    slice_lanes: int
    depth_lanes: int
    steps: int


class ShuffledTiling(NamedTuple):
    """A team of `sharing` work items, which are the slice lanes, reads each input only once."""

    rows: int
    slices: int
    slice_lanes: int
    depth_lanes: int
    steps: int
    sharing: int


_Tiling = DirectTiling | ShuffledTiling


def candidates(operands: Operands, target: Target) -> Iterator[Candidate]:
    for cycles, tiling, counted in _tilings(operands.product, target):
        yield Candidate(functools.partial(_call, operands, target, tiling), cycles, tiling, counted)


@functools.lru_cache(maxsize=1024)
def _tilings(product: Product, target: Target) -> list[tuple[float, _Tiling, Work | None]]:
    found: list[tuple[float, _Tiling, Work | None]] = []
    for tiling in _shapes(product, target):
        if _scratch_bytes(tiling, target) > target.local_memory:
            continue
        if target.is_gpu:
            tile = _tile_work(product, target, tiling)
            counted = work.product_work("direct", product, tile, target)
            found.append((target.cycles(counted), tiling, counted))
        else:
            found.append((work.rank_on_cpu(*tiling), tiling, None))
    return found


def _shapes(product: Product, target: Target) -> Iterator[_Tiling]:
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
        sizes, own = (rows, slices, slice_lanes, depth_lanes), ceil_div(product.depth, depth_lanes)
        reads = rows * max(1, product.depthwise_taps) + 4 * slices
        room = _room(product, target, rows, slices, is_shuffled=False)
        if room or rows * slices == 1:
            yield DirectTiling(*sizes, work.unrolled_steps(own, min(room, 24 // reads), target))
        room = min(own, 4 // slices, _room(product, target, rows, slices, is_shuffled=True))
        if room and 4 <= slice_lanes <= min(_sharing_width(product, target), 2 * own):
            yield ShuffledTiling(*sizes, 1 << room.bit_length() - 1, slice_lanes)


def _sharing_width(product: Product, target: Target) -> int:
    """NVIDIA's compiler calls a shuffle of computed halves an "unsupported operation"."""
    fails = target.capabilities.inline_ptx and product.arithmetic is Arithmetic.HALVES
    return 1 if fails else shuffle_width(target)


def _room(product: Product, target: Target, rows: int, slices: int, is_shuffled: bool) -> int:
    """Count the steps, up to four, whose operands fit a work item's registers beside its sums."""
    words, loader = work.factor_words(product), work.loader_registers(product)
    held = rows * (slices * work.sum_registers(product) + words * is_shuffled)
    step = words * (4 * slices + rows) + 8 * slices * (product.row_major or not product.packed)
    loads = (rows * loader * (1 if is_shuffled else steps) for steps in range(1, 5))
    return sum(target.has_registers(held + n * step + load) for n, load in enumerate(loads, 1))


def _tile_rows(tiling: _Tiling, target: Target) -> int:
    return tiling.rows * target.group_size // (tiling.slice_lanes * tiling.depth_lanes)


def _scratch_bytes(tiling: _Tiling, target: Target) -> int:
    if tiling.depth_lanes == 1:
        return 0
    shares = target.group_size * tiling.rows * tiling.slices
    return 16 * (shares + tiling.depth_lanes * tiling.slice_lanes)


def _tile_work(product: Product, target: Target, tiling: _Tiling) -> work.TileWork:
    rows, slices, slice_lanes, depth_lanes, unrolled = tiling[:5]
    rounds, results = ceil_div(product.depth, depth_lanes * unrolled), rows * slices
    steps, finish = rounds * unrolled, work.finish_instructions(product)
    step = work.multiply_instructions(product) * results
    read, turns = work.read_instructions(product, target), steps
    if isinstance(tiling, ShuffledTiling):  # A shuffle counts as two instructions.
        turns = ceil_div(steps, tiling.sharing)
        read = ceil_div(read * turns, steps) + 2 * work.factor_words(product)
    step += rows * read
    step += slices * work.block_instructions(product)
    reads = turns * rows * (product.depthwise_taps or 1)
    apart = min(8, product.depth) / min(8, product.depth, depth_lanes)
    lines = steps * rows * (product.depthwise_taps or 1) * apart
    block_reads = 1 if product.weights.is_integer else 4
    sharing_depth = min(depth_lanes, ceil_div(target.sub_group_size, slice_lanes))
    across, along = (slice_lanes, sharing_depth)[:: 1 if product.transposed else -1]
    tiles, traffic = work.tiles_and_traffic(
        product, target, _tile_rows(tiling, target), slices * slice_lanes
    )
    return work.TileWork(
        tiles=tiles,
        dependent_reads=rounds + min(rounds, turns) * (product.depthwise_taps // 9),
        code=unrolled * step + finish * ceil_div(results, depth_lanes),
        arithmetic=steps * step + finish * results,
        input_reads=reads,
        input_lines=lines * ceil_div(4, slice_lanes) / ceil_div(slice_lanes, 4),
        weight_reads=steps * (block_reads * slices + product.depthwise_taps),
        output_lines=results * max(4, target.sub_group_size / slice_lanes) / depth_lanes,
        local_accesses=2 * results * (depth_lanes > 1),
        serial_sums=depth_lanes - 1,
        traffic=traffic,
        weight_lines=0 if product.packed else 4 * steps * slices * across * ceil_div(along, 8),
    )


def _call(operands: Operands, target: Target, tiling: _Tiling) -> KernelCall:
    product, (_, slices, slice_lanes, depth_lanes, unrolled) = operands.product, tiling[:5]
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
    operands.attach_narrow(call, padding, arrange)
    if isinstance(tiling, DirectTiling):
        return attach_shuffles(call, target, None)
    call.ints["ragged"] |= steps % tiling.sharing > 0  # A team then reads past the last step.
    return attach_shuffles(call, target, target.capabilities.shuffles)
