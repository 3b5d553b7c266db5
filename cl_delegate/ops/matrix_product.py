"""BATCH_MATMUL."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.conv_problem import ProductOptions, in_half_if_given_so, with_zero_points
from cl_delegate.ops.convolution import FullyConnectedOptions
from cl_delegate.ops.definition import (
    Candidate,
    KernelCall,
    Operator,
    Target,
    Variant,
    ceil_div,
    require,
    row_major_steps,
    streaming_cycles,
)
from cl_delegate.ops.element_types import FLOATS
from cl_delegate.ops.elementwise import broadcast

_BATCH_AXES = 4


@dataclasses.dataclass(frozen=True)
class BatchMatMulOptions(ProductOptions):
    adj_x: bool = False
    adj_y: bool = False
    asymmetric_quantize_inputs: bool = False  # Inputs stay in float, so they are never quantized.


def _sizes(node: Node) -> tuple[int, int, int]:
    """The rows, the depth and the columns."""
    left, right = node.input(0).shape, node.input(1).shape
    require(min(len(left), len(right)) >= 2, f"{left} and {right} are not both matrices")
    rows, depth = left[:-3:-1] if node.options.adj_x else left[-2:]
    same_depth, columns = right[:-3:-1] if node.options.adj_y else right[-2:]
    require(depth == same_depth, f"the matrices of {left} and {right} cannot be multiplied")
    return rows, depth, columns


def _infer(node: Node) -> list[Shape]:
    rows, _, columns = _sizes(node)
    return [(*broadcast(node.input(0).shape[:-2], node.input(1).shape[:-2]), rows, columns)]


def _as_fully_connected(node: Node) -> list[Node] | None:
    right = node.input(1).data
    if right is None or right.ndim != 2 or not right.size or node.options.adj_x:
        return None
    weights = Value.constant(right if node.options.adj_y else np.ascontiguousarray(right.T))
    weights.packed_bits = node.input(1).packed_bits
    options = FullyConnectedOptions(
        keep_num_dims=True,
        input_zero_point=node.options.input_zero_point,
        weights_zero_point=node.options.weights_zero_point,
    )
    return [node.derive("FULLY_CONNECTED", [node.input(0), weights], node.output, options)]


def _candidates(node: Node, target: Target) -> Iterator[Candidate]:
    """Rows of one work item share their reads of the right matrix, but leave fewer items."""
    rows, depth, _ = _sizes(node)
    for run in (1, 2, 4, 8):
        items = node.output.rows // rows * ceil_div(rows, run) * node.output.slices
        tiles, steps = ceil_div(items, target.group_size), ceil_div(depth, 4)
        # Transposed, each work item of a warp reads cache lines of its own.
        step = 18 * run + (4 * min(32, node.output.slices) if node.options.adj_y else 16)
        warps = ceil_div(tiles, target.compute_units) * target.group_size / 32
        cycles = streaming_cycles(tiles, target, 150 * steps) + warps * steps * step / 2
        build = functools.partial(_multiply, node, run, tiles)
        yield Candidate(build, cycles if target.is_gpu else items * (run + 2), (run,))


def _multiply(node: Node, run: int, tiles: int) -> KernelCall:
    def batch_axes(value: Value) -> Shape:
        return ((1,) * _BATCH_AXES + value.shape[:-2])[-_BATCH_AXES:]

    rows, depth, _ = _sizes(node)
    ints = {"rows": rows, "depth": depth}
    ints |= {f"size{i}": size for i, size in enumerate(reversed(batch_axes(node.output)))}
    for name, value in zip(("left", "right"), node.operands, strict=True):
        axes = zip(batch_axes(value), row_major_steps(batch_axes(value)), strict=True)
        steps = [step * (size > 1) for size, step in axes]
        ints |= {f"{name}_step{i}": step for i, step in enumerate(reversed(steps))}
    call = KernelCall(
        file="batch_matmul.cl",
        tiles=tiles,
        reads={"src": node.input(0), "weights": in_half_if_given_so(node.input(1))},
        writes={"dst": node.output},
        ints=ints,
        defines={
            "RIGHT_TRANSPOSED": node.options.adj_y,
            "LEFT_TRANSPOSED": node.options.adj_x,
            "ROWS": run,
        },
    )
    return with_zero_points(call, node.options, node.input(0), node.input(1))


OPERATORS = (
    Operator(
        name="BATCH_MATMUL",
        infer=_infer,
        inputs=2,
        options=BatchMatMulOptions,
        types=FLOATS,
        weights_input=1,
        decompose=_as_fully_connected,
        variants=[Variant("batch_matmul", _candidates)],
        limits="with one constant matrix on the right, it runs as FULLY_CONNECTED",
    ),
)
