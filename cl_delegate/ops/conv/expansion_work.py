"""The sizes of kernels/conv/expanded.cl, and the counts of its work for the cost model."""

import dataclasses
from typing import NamedTuple

from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import Target, ceil_div
from cl_delegate.ops.image.window import WindowAxis
from cl_delegate.ops.matmul import mma, work
from cl_delegate.ops.matmul.product import Product


class ExpansionTiling(NamedTuple):
    height: int
    width: int
    slices: int
    run: int
    rows: int  # Patch rows per work item, or on a matrix unit 16-row blocks per sub-group.
    steps: int


@dataclasses.dataclass(frozen=True)
class Expansion:
    """The pointwise product, and the depthwise window."""

    product: Product
    batch: int
    vertical: WindowAxis
    horizontal: WindowAxis
    matrix_units: bool

    @property
    def taps(self) -> int:
        return self.vertical.kernel * self.horizontal.kernel

    @property
    def steps(self) -> int:
        return ceil_div(self.product.depth, 4 if self.matrix_units else 1)

    def grid(self, tiling: ExpansionTiling) -> tuple[int, int, int]:
        """Count the tiles of one image: down, across and along the channels."""
        return (
            ceil_div(self.vertical.steps, tiling.height),
            ceil_div(self.horizontal.steps, tiling.width),
            ceil_div(self.product.slices, tiling.slices),
        )

    def tiles(self, tiling: ExpansionTiling) -> int:
        down, across, along = self.grid(tiling)
        return self.batch * down * across * along

    def patch(self, tiling: ExpansionTiling) -> tuple[int, int]:
        return _input_extent(self.vertical, tiling.height), _input_extent(
            self.horizontal, tiling.width
        )

    def scratch_bytes(self, tiling: ExpansionTiling, target: Target) -> int:
        height, width = self.patch(tiling)
        own = 16 * tiling.slices * (height * width + self.taps + 1)
        return own + (mma.unit_scratch_bytes(target) if self.matrix_units else 0)


def _input_extent(axis: WindowAxis, steps: int) -> int:
    return (steps - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1


class _Terms(NamedTuple):
    """The work of the busiest compute unit. A `serial_` term is that of one work item."""

    launch: float
    waves: float
    dependent_reads: float
    code: float
    serial_product: float
    serial_window: float
    product: float
    window: float
    reads: float
    local_accesses: float
    unit_traffic: float
    mean_traffic: float


def work_of(problem: Expansion, tiling: ExpansionTiling, target: Target) -> Work:
    """Count the work of both phases, each as jobs that are divided among the sub-groups."""
    product, (height, width) = problem.product, problem.patch(tiling)
    rounds, finish = ceil_div(problem.steps, tiling.steps), work.finish_instructions(product)
    steps, rows, lanes = rounds * tiling.steps, tiling.rows, target.sub_group_size
    if problem.matrix_units:
        kernel = f"expanded_mma_{product.operand_type(target)}"
        blocks, patch_jobs = tiling.slices // 4, ceil_div(height * width, 16 * rows)
        step = mma.step_instructions(product, target, rows, blocks)
        results = mma.lane_results(target, rows, blocks)
        reads = sum(mma.lane_reads(product, target, rows, blocks))
    else:
        kernel = "expanded"
        patch_jobs = ceil_div(ceil_div(height * width, rows) * tiling.slices, lanes)
        step = rows * (work.multiply_instructions(product) + 2 + 4 * target.half)
        step += work.block_instructions(product)
        results, reads = rows, rows + (1 if product.weights.is_integer else 4)
    patch_work = steps * step + results * (finish + 10)

    window_jobs = ceil_div(tiling.height // tiling.run * tiling.width * tiling.slices, lanes)
    lines = min(_input_extent(problem.vertical, tiling.run), tiling.run * problem.vertical.kernel)
    local_reads = lines * problem.horizontal.kernel + problem.taps / 2
    window_work = local_reads + tiling.run * (4 * problem.taps + finish) + 20

    tiles, sub_groups = problem.tiles(tiling), ceil_div(target.group_size, lanes)
    waves = ceil_div(tiles, target.parallel_groups)
    unit_tiles = ceil_div(tiles, target.compute_units)
    patch_passes = ceil_div(patch_jobs, sub_groups)
    slices = height * width * product.depth + tiling.height * tiling.width * tiling.slices
    traffic = slices * work.slice_bytes(product, target)
    traffic += tiling.slices * product.depth * product.weights.block_bytes
    terms = _Terms(
        launch=1,
        waves=waves,
        dependent_reads=waves * patch_passes * rounds,
        code=tiling.steps * step + results * finish + window_work,
        serial_product=waves * patch_passes * patch_work,
        serial_window=waves * ceil_div(window_jobs, sub_groups) * window_work,
        product=unit_tiles * patch_jobs * patch_work,
        window=unit_tiles * window_jobs * window_work,
        reads=unit_tiles * patch_jobs * steps * reads,
        local_accesses=unit_tiles * (patch_jobs * results + window_jobs * local_reads),
        unit_traffic=unit_tiles * traffic,
        mean_traffic=tiles / target.compute_units * traffic,
    )
    return Work(kernel, terms)
