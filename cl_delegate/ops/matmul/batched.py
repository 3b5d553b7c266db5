"""BATCH_MATMUL, on the matrix-product core."""

import dataclasses
import math
from collections.abc import Callable, Iterable

import numpy as np

from cl_delegate.codegen.capabilities import MATRIX_UNIT, PANEL_UNIT
from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.definition import (
    Candidate,
    KernelCall,
    Operator,
    Target,
    Variant,
    ceil_div,
    require,
    row_major_steps,
)
from cl_delegate.ops.element_types import FLOATS
from cl_delegate.ops.elementwise.expressions import broadcast
from cl_delegate.ops.matmul import direct, mma, per_item, pipelined, staged
from cl_delegate.ops.matmul.product import (
    FullyConnectedOptions,
    Operands,
    Padding,
    Product,
    ProductOptions,
)
from cl_delegate.ops.matmul.weights import TensorWeights, tensor_format


@dataclasses.dataclass(frozen=True)
class BatchMatMulOptions(ProductOptions):
    adj_x: bool = False
    adj_y: bool = False
    asymmetric_quantize_inputs: bool = False  # Ignored, because inputs stay in float.


def _sizes(node: Node) -> tuple[int, int, int]:
    """Return the rows, the depth and the columns of one product."""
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


@dataclasses.dataclass(frozen=True)
class _BatchedInput:
    node: Node

    def attach(self, call: KernelCall, product: Product, padding: Padding) -> None:
        node = self.node
        call.parts.append("matmul/input_batched.cl")
        call.reads["src"] = node.input(0)
        call.defines["TRANSPOSED_INPUT"] = node.options.adj_x
        call.ints |= {"rows": product.rows, "padded_rows": padding.rows}
        call.ints |= {"matrices": product.matrices, "input_channels": _sizes(node)[1]}
        call.ints["input_zero_point"] = node.options.input_zero_point
        for name, value in zip(("left", "right"), node.operands, strict=True):
            call.header += _matrix_macro(call, name, value.shape[:-2], node.output.shape[:-2])


def _matrix_macro(call: KernelCall, name: str, own: Shape, batch: Shape) -> str:
    """Return a C macro that maps an index in the output's batch to the operand's matrix."""
    own = (1,) * (len(batch) - len(own)) + own
    terms = ["(batch)"] if own == batch else []
    axes = zip(own, row_major_steps(own), row_major_steps(batch), strict=True)
    for axis, (size, step, period) in enumerate(() if terms else axes):
        if size > 1:
            numbers = {"size": size, "step": step, "period": period}
            call.ints |= {f"{name}_{key}{axis}": number for key, number in numbers.items()}
            size_, step_, period_ = (f"args.{name}_{key}{axis}" for key in numbers)
            terms.append(f"MOD(DIV(batch, {period_}), {size_}) * {step_}")
    return f"#define {name.upper()}_MATRIX(batch) ({' + '.join(terms) or 0})\n"


def _operands(node: Node, target: Target) -> Operands:
    (rows, depth, columns), (source, weights) = _sizes(node), node.operands
    product = Product(
        rows=rows,
        depth=ceil_div(depth, 4),
        slices=ceil_div(columns, 4),
        weights=tensor_format(weights, target),
        packed=False,
        transposed=node.options.adj_y,
        matrices=math.prod(node.output.shape[:-2]),
        input_bits=0 if source.dtype.kind == "f" else 8 * source.dtype.itemsize,
        wide_input=source.keep_float,
        long_sums=node.output.dtype == np.int64,
    )
    right = TensorWeights(weights, depth, node.options.weights_zero_point)
    return Operands(product, _BatchedInput(node), right, node.output)


def _in_tiles(
    schedule: Callable[[Operands, Target], Iterable[Candidate]],
) -> Callable[[Node, Target], Iterable[Candidate]]:
    """Wrap a schedule that pads matrices to whole tiles, so that its row indices fit an int."""

    def candidates(node: Node, target: Target) -> Iterable[Candidate]:
        operands = _operands(node, target)
        product = operands.product
        fits = product.matrices * (product.rows + _MAX_TILE_ROWS) < 2**30
        return schedule(operands, target) if fits and product.depth else ()

    return candidates


def _pipelined(node: Node, target: Target) -> Iterable[Candidate]:
    """Offer the pipelined schedule for floats, unless the left matrix is transposed."""
    applies = node.input(1).dtype.kind == "f" and not node.options.adj_x
    return _in_tiles(pipelined.candidates)(node, target) if applies else ()


_MAX_TILE_ROWS = 8 * 1024
_VARIANTS = (
    Variant(
        "batch_matmul",
        lambda node, target: per_item.narrow_candidates(_operands(node, target), target),
    ),
    Variant("batch_direct", _in_tiles(direct.candidates), built_on=("direct",)),
    Variant("batch_staged", _in_tiles(staged.candidates), built_on=("matmul",)),
    Variant("batch_mma", _in_tiles(mma.candidates), needs=(MATRIX_UNIT,), built_on=("mma",)),
    Variant("batch_pipelined", _pipelined, needs=(PANEL_UNIT,), built_on=("pipelined",)),
)

OPERATORS = (
    Operator(
        name="BATCH_MATMUL",
        infer=_infer,
        inputs=2,
        options=BatchMatMulOptions,
        types=FLOATS,
        weights_input=1,
        decompose=_as_fully_connected,
        variants=_VARIANTS,
        limits="with one constant matrix on the right, it runs as FULLY_CONNECTED",
    ),
)
