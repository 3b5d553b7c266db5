"""The convolution variants that do not use the matrix-product core: `naive` and `depthwise`."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cl_delegate.graph import Node
from cl_delegate.ops.conv.problem import bias_of, depthwise_weights, is_plain_depthwise, window_of
from cl_delegate.ops.definition import Candidate, KernelCall, Target, ceil_div, tiles_of_slices
from cl_delegate.ops.image.window import window_ints
from cl_delegate.ops.matmul.banded import GROUPS_PER_THREAD
from cl_delegate.ops.matmul.product import tiling_defines
from cl_delegate.ops.matmul.weights import prefer_stored_half, with_zero_points
from cl_delegate.ops.matmul.work import REQUANTIZATION, TileWork, total_work

_MAX_SHARED_STRIDE = 2
# A split filter needs a line's work items for each column, and a shorter one is too little work.
_MIN_SPLIT_LINES = 5


class _DepthwiseTiling(NamedTuple):
    columns: int


class _SplitTiling(NamedTuple):
    """`line_split` work items share a result, each with one line of the filter."""

    columns: int
    line_split: int


class _SegmentTiling(NamedTuple):
    """A CPU's work item sums `columns` pixels at a time, in vectors of `slices` slices."""

    columns: int
    slices: int


def naive(node: Node, target: Target) -> Iterator[Candidate]:
    yield Candidate(functools.partial(_naive_call, node, target), math.inf)


def _naive_call(node: Node, target: Target) -> KernelCall:
    source, weights, bias = node.input(0), node.input(1), node.optional(2)
    vertical, horizontal = window_of(node)
    is_depthwise = node.op == "DEPTHWISE_CONV_2D"
    group_inputs = 1 if is_depthwise else weights.channels
    ints = window_ints(vertical, horizontal) | {
        "in_height": vertical.size,
        "in_width": horizontal.size,
        "out_height": vertical.steps,
        "out_width": horizontal.steps,
        "group_inputs": group_inputs,
        "group_outputs": node.output.channels // (source.channels // group_inputs),
        "weights_per_output": 1 if is_depthwise else weights.size // weights.shape[0],
        "weights_per_tap": weights.channels,
    }
    call = KernelCall(
        file="conv/naive.cl",
        tiles=tiles_of_slices(node.output, target),
        reads={"src": source, "weights": prefer_stored_half(weights)}
        | ({"bias": bias} if bias else {}),
        writes={"dst": node.output},
        ints=ints,
        defines={"HAS_BIAS": bias is not None},
    )
    return with_zero_points(call, node.options, source, weights)


def depthwise(node: Node, target: Target) -> Iterator[Candidate]:
    if not is_plain_depthwise(node):
        return
    vertical, horizontal = window_of(node)
    shares_inputs = horizontal.dilation == 1 and horizontal.stride <= _MAX_SHARED_STRIDE
    if not (target.is_gpu or target.chained):
        vectors = _SegmentTiling(3 if shares_inputs else 1, math.gcd(node.output.slices, 4))
        yield Candidate(functools.partial(_segment_call, node, target, vectors), 0, vectors)
    for columns in (1, 2, 4) if shares_inputs else (1,):
        if columns > 1 and not target.has_registers(_registers(node, columns, 1)):
            continue
        tilings: list[_DepthwiseTiling | _SplitTiling] = [_DepthwiseTiling(columns)]
        fits = 16 * columns * target.group_size <= target.local_memory
        if fits and _MIN_SPLIT_LINES <= vertical.kernel <= target.group_size:
            tilings.append(_SplitTiling(columns, vertical.kernel))
        for tiling in tilings:
            shares = getattr(tiling, "line_split", 1)
            work = _depthwise_work(node, target, columns, shares)
            build = functools.partial(_depthwise_call, node, target, columns, shares, work)
            if target.is_gpu:
                yield target.candidate(build, total_work("depthwise", work, target), tiling)
            else:
                yield Candidate(build, shares / columns, tiling)


def _span(node: Node, columns: int) -> int:
    """Count the pixels of a line that so many neighbouring windows read."""
    horizontal = window_of(node)[1]
    return (columns - 1) * horizontal.stride + horizontal.kernel


def _registers(node: Node, columns: int, lines: int) -> int:
    """Count those for the sums, and for so many lines of inputs and weights."""
    return 4 * columns + lines * (5 * _span(node, columns) + 4 * window_of(node)[1].kernel)


def _depthwise_work(node: Node, target: Target, columns: int, shares: int) -> TileWork:
    """Count the work of a tile in which `shares` work items divide the lines of each filter."""
    vertical, horizontal = window_of(node)
    lines, integers = vertical.kernel // shares, node.output.dtype.kind != "f"
    runs = node.output.shape[0] * vertical.steps * ceil_div(horizontal.steps, columns)
    reads = lines * _span(node, columns)
    taps, tile_items = lines * horizontal.kernel, target.group_size // shares
    instructions = reads * (12 + 4 * target.half) + taps * (1 + 4 * columns) + 20 * columns
    instructions += integers * columns * (4 * taps + REQUANTIZATION) + 5 * (shares - 1)
    size = 4 if integers else 8 if target.half else 16
    return TileWork(
        tiles=ceil_div(runs * node.output.slices, tile_items),
        dependent_reads=ceil_div(reads + taps, 18),
        code=instructions,
        arithmetic=instructions,
        input_reads=reads,
        input_lines=reads * size // 4,
        weight_reads=taps,
        output_lines=columns * 4 / shares,
        local_accesses=2 * columns * (shares > 1),
        serial_sums=shares - 1,
        traffic=tile_items * size * (columns + shares * reads / (shares * taps) ** 0.5),
    )


def _depthwise_call(
    node: Node, target: Target, columns: int, shares: int, work: TileWork
) -> KernelCall:
    vertical, horizontal = window_of(node)
    call = KernelCall(
        file="conv/depthwise.cl",
        tiles=work.tiles,
        instructions=work.code,
        scratch_bytes=16 * columns * target.group_size * (shares > 1),
        reads={"src": node.input(0)},
        writes={"dst": node.output},
        packed={"weights": depthwise_weights(node), "bias": bias_of(node, node.output.slices)},
        ints=window_ints(vertical, horizontal)
        | {"runs_per_line": ceil_div(horizontal.steps, columns)},
        defines={
            "COLUMNS": columns,
            "SPLIT_LINES": shares > 1,
            "TILE_ITEMS": target.group_size // shares,
            "KERNEL_HEIGHT": vertical.kernel,
            "KERNEL_WIDTH": horizontal.kernel,
            "STRIDE_X": horizontal.stride,
            "LIMITS_UNROLLING": not target.has_registers(
                _registers(node, columns, vertical.kernel)
            ),
        },
    )
    return with_zero_points(call, node.options, node.input(0), node.input(1))


def _segment_call(node: Node, target: Target, tiling: _SegmentTiling) -> KernelCall:
    vertical, horizontal = window_of(node)
    lines, runs = node.output.shape[0] * vertical.steps, ceil_div(horizontal.steps, tiling.columns)
    segment_runs = ceil_div(runs, ceil_div(GROUPS_PER_THREAD * target.compute_units, lines))
    segments = ceil_div(runs, segment_runs)
    weights = depthwise_weights(node).reshape(node.input(1).rows, -1, 4 * tiling.slices)
    weights = weights.astype(np.float32 if weights.dtype.kind == "f" else np.int32)
    call = KernelCall(
        file="conv/depthwise_segments.cl",
        tiles=lines * segments,
        occupancy=(1, 1),
        reads={"src": node.input(0)},
        writes={"dst": node.output},
        packed={"weights": weights.swapaxes(0, 1), "bias": bias_of(node, node.output.slices)},
        ints=window_ints(vertical, horizontal)
        | {"segments": segments, "segment_width": segment_runs * tiling.columns},
        defines=tiling_defines(tiling)
        | {
            "KERNEL_HEIGHT": vertical.kernel,
            "KERNEL_WIDTH": horizontal.kernel,
            "STRIDE_X": horizontal.stride,
        },
    )
    return with_zero_points(call, node.options, node.input(0), node.input(1))
