"""The schedule of kernels/matmul/pipelined.cl, which streams large products through panels."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cl_delegate.codegen.panel_units import WARP_GROUP_ROWS
from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import Candidate, KernelCall, Target, ceil_div
from cl_delegate.ops.matmul import panels
from cl_delegate.ops.matmul.panels import CHUNK_BYTES, Occupancy
from cl_delegate.ops.matmul.product import Operands, Padding, Product, tiling_defines
from cl_delegate.ops.matmul.weight_formats import FLOAT16, FLOAT32
from cl_delegate.ops.matmul.work import uncached_bytes

_COLUMNS = (16, 32, 48, 64, 96, 128, 192, 256)
_MAX_BUFFERS, _MAX_BATCH = 8, 8
_ADDRESS_REGISTERS = 32
# Rough rates of one compute unit, which only rank the limits of a step against each other.
_LOCAL_BYTES_PER_CYCLE, _CACHE_BYTES_PER_CYCLE, _COPY_CYCLES = 128, 48, 900


class _Tiling(NamedTuple):
    """A warp group computes `row_blocks` blocks of 64 rows, by `columns` output channels.

    The splits count the warp groups of a work group, and `resident` the groups of a compute unit.
    """

    row_blocks: int
    columns: int
    row_split: int
    column_split: int
    depth_split: int
    resident: int


class _Terms(NamedTuple):
    """The work of the busiest compute unit."""

    launch: float
    waves: float
    steps: float
    busiest: float  # The cycles of the products, local memory or the cache, whichever are most.
    products: float
    local_accesses: float
    unit_traffic: float
    mean_traffic: float
    memory_traffic: float  # Of tensors that are too large for the cache.
    copy_waits: float
    copies: float
    window_copies: float
    staged: float
    results: float
    batches: float


@dataclasses.dataclass(frozen=True)
class _Pipeline:
    """The sizes that follow from a tiling. Those of memory are in chunks."""

    product: Product
    target: Target
    tiling: _Tiling

    @functools.cached_property
    def occupancy(self) -> Occupancy:
        tiling = self.tiling
        return Occupancy(
            tiling.row_split * tiling.column_split * tiling.depth_split, tiling.resident
        )

    @property
    def rows(self) -> int:
        return WARP_GROUP_ROWS * self.tiling.row_blocks * self.tiling.row_split

    @property
    def columns(self) -> int:
        return self.tiling.columns * self.tiling.column_split

    @property
    def tiles(self) -> int:
        return self.product.row_tiles(self.rows) * self.product.slice_tiles(self.columns // 4)

    @functools.cached_property
    def step_chunks(self) -> int:
        """The depth of a step."""
        return self.tiling.depth_split * panels.unit_of(self.target).line_chunks

    @property
    def step_slices(self) -> int:
        return self.step_chunks * (2 if self.target.half else 1)

    @functools.cached_property
    def steps(self) -> int:
        return ceil_div(self.product.depth, self.step_slices)

    @functools.cached_property
    def splits_floats(self) -> bool:
        return panels.unit_of(self.target).is_asynchronous and not self.target.half

    @property
    def pending(self) -> int:
        """The steps whose products may still run when the next step begins."""
        return int(panels.unit_of(self.target).is_asynchronous and self.target.half)

    @property
    def buffer_chunks(self) -> int:
        return (self.rows + self.columns) * self.step_chunks

    @property
    def rest_chunks(self) -> int:
        return self.splits_floats * min(2, self.steps) * self.columns * self.step_chunks

    @functools.cached_property
    def buffers(self) -> int:
        room = self.occupancy.panel_bytes(self.target) // CHUNK_BYTES - self.rest_chunks
        return min(self.steps, _MAX_BUFFERS, room // self.buffer_chunks)

    @property
    def ahead(self) -> int:
        return self.steps if self.buffers == self.steps else self.buffers - 1 - self.pending

    @functools.cached_property
    def passes(self) -> int:
        """The fewest parts in which the sums fit local memory, or zero if they never do."""
        room = self.occupancy.panel_bytes(self.target)
        counts = (count for count in (1, 2, 4) if self.tiling.columns % (16 * count) == 0)
        return next((count for count in counts if self.staged_bytes(count) <= room), 0)

    def staged_bytes(self, passes: int) -> int:
        return panels.staged_bytes(self.rows * self.tiling.depth_split, self.columns // passes)

    @property
    def own_results(self) -> int:
        """The slices that a work item finishes in one pass."""
        return ceil_div(self.rows, self.occupancy.group_size // (self.columns // self.passes // 4))

    @property
    def batches(self) -> int:
        return ceil_div(self.own_results, _MAX_BATCH // self.passes)

    def fits(self) -> bool:
        """Return whether the registers and local memory suffice, and no part is mostly padding."""
        sums = self.tiling.row_blocks * self.tiling.columns // 2
        registers = sums + _ADDRESS_REGISTERS + self.splits_floats * (sums + 32)
        registers += 24 * (not panels.unit_of(self.target).is_asynchronous)
        return (
            registers <= self.occupancy.registers(self.target)
            and (self.target.half or self.tiling.row_blocks == 1)
            and self.columns <= self.occupancy.group_size * 2
            and self.ahead > 0
            and self.passes > 0
            and (self.tiling.depth_split == 1 or self.step_slices < 2 * self.product.depth)
            and self.rows < 2 * max(self.product.rows, WARP_GROUP_ROWS)
        )


def candidates(operands: Operands, target: Target) -> Iterator[Candidate]:
    if _can_multiply(operands.product, target):
        for pipeline, work in _pipelines(operands.product, target):
            build = functools.partial(_call, operands, pipeline)
            yield target.candidate(build, work, pipeline.tiling)


def _lies_across(product: Product) -> bool:
    return not (product.packed or product.transposed)


def _can_multiply(product: Product, target: Target) -> bool:
    """Return whether both operands consist of whole chunks of the type that the unit multiplies."""
    if product.input_bits or product.weights != (FLOAT16 if target.half else FLOAT32):
        return False
    if not target.half:
        return not _lies_across(product)
    return product.depth // product.taps % 2 == 0 and not (
        _lies_across(product) and product.slices % 2
    )


@functools.lru_cache(maxsize=1024)
def _pipelines(product: Product, target: Target) -> list[tuple[_Pipeline, Work]]:
    found, unit = [], panels.unit_of(target)
    width = 8 * unit.line_chunks if _lies_across(product) else 16
    name = f"pipelined_{unit.name}_{product.operand_type(target)}"
    for occupancy, column_split, depth_split, columns in itertools.product(
        panels.occupancies(target), (1, 2, 4), (1, 2, 4), _COLUMNS
    ):
        row_split, rest = divmod(occupancy.warp_groups, column_split * depth_split)
        is_wasteful = columns * column_split >= 2 * max(4 * product.slices, width)
        if rest or columns % width or is_wasteful:
            continue
        for row_blocks in (1, 2):
            splits = row_split, column_split, depth_split
            pipeline = _Pipeline(
                product, target, _Tiling(row_blocks, columns, *splits, occupancy.resident)
            )
            if pipeline.fits():
                found.append((pipeline, Work(name, _terms(pipeline))))
    return found


def _terms(pipeline: _Pipeline) -> _Terms:
    product, target, tiling = pipeline.product, pipeline.target, pipeline.tiling
    rows, columns, steps, tiles = pipeline.rows, pipeline.columns, pipeline.steps, pipeline.tiles
    waves, unit_tiles = (
        pipeline.occupancy.waves(tiles, target),
        ceil_div(tiles, target.compute_units),
    )
    step_bytes, size = pipeline.step_chunks * CHUNK_BYTES, 8 if target.half else 16
    is_converted = target.half and product.wide_input
    # In one step: the cycles of the products and of local memory, and the bytes that are copied.
    products = rows * columns * step_bytes / 4096 * (1 if target.half else 3)
    column_reads = rows // WARP_GROUP_ROWS * (3 if pipeline.splits_floats else 1)
    if not panels.unit_of(target).is_asynchronous:
        column_reads = 4 * tiling.row_split
    lines = rows * (1 + tiling.column_split) + columns * (
        1 + column_reads + 2 * pipeline.splits_floats
    )
    local = lines * step_bytes / _LOCAL_BYTES_PER_CYCLE
    copied = (min(rows, product.rows) * (1 + is_converted) + columns) * step_bytes
    busiest = max(products, local, copied / _CACHE_BYTES_PER_CYCLE)
    sharing = min(tiling.resident, unit_tiles)
    copy_wait = max(0, _COPY_CYCLES / pipeline.ahead - sharing * busiest)
    if is_converted or product.row_major:  # Such a copy cannot run in the background.
        copy_wait = max(copy_wait, _COPY_CYCLES / 3)
    results = rows * columns // 4
    return _Terms(
        launch=1,
        waves=waves,
        steps=waves * steps,
        busiest=unit_tiles * steps * busiest,
        products=unit_tiles * steps * products,
        local_accesses=unit_tiles * steps * local,
        unit_traffic=unit_tiles * steps * copied,
        mean_traffic=tiles / target.compute_units * (steps * copied + results * size),
        memory_traffic=uncached_bytes(product, target),
        copy_waits=waves * (steps - pipeline.ahead) * copy_wait,
        copies=unit_tiles
        * steps
        * (rows + columns * (1 if product.packed and not product.row_major else 3))
        * step_bytes,
        window_copies=unit_tiles * steps * rows * step_bytes * (product.taps > 1),
        staged=unit_tiles * results * tiling.depth_split,
        results=unit_tiles * min(rows, product.rows) * columns // 4,
        batches=waves * pipeline.passes * pipeline.batches,
    )


def _call(operands: Operands, pipeline: _Pipeline) -> KernelCall:
    product, target, tiling = operands.product, pipeline.target, pipeline.tiling
    line_chunks = panels.unit_of(target).line_chunks
    slice_tiles = product.slice_tiles(pipeline.columns // 4)
    batch = ceil_div(pipeline.own_results, pipeline.batches)
    buffer_bytes = (pipeline.buffers * pipeline.buffer_chunks + pipeline.rest_chunks) * CHUNK_BYTES
    call = KernelCall(
        file="matmul/pipelined.cl",
        tiles=pipeline.tiles,
        ints={"slice_tiles": slice_tiles, "steps": pipeline.steps},
        defines=tiling_defines(tiling)
        | {
            "BUFFERS": pipeline.buffers,
            "AHEAD": pipeline.ahead,
            "PENDING": pipeline.pending,
            "PASSES": pipeline.passes,
            "BATCH": batch,
            "PACKED_PANELS": product.packed and not product.row_major,
            "SPLIT_FLOATS": pipeline.splits_floats,
            "ACROSS": _lies_across(product),
            "ACROSS_STRIDE": 8 * line_chunks**2,
            "STORED_AS_OPERANDS": True,
        },
        scratch_bytes=max(buffer_bytes, pipeline.staged_bytes(pipeline.passes)),
        instructions=250 + 3 * tiling.row_blocks * tiling.columns + 30 * batch * pipeline.passes,
    )
    panels.attach_unit(call, target, pipeline.occupancy, tiling.columns)
    rows = ceil_div(product.rows, pipeline.rows) * pipeline.rows
    padding = Padding(
        rows, pipeline.steps * pipeline.step_slices, slice_tiles * pipeline.columns // 4
    )
    return operands.attach(
        call, padding, functools.partial(_as_panels, pipeline.columns, line_chunks)
    )


def _as_panels(columns: int, line_chunks: int, matrix: NDArray[Any]) -> NDArray[Any]:
    """Order weights as [tile][line of depth][column][chunk], with the chunks permuted."""
    chunks = matrix.view(f"V{CHUNK_BYTES}")
    column, chunk = np.arange(columns)[:, None], np.arange(line_chunks)
    in_line = column * chunks.shape[1] + (chunk ^ (column * line_chunks >> 3) % line_chunks)
    order = np.add.outer(np.arange(0, chunks.shape[1], line_chunks), in_line).ravel()
    return np.asarray(chunks.reshape(-1, order.size).take(order, axis=1)).ravel().view(matrix.dtype)
