"""The convolution variants that do not use the matrix-product core: `naive` and `depthwise`."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from cl_delegate.graph import Node
from cl_delegate.ops.conv.problem import bias_of, depthwise_weights, is_plain_depthwise, window_of
from cl_delegate.ops.definition import Candidate, KernelCall, Target, ceil_div, tiles_of_slices
from cl_delegate.ops.image.window import window_ints
from cl_delegate.ops.matmul.weights import prefer_stored_half, with_zero_points
from cl_delegate.ops.matmul.work import REQUANTIZATION, TileWork, total_work

_MAX_SHARED_STRIDE = 2


class _DepthwiseTiling(NamedTuple):
    columns: int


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
    for columns in (1, 2, 4) if shares_inputs else (1,):
        lines = node.output.shape[0] * vertical.steps
        items = lines * ceil_div(horizontal.steps, columns) * node.output.slices
        tiles = ceil_div(items, target.group_size)
        reads = vertical.kernel * ((columns - 1) * horizontal.stride + horizontal.kernel)
        taps, integers = vertical.kernel * horizontal.kernel, node.output.dtype.kind != "f"
        work = _depthwise_work(target, tiles, columns, taps, reads, integers)
        build, tiling = (
            functools.partial(_depthwise_call, node, columns, work),
            _DepthwiseTiling(columns),
        )
        if target.is_gpu:
            yield target.candidate(build, total_work("depthwise", work, target), tiling)
        else:
            yield Candidate(build, 1 / columns, tiling)


def _depthwise_work(
    target: Target, tiles: int, columns: int, taps: int, reads: int, integers: bool
) -> TileWork:
    instructions = reads * (12 + 4 * target.half) + taps * (1 + 4 * columns) + 20 * columns
    instructions += integers * columns * (4 * taps + REQUANTIZATION)
    size = 4 if integers else 8 if target.half else 16
    return TileWork(
        tiles=tiles,
        dependent_reads=ceil_div(reads + taps, 18),
        code=instructions,
        arithmetic=instructions,
        input_reads=reads,
        input_lines=reads * size // 4,
        weight_reads=taps,
        output_lines=columns * 4,
        local_accesses=0,
        serial_sums=0,
        traffic=target.group_size * size * (columns + reads / taps**0.5),
    )


def _depthwise_call(node: Node, columns: int, work: TileWork) -> KernelCall:
    vertical, horizontal = window_of(node)
    call = KernelCall(
        file="conv/depthwise.cl",
        tiles=work.tiles,
        instructions=work.code,
        reads={"src": node.input(0)},
        writes={"dst": node.output},
        packed={"weights": depthwise_weights(node), "bias": bias_of(node, node.output.slices)},
        ints=window_ints(vertical, horizontal)
        | {"runs_per_line": ceil_div(horizontal.steps, columns)},
        defines={
            "COLUMNS": columns,
            "KERNEL_HEIGHT": vertical.kernel,
            "KERNEL_WIDTH": horizontal.kernel,
            "STRIDE_X": horizontal.stride,
        },
    )
    return with_zero_points(call, node.options, node.input(0), node.input(1))
