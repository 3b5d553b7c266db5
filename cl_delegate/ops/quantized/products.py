"""Convolutions and matrix products with integer weights.

Each is lowered to the same operator on the stored weights, followed by fused code that scales the
sums. The activations are quantized too, or are float in a dynamic-range model.
"""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Value
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.definition import refuse_if, require
from cl_delegate.ops.elementwise.expressions import ACTIVATIONS
from cl_delegate.ops.matmul.weights import filter_rows
from cl_delegate.ops.quantized import scales
from cl_delegate.ops.quantized.conversion import real_valued
from cl_delegate.ops.quantized.fixed_point import INT32_MAX
from cl_delegate.ops.quantized.formulas import requantize
from cl_delegate.ops.quantized.scales import limits_of, scale_of, zero_point_of

NAMES = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "BATCH_MATMUL")
# The supported types of (input, weights, output).
_TYPES = {
    ("int8", "int8", "int8"),
    ("uint8", "uint8", "uint8"),
    ("int16", "int8", "int16"),
    ("int16", "int16", "int16"),
    ("uint8", "uint8", "int16"),
    ("int8", "int8", "int16"),
}
# LiteRT's bound on the difference between the bias's scale and the sums' scale, in units of the
# output's scale.
_BIAS_SCALE_TOLERANCE = 0.02


def _positions(node: Node) -> tuple[int, int]:
    """Return the positions of the activation input and the bias. The weights are input 1."""
    return (2, 3) if node.op == "TRANSPOSE_CONV" else (0, 2)


def _operands(node: Node) -> tuple[Value, Value, Value | None]:
    source, bias = _positions(node)
    return node.input(source), node.input(1), node.optional(bias)


def _gives_raw_sums(node: Node) -> bool:
    """Return whether LiteRT multiplies the stored integers, ignoring scales and zero points."""
    types = [value.dtype for value in (*node.operands, node.output)]
    return node.op == "BATCH_MATMUL" and types == [np.int8, np.int8, np.int32]


def _scales_are_per_output(node: Node, weights: Value) -> bool:
    """Return whether the weights have at most one scale per output channel, and one zero point."""
    quantization, rank = weights.quantization, len(weights.shape)
    assert quantization is not None
    axis = rank - 1 if node.op == "DEPTHWISE_CONV_2D" else 0
    if node.op == "BATCH_MATMUL":
        axis = rank - 1 - node.options.adj_y
    along_results = len(quantization.scales) == 1 or quantization.axis == axis
    return along_results and len(set(quantization.zero_points)) == 1


def takes_compact_weights(node: Node, weights: Value) -> bool:
    """Return whether the node's float kernels can decode these quantized weights.

    Depthwise weights are too small to be worth it.
    """
    is_able = node.op in NAMES and node.op != "DEPTHWISE_CONV_2D"
    is_bytes = scales.is_quantized(weights) and weights.dtype.itemsize == 1
    return is_able and is_bytes and _scales_are_per_output(node, weights)


def stand_in(node: Node) -> Node:
    """Check types and scales, and return a float node with the same shapes."""
    (source, weights, bias), result = _operands(node), node.output
    integers = [source, weights, bias, result]
    if source.dtype == result.dtype == np.float32 and weights.data is not None:
        scales.require_valid_scales(weights)
        integers = [weights]
    elif not _gives_raw_sums(node):
        _check_quantized(node)
    inputs = [real_valued(v) if v and v in integers else v for v in node.inputs]
    outputs = [real_valued(result), *node.outputs[1:]]
    return dataclasses.replace(node, inputs=inputs, outputs=outputs)


def _check_quantized(node: Node) -> None:
    (source, weights, bias), result = _operands(node), node.output
    types = tuple(value.dtype.name for value in (source, weights, result))
    refuse_if(types not in _TYPES, "it multiplies {} by {} into {}".format(*types))
    scales.require_one_scale(source)
    scales.require_one_scale(result)
    scales.require_valid_scales(weights)
    scales.require_scale_for_each_channel(weights, weights.shape)
    refuse_if(
        not _scales_are_per_output(node, weights),
        "its weights' scales do not follow its output channels, or their zero points differ",
    )
    if bias is None:
        return
    require(bias.dtype in (np.int32, np.int64), f"its bias is {bias.dtype}")
    is_checked = node.op == "FULLY_CONNECTED" or source.dtype == np.uint8
    if is_checked and bias.quantization and not any(map(scales.is_per_channel, (weights, bias))):
        error = abs(scale_of(source) * scale_of(weights) - scale_of(bias))
        fault = "the scale of its bias is not that of its input times that of its weights"
        require(error <= _BIAS_SCALE_TOLERANCE * scale_of(result), fault)


def lower(node: Node, builder: Decomposition) -> Value:
    source, weights, bias = _operands(node)
    if _gives_raw_sums(node):
        return builder(node.op, source, weights, dtype=np.int32, **vars(node.options))
    assert weights.quantization is not None
    weight_scales: NDArray[Any] = scales.broadcast_scales(weights)[0].reshape(-1)
    weight_scales = weight_scales.reshape(()) if weight_scales.size == 1 else weight_scales
    if source.dtype != np.float32:
        sums = _sums(node, builder, bias, _sum_type(node))
        return requantize(node, builder, sums, *_requantization(node, weight_scales))
    offsets = np.float32(0) if bias is None else _as_vector(builder, bias)
    result = builder("SCALE_SUMS", _sums(node, builder, None, np.float32), weight_scales, offsets)
    activation = scales.activation_of(node)
    return result if activation == "NONE" else builder(ACTIVATIONS[activation], result)


def _as_vector(builder: Decomposition, bias: Value) -> Value:
    if bias.data is None:
        return builder.reshape(bias, bias.size)
    return Value.constant(bias.data.reshape(-1), bias.name)


def _sums(node: Node, builder: Decomposition, bias: Value | None, dtype: type) -> Value:
    source, weights, _ = _operands(node)
    zero_point = zero_point_of(weights)
    if weights.data is not None and weights.dtype == np.uint8:  # Packed weights are signed.
        weights = Value.constant((weights.data ^ 128).view(np.int8), weights.name)
        zero_point -= 128
    inputs = [*node.inputs[: _positions(node)[1]], *([bias] if bias else [])]
    inputs[1] = weights
    zero_points = {"input_zero_point": zero_point_of(source), "weights_zero_point": zero_point}
    options = vars(node.options) | zero_points
    if "fused_activation_function" in options:
        options["fused_activation_function"] = "NONE"
    return builder(node.op, *inputs, dtype=dtype, **options)


def _sum_type(node: Node) -> type:
    """Return int32 if no input can overflow it in a full or partial sum, and otherwise int64."""
    source, weights, bias = _operands(node)
    if bias is not None and bias.data is None:
        return np.int64
    offsets = np.abs(bias.data.reshape(-1).astype(float)) if bias and bias.data is not None else 0
    # Kernels multiply the stored input as it is. Its zero point is folded into the bias.
    reach = max(map(abs, limits_of(source))) + abs(zero_point_of(source))
    if node.op == "BATCH_MATMUL":
        depth = weights.shape[-1 if node.options.adj_y else -2]
    else:
        depth = weights.size // max(1, node.output.channels)
    zero_point = zero_point_of(weights)
    bound = offsets + reach * depth * max(abs(limit - zero_point) for limit in limits_of(weights))
    if np.max(bound) > INT32_MAX and weights.data is not None and node.op != "BATCH_MATMUL":
        bound = offsets + reach * np.abs(filter_rows(node).astype(np.int32) - zero_point).sum(1)
    return np.int32 if np.max(bound) <= INT32_MAX else np.int64


def _requantization(node: Node, weight_scales: NDArray[np.float32]) -> tuple[NDArray[Any], str]:
    """Return the scale factors, and the operator that rounds like LiteRT's kernel for this node."""
    source, weights, bias = _operands(node)
    product = scale_of(source) * weight_scales.astype(np.float64)
    factors = np.asarray(product / scale_of(node.output))
    if node.op == "FULLY_CONNECTED" and weights.dtype != np.int16:
        return factors, "REQUANTIZE_AS_DOUBLE"
    has_int32_sums = node.op in ("CONV_2D", "TRANSPOSE_CONV") and (
        bias.dtype == np.int32 if bias else node.options.quantized_bias_type == "INT32"
    )
    is_wide = source.dtype == np.int16 and not has_int32_sums
    return factors, "REQUANTIZE_WIDE" if is_wide else "REQUANTIZE"
