"""The schedule of kernels/matmul/banded.cl, which fits a CPU's registers and caches."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from cl_delegate.ops.definition import Candidate, KernelCall, Target, ceil_div
from cl_delegate.ops.matmul.product import Operands, Padding, Product

# Five rows of sums take ten of AVX2's sixteen registers, which leaves room to decode weights.
_BLOCK_ROWS = 1, 5
# The input of a band: half of a small second-level cache.
_BAND_BYTES = 128 << 10
# Enough work groups for each thread that none waits long for the last one.
GROUPS_PER_THREAD = 8


class BandedTiling(NamedTuple):
    block_rows: int


def candidates(operands: Operands, target: Target) -> Iterator[Candidate]:
    """Yield tilings for a convolution's packed weights, in a launch of its own on a CPU."""
    product = operands.product
    if target.is_gpu or target.chained or not product.packed or product.row_major:
        return
    for rows in _BLOCK_ROWS:
        rank = product.row_tiles(rows) * (rows + 3) / 2  # Ahead of per_item.cl at every size.
        yield Candidate(functools.partial(_call, operands, target, rows), rank, BandedTiling(rows))


def _tile_size(product: Product, target: Target, rows: int) -> tuple[int, int]:
    """Return the blocks of `rows` rows in a band, and the columns that a tile takes of it."""
    blocks, columns = product.row_tiles(rows), product.slice_tiles(4)
    block_bytes = 16 * rows * product.depth // product.taps
    bands = ceil_div(blocks, max(1, _BAND_BYTES // block_bytes))
    wanted = GROUPS_PER_THREAD * target.compute_units
    # Threads divide the larger operand, and each reads all of the other.
    parts = min(columns, ceil_div(wanted, bands)) if 16 * columns > product.rows else 1
    return ceil_div(blocks, max(bands, ceil_div(wanted, parts))), ceil_div(columns, parts)


def _call(operands: Operands, target: Target, rows: int) -> KernelCall:
    product = operands.product
    blocks, columns = product.row_tiles(rows), product.slice_tiles(4)
    band_blocks, part_columns = _tile_size(product, target, rows)
    parts = ceil_div(columns, part_columns)

    def arrange(matrix: NDArray[Any]) -> NDArray[Any]:
        return matrix.reshape(columns, 16, -1).swapaxes(1, 2)

    call = KernelCall(
        file="matmul/banded.cl",
        tiles=ceil_div(blocks, band_blocks) * parts,
        occupancy=(1, 1),
        ints={
            "columns": columns,
            "parts": parts,
            "part_columns": part_columns,
            "band_rows": band_blocks * rows,
        },
    )
    operands.attach(call, Padding(blocks * rows, product.depth, 4 * columns), arrange)
    has_window, channels = "matmul/input_window.cl" in call.parts, call.reads["src"].channels
    call.defines |= {
        "ROWS": rows,
        "WINDOW": has_window,
        "FEW_CHANNELS": channels if has_window and channels < 4 else 0,
    }
    return call
