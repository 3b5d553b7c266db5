"""The operands of a convolution or fully connected layer, for the matrix-product core."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from cl_delegate.graph import Node
from cl_delegate.ops.conv import problem
from cl_delegate.ops.definition import KernelCall, Target
from cl_delegate.ops.image.window import window_ints
from cl_delegate.ops.matmul.arithmetic import Arithmetic, arithmetic_for
from cl_delegate.ops.matmul.product import Operands, Padding, Product, WeightSource
from cl_delegate.ops.matmul.weight_formats import format_for
from cl_delegate.ops.matmul.weights import PackedWeights, TensorWeights, tensor_format


@dataclasses.dataclass(frozen=True)
class _ConvolutionInput:
    """A convolution's input loader: direct, by im2col, or through a depthwise convolution."""

    node: Node
    limits_unrolling: bool

    def attach(self, call: KernelCall, product: Product, padding: Padding) -> None:
        node = self.node
        vertical, horizontal = problem.window_of(node)
        call.reads["src"] = node.input(0)
        call.ints |= window_ints(vertical, horizontal)
        call.ints["input_zero_point"] = node.options.input_zero_point
        if product.groups > 1:
            call.ints["group_inputs"] = product.depth // product.taps
            call.ints["group_outputs"] = product.slices
            call.ints["padded_slices"] = padding.slices // product.groups
        if product.depthwise_taps:
            call.parts.append("matmul/input_depthwise.cl")
            call.defines |= {"KERNEL_HEIGHT": vertical.kernel, "KERNEL_WIDTH": horizontal.kernel}
            call.defines["LIMITS_UNROLLING"] = self.limits_unrolling
            call.packed["depthwise_weights"] = problem.depthwise_weights(node)
            call.packed["depthwise_bias"] = problem.bias_of(node, product.depth)
        elif problem.has_unit_window(node):
            call.parts.append("matmul/input_rows.cl")
        else:
            call.parts.append("matmul/input_window.cl")


def is_product(node: Node) -> bool:
    """Return whether the matrix-product core can run the node. Unpacked weights must be float."""
    node = problem.multiplying_part(node)
    bias = node.optional(2)
    is_plain = all(value.dtype.kind == "f" for value in node.operands)
    is_plain = is_plain and (bias is None or bias.channels == node.output.channels)
    return (is_plain or problem.has_constant_weights(node)) and problem.has_whole_slice_groups(node)


def packed_weights(node: Node) -> PackedWeights:
    make_bias = functools.partial(problem.bias_of, node, node.output.slices)
    return PackedWeights(node.constant(1), node.options.weights_zero_point, make_bias)


def operands_of(node: Node, target: Target) -> Operands:
    """Describe a node for which `is_product` holds, which may be a SEPARABLE pair."""
    multiplying = problem.multiplying_part(node)
    reading = node.options.depthwise if node.op == problem.SEPARABLE else node
    source, filters = multiplying.input(0), multiplying.input(1)
    taps, groups = filters.rows // filters.shape[0], problem.groups_of(multiplying)
    weights: WeightSource
    if packed := problem.has_constant_weights(multiplying):
        weights = packed_weights(multiplying)
        weight_format = format_for(filters, multiplying.options.weights_zero_point, target)
    else:
        weights = TensorWeights(filters, filters.channels, bias=multiplying.optional(2))
        weight_format = tensor_format(filters, target)
    product = Product(
        rows=node.output.rows,
        depth=taps * filters.slices,
        slices=node.output.slices // groups,
        weights=weight_format,
        packed=packed,
        transposed=not packed,
        groups=groups,
        taps=taps,
        depthwise_taps=0 if reading is node else reading.input(1).rows,
        input_bits=0 if source.dtype.kind == "f" else 8 * source.dtype.itemsize,
        unsigned_input=source.dtype.kind == "u",
        wide_input=source.keep_float,
        long_sums=node.output.dtype == np.int64,
        arithmetic=arithmetic_for(multiplying, target) if packed else Arithmetic.WIDE,
    )
    loader = _ConvolutionInput(reading, target.limits_unrolling)
    return Operands(product, loader, weights, node.output)
