"""The schedule of kernels/matmul/staged.cl, which stages its operands in local memory."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import Candidate, KernelCall, Target, ceil_div
from cl_delegate.ops.matmul import work
from cl_delegate.ops.matmul.product import Operands, Padding, Product, tiling_defines


class StagedTiling(NamedTuple):
    rows: int
    slices: int
    slice_lanes: int


def candidates(operands: Operands, target: Target) -> Iterator[Candidate]:
    for cycles, tiling, counted in _tilings(operands.product, target):
        yield Candidate(functools.partial(_call, operands, target, tiling), cycles, tiling, counted)


@functools.lru_cache(maxsize=1024)
def _tilings(product: Product, target: Target) -> list[tuple[float, StagedTiling, Work | None]]:
    found: list[tuple[float, StagedTiling, Work | None]] = []
    for (rows, slices), slice_lanes in itertools.product(
        ((1, 1), (2, 1), (4, 1), (8, 1), (4, 2), (8, 2)), (1, 4, 8, 16)
    ):
        tiling = StagedTiling(rows, slices, slice_lanes)
        fits = slice_lanes <= target.group_size and rows <= 2 * slice_lanes
        if product.long_sums or not fits or _scratch_bytes(tiling, target) > target.local_memory:
            continue
        if rows > 1 and not target.has_registers(_registers(product, tiling, target)):
            continue
        if target.is_gpu:
            tile = _tile_work(product, target, tiling)
            counted = work.product_work("staged", product, tile, target)
            found.append((target.cycles(counted), tiling, counted))
        else:
            found.append((work.rank_on_cpu(*tiling), tiling, None))
    return found


def _fetches_ahead(target: Target) -> bool:
    """With few registers, a larger tile is worth more. Other groups then hide the reads."""
    return target.has_registers(64)


def _registers(product: Product, tiling: StagedTiling, target: Target) -> int:
    """Count those for the sums, a block of weights, the inputs, and the next step's operands."""
    rows, slices, slice_lanes = tiling
    inputs, words = ceil_div(4 * rows, slice_lanes), work.factor_words(product)
    weights = ceil_div(16 * slices * slice_lanes, target.group_size)
    held = rows * slices * work.sum_registers(product) + words * (4 * slices + rows)
    held += words * (inputs + weights) * _fetches_ahead(target)
    transposing = 12 * (product.row_major or product.transposed) * _fetches_ahead(target)
    return held + inputs * (1 + work.loader_registers(product)) + transposing


def _tile_rows(tiling: StagedTiling, target: Target) -> int:
    return tiling.rows * target.group_size // tiling.slice_lanes


def _scratch_bytes(tiling: StagedTiling, target: Target) -> int:
    return 16 * (4 * (_tile_rows(tiling, target) + 2) + 16 * tiling.slices * tiling.slice_lanes)


def _tile_work(product: Product, target: Target, tiling: StagedTiling) -> work.TileWork:
    rows, slices, slice_lanes = tiling
    steps, results = ceil_div(product.depth, 4), rows * slices
    reads, finish = ceil_div(4 * rows, slice_lanes), work.finish_instructions(product)
    step = 4 * work.multiply_instructions(product) * results + 20
    step += reads * work.read_instructions(product, target)
    weight_reads = steps * ceil_div(16 * slices * slice_lanes, target.group_size)
    weight_reads *= 4 if product.transposed else 1
    tiles, traffic = work.tiles_and_traffic(
        product, target, _tile_rows(tiling, target), slices * slice_lanes
    )
    return work.TileWork(
        tiles=tiles,
        dependent_reads=steps,
        code=step + finish * results,
        arithmetic=steps * step + finish * results,
        input_reads=steps * reads,
        input_lines=8 * steps * reads,
        weight_reads=weight_reads,
        output_lines=results * max(4, target.sub_group_size / slice_lanes),
        local_accesses=steps * (4 * rows + 16 * slices + reads + 1),
        serial_sums=0,
        traffic=traffic,
        weight_lines=weight_reads * slices * slice_lanes * product.transposed,
    )


def _call(operands: Operands, target: Target, tiling: StagedTiling) -> KernelCall:
    product, tile_rows = operands.product, _tile_rows(tiling, target)
    tile_slices = tiling.slices * tiling.slice_lanes
    slice_tiles, steps = product.slice_tiles(tile_slices), ceil_div(product.depth, 4)

    def arrange(matrix: NDArray[Any]) -> NDArray[Any]:
        return matrix.reshape(slice_tiles, 4 * tile_slices, -1).swapaxes(1, 2)

    call = KernelCall(
        file="matmul/staged.cl",
        tiles=product.row_tiles(tile_rows) * slice_tiles,
        ints={"slice_tiles": slice_tiles, "steps": steps},
        defines=tiling_defines(tiling)
        | {"LIMITS_UNROLLING": target.limits_unrolling, "FETCHES_AHEAD": _fetches_ahead(target)},
        scratch_bytes=_scratch_bytes(tiling, target),
        instructions=_tile_work(product, target, tiling).code,
    )
    rows = ceil_div(product.rows, tile_rows) * tile_rows
    padding = Padding(rows, 4 * steps, slice_tiles * tile_slices)
    return operands.attach_narrow(call, padding, arrange)
