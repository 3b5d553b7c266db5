"""The schedule of kernels/matmul/tiled.cl, for large float products without a matrix unit."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import Candidate, KernelCall, Target, ceil_div
from cl_delegate.ops.matmul import chunks, work
from cl_delegate.ops.matmul.arithmetic import Arithmetic
from cl_delegate.ops.matmul.product import Operands, Padding, Product, tiling_defines

_TEAM_CHUNKS = 4  # Of the depth, in each step.


class TiledTiling(NamedTuple):
    rows: int
    slices: int
    row_lanes: int
    slice_lanes: int
    depth_split: int


_RESULTS = (2, 1), (4, 1), (8, 1), *((rows, 2) for rows in range(3, 9)), (3, 3), (4, 3), (6, 3)
_TEAMS = (
    (16, 8, 1),
    (8, 16, 1),
    (16, 16, 1),
    (16, 8, 2),
    (8, 16, 2),
    (8, 8, 2),
    (8, 8, 4),
    (32, 4, 1),
)
_TILINGS = [TiledTiling(*results, *teams) for results, teams in itertools.product(_RESULTS, _TEAMS)]
# For a device that has registers for none of those, so that the variant can still be forced.
_LEAST_TILING = TiledTiling(1, 1, 8, 2, 1)
# A CPU only tests this kernel.
_CPU_TILINGS = TiledTiling(3, 2, 8, 4, 1), TiledTiling(2, 3, 8, 2, 2), TiledTiling(1, 1, 8, 2, 4)


@dataclasses.dataclass(frozen=True)
class _Tile:
    product: Product
    tiling: TiledTiling

    @property
    def in_half(self) -> bool:
        return self.product.arithmetic is Arithmetic.HALVES

    @property
    def rows(self) -> int:
        return self.tiling.rows * self.tiling.row_lanes

    @property
    def slices(self) -> int:
        return self.tiling.slices * self.tiling.slice_lanes

    @property
    def step_chunks(self) -> int:
        return _TEAM_CHUNKS * self.tiling.depth_split

    @property
    def step_slices(self) -> int:
        return self.step_chunks * (1 + self.in_half)

    @property
    def steps(self) -> int:
        return ceil_div(self.product.depth, self.step_slices)

    @property
    def count(self) -> int:
        return self.product.row_tiles(self.rows) * self.product.slice_tiles(self.slices)

    @property
    def loads(self) -> tuple[int, int]:
        """The chunks of the input and of the weights that a work item fetches in a step."""
        team = self.tiling.row_lanes * self.tiling.slice_lanes
        return ceil_div(_TEAM_CHUNKS * self.rows, team), ceil_div(16 * self.slices, team)

    @functools.cached_property
    def group(self) -> chunks.Group:
        rows, slices, row_lanes, slice_lanes, depth_split = self.tiling
        inputs, weights = self.loads
        registers = 4 * (rows * slices * (1 + self.in_half) + rows + 4 + inputs + weights)
        registers += inputs * (1 + work.loader_registers(self.product) // 2)
        buffers = 2 * self.step_chunks * (self.rows + 2 + 4 * self.slices)
        scratch = max(buffers, depth_split // 2 * self.rows * self.slices) * chunks.CHUNK_BYTES
        return chunks.Group(row_lanes * slice_lanes * depth_split, registers, scratch, depth_split)

    def work(self, target: Target) -> Work:
        rows, slices, _, slice_lanes, depth_split = self.tiling
        (inputs, weights), results = self.loads, rows * slices
        step = chunks.multiply_instructions(results, _TEAM_CHUNKS, self.in_half) + 20
        step += inputs * work.read_instructions(self.product, target)
        step += weights * (2 + 4 * (self.product.weights.is_exact_in_half and not self.in_half))
        item = chunks.ItemWork(
            steps=self.steps,
            arithmetic=step,
            local_accesses=_TEAM_CHUNKS * (rows + 4 * slices) + 2 * (inputs + weights),
            reads=inputs + weights,
            finish=results * (work.finish_instructions(self.product) + 3 * (depth_split - 1)),
            output_lines=results * max(4, target.sub_group_size / slice_lanes) / depth_split,
        )
        kernel = "tiled_half" if self.in_half else "tiled_float"
        uncached = work.uncached_bytes(self.product, target)
        return chunks.total_work(kernel, self.count, self.group, item, target, uncached)


def candidates(operands: Operands, target: Target) -> Iterator[Candidate]:
    product = operands.product
    if product.packed and not product.input_bits:
        for cycles, tile, counted in _tiles(product, target):
            build = functools.partial(_call, operands, tile, target)
            yield Candidate(build, cycles, tile.tiling, counted)


@functools.lru_cache(maxsize=1024)
def _tiles(product: Product, target: Target) -> list[tuple[float, _Tile, Work | None]]:
    tiles = (_Tile(product, tiling) for tiling in (_TILINGS if target.is_gpu else _CPU_TILINGS))
    fitting = [tile for tile in tiles if tile.group.fits(target)]
    if not fitting and (least := _Tile(product, _LEAST_TILING)).group.can_launch(target):
        fitting = [least]
    if not target.is_gpu:
        return [(work.rank_on_cpu(*tile.tiling), tile, None) for tile in fitting]
    counted = ((tile, tile.work(target)) for tile in fitting)
    return [(target.cycles(own), tile, own) for tile, own in counted]


def _call(operands: Operands, tile: _Tile, target: Target) -> KernelCall:
    product = operands.product
    slice_tiles = product.slice_tiles(tile.slices)

    def arrange(matrix: NDArray[Any]) -> NDArray[Any]:
        words = matrix.reshape(slice_tiles, 4 * tile.slices, -1, 1 + tile.in_half)
        return words.swapaxes(1, 2)

    call = KernelCall(
        file="matmul/tiled.cl",
        tiles=tile.count,
        ints={"slice_tiles": slice_tiles, "steps": tile.steps},
        defines=tiling_defines(tile.tiling),
        instructions=int(tile.work(target).terms.code),
    )
    # No pair of slices may span two taps.
    call.defines["PAIRED_READS"] = tile.in_half and product.depth // product.taps % 2 == 0
    chunks.attach_chunks(call, tile.group, tile.in_half, target)
    rows = ceil_div(product.rows, tile.rows) * tile.rows
    padding = Padding(rows, tile.steps * tile.step_slices, slice_tiles * tile.slices)
    return operands.attach(call, padding, arrange)
