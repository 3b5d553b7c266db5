"""A pointwise convolution and the depthwise one after it, as one kernel: tilings and weights."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node
from cl_delegate.ops.conv.expansion_work import Expansion, ExpansionTiling, work_of
from cl_delegate.ops.conv.operands import operands_of
from cl_delegate.ops.conv.problem import bias_of, depthwise_weights, window_of
from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import Candidate, KernelCall, Target, ceil_div
from cl_delegate.ops.matmul import mma, work
from cl_delegate.ops.matmul.product import Padding
from cl_delegate.ops.matmul.weights import padded


def portable(node: Node, target: Target) -> Iterator[Candidate]:
    return _candidates(node, target, matrix_units=False)


def on_matrix_unit(node: Node, target: Target) -> Iterator[Candidate]:
    return _candidates(node, target, matrix_units=True)


def _candidates(node: Node, target: Target, matrix_units: bool) -> Iterator[Candidate]:
    product = operands_of(node.options.pointwise, target).product
    if product.long_sums or (matrix_units and not mma.can_multiply(product, target)):
        return
    problem = Expansion(
        product, node.output.shape[0], *window_of(node.options.depthwise), matrix_units
    )
    for cycles, tiling, counted in _tilings(problem, target):
        build = functools.partial(_call, node, problem, target, tiling)
        yield Candidate(build, cycles, tiling, counted)


@functools.lru_cache(maxsize=1024)
def _tilings(problem: Expansion, target: Target) -> list[tuple[float, ExpansionTiling, Work]]:
    found, product = [], problem.product
    for height, width, slices, run, rows in itertools.product(
        _even_tile_sizes(problem.vertical.steps),
        _even_tile_sizes(problem.horizontal.steps),
        (4, 8, 12),
        (1, 2, 4),
        (1, 2) if problem.matrix_units else (2, 4),
    ):
        is_narrow = 2 * width < min(height, problem.horizontal.steps)
        if is_narrow or run > height or slices >= product.slices + 4:
            continue
        if problem.matrix_units and mma.would_spill(product, target, rows, slices // 4):
            continue
        tiling = ExpansionTiling(run * ceil_div(height, run), width, slices, run, rows, 1)
        if problem.scratch_bytes(tiling, target) <= target.local_memory:
            tiling = tiling._replace(steps=_unrolled_steps(problem, tiling, target))
            counted = work_of(problem, tiling, target)
            found.append((target.cycles(counted), tiling, counted))
    return found


def _even_tile_sizes(size: int) -> list[int]:
    return sorted({ceil_div(size, ceil_div(size, most)) for most in (4, 8, 16, 32)})


def _unrolled_steps(problem: Expansion, tiling: ExpansionTiling, target: Target) -> int:
    if problem.matrix_units:
        room = mma.room_for_steps(problem.product, target, tiling.rows, tiling.slices // 4)
    else:
        product, rows = problem.product, tiling.rows
        held, step = (
            rows * (work.sum_registers(product) + 1),
            work.factor_words(product) * (4 + rows),
        )
        room = sum(target.has_registers(held + n * step) for n in range(1, 24 // (rows + 4) + 1))
    return work.unrolled_steps(problem.steps, room, target)


def _call(node: Node, problem: Expansion, target: Target, tiling: ExpansionTiling) -> KernelCall:
    pointwise, depthwise, product = node.options.pointwise, node.options.depthwise, problem.product
    down, across, slice_tiles = problem.grid(tiling)
    steps = ceil_div(problem.steps, tiling.steps) * tiling.steps
    depth, slices = steps * (4 if problem.matrix_units else 1), slice_tiles * tiling.slices
    defines = dict(zip(("PATCH_HEIGHT", "PATCH_WIDTH"), problem.patch(tiling), strict=True))
    defines |= {"TILE_HEIGHT": tiling.height, "TILE_WIDTH": tiling.width, "RUN": tiling.run}
    defines |= {"SLICES": tiling.slices, "STEPS": tiling.steps}
    defines |= {"KERNEL_HEIGHT": problem.vertical.kernel, "KERNEL_WIDTH": problem.horizontal.kernel}
    for name, axis in (("Y", problem.vertical), ("X", problem.horizontal)):
        defines |= {f"STRIDE_{name}": axis.stride, f"DILATION_{name}": axis.dilation}
    taps = padded(depthwise_weights(depthwise).reshape(problem.taps, -1), 4 * slices)
    bias = bias_of(depthwise, slices)
    filter_and_bias = np.vstack([taps.astype(bias.dtype), bias])
    call = KernelCall(
        file="conv/expanded.cl",
        tiles=problem.tiles(tiling),
        packed={
            "filter": filter_and_bias.reshape(problem.taps + 1, slice_tiles, -1).swapaxes(0, 1),
        },
        ints={
            "tiles_down": down,
            "tiles_across": across,
            "slice_tiles": slice_tiles,
            "steps": steps,
        },
        defines=defines,
        scratch_bytes=problem.scratch_bytes(tiling, target),
        instructions=int(work_of(problem, tiling, target).terms.code),
    )

    def in_blocks(matrix: NDArray[Any]) -> NDArray[Any]:
        return matrix.reshape(slices, 4, depth, 4).transpose(2, 0, 3, 1)

    operands, padding = operands_of(pointwise, target), Padding(product.rows, depth, slices)
    if problem.matrix_units:
        call.defines |= {"ROW_BLOCKS": tiling.rows, "BLOCKS": tiling.slices // 4, "DEPTH_SPLIT": 1}
        mma.attach_with_unit(operands, call, padding, target)
    else:
        call.defines["ROWS"] = tiling.rows
        operands.attach_narrow(call, padding, in_blocks)
    call.ints |= {"pad_y": problem.vertical.pad, "pad_x": problem.horizontal.pad}
    call.ints["padding"] = depthwise.options.input_zero_point
    call.writes["dst"] = node.output
    return call
