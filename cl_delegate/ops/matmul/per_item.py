"""The schedule of kernels/matmul/per_item.cl, in which work items share nothing."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import Candidate, KernelCall, Target, ceil_div
from cl_delegate.ops.matmul import banded
from cl_delegate.ops.matmul.product import Operands, Padding, Product
from cl_delegate.ops.matmul.weight_formats import FLOAT16, FLOAT32


class PerItemTiling(NamedTuple):
    rows: int


class _Terms(NamedTuple):
    launch: float
    dependent_reads: float
    arithmetic: float
    lines: float


def narrow_candidates(operands: Operands, target: Target) -> Iterator[Candidate]:
    """Yield tilings with one slice per item. More rows reuse weights, but leave fewer items."""
    product = operands.product
    for rows in (1, 2, 4, 8):
        build = functools.partial(_call, operands, target, rows, 1)
        items = product.row_tiles(rows) * product.slice_tiles(1)
        if target.is_gpu:
            counted = _work(product, target, rows, ceil_div(items, target.group_size))
            yield Candidate(build, target.cycles(counted), PerItemTiling(rows), counted)
        else:
            yield Candidate(build, items * (rows + 2), PerItemTiling(rows))


def wide_candidates(operands: Operands, target: Target) -> Iterator[Candidate]:
    """Yield tilings that sum sixteen channels as one vector. A GPU uses them only if forced."""
    product = operands.product
    if product.weights is FLOAT16:  # A CPU converts halves more slowly than it reads floats.
        product = dataclasses.replace(product, weights=FLOAT32)
        operands = dataclasses.replace(operands, product=product)
    yield from banded.candidates(operands, target)
    for rows in (1, 8):
        rank = math.inf if target.is_gpu else product.row_tiles(rows) * (rows + 3)
        build = functools.partial(_call, operands, target, rows, 4)
        yield Candidate(build, rank, PerItemTiling(rows))


def _work(product: Product, target: Target, rows: int, tiles: int) -> Work:
    # With transposed weights, each work item of a sub-group reads cache lines of its own.
    lines = 4 * min(target.sub_group_size, product.slices) if product.transposed else 16
    sub_groups = ceil_div(tiles, target.compute_units) * target.group_size / target.sub_group_size
    steps = sub_groups * product.depth
    terms = _Terms(1, target.waves(tiles) * product.depth, steps * 18 * rows, steps * lines)
    return Work("per_item", terms)


def _call(operands: Operands, target: Target, rows: int, slices: int) -> KernelCall:
    product = operands.product
    columns = product.slice_tiles(slices)

    def arrange(matrix: NDArray[Any]) -> NDArray[Any]:
        return matrix.reshape(columns, 4 * slices, -1).swapaxes(1, 2)

    call = KernelCall(
        file="matmul/per_item.cl",
        tiles=ceil_div(product.row_tiles(rows) * columns, target.group_size),
        ints={"columns": columns},
        defines={"ROWS": rows, "WIDE": slices > 1},
    )
    padding = Padding(ceil_div(product.rows, rows) * rows, product.depth, columns * slices)
    return operands.attach(call, padding, arrange)
