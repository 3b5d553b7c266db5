"""Pooling, means, sums and products of quantized tensors."""

import dataclasses
import math

import numpy as np

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.definition import KernelCall, Operator, Target, only_variant, tiles_of_slices
from cl_delegate.ops.image.pooling import PoolOptions
from cl_delegate.ops.image.window import WindowAxis, slide, window_ints
from cl_delegate.ops.quantized.fixed_point import INT32_MAX, quantize_multiplier
from cl_delegate.ops.quantized.formulas import centered, clamped, integers, requantize, result_range
from cl_delegate.ops.quantized.scales import QUANTIZED_TYPES, limits_of, scale_of, zero_point_of


@dataclasses.dataclass(frozen=True)
class ProductOptions:
    zero_point: int
    multiplier: int
    shift: int


def _window(node: Node) -> tuple[WindowAxis, WindowAxis]:
    options, (_, height, width, _) = node.options, node.input(0).shape
    return (
        slide(height, options.filter_height, options.stride_h, options.padding),
        slide(width, options.filter_width, options.stride_w, options.padding),
    )


def pool(node: Node, builder: Decomposition) -> Value:
    """Pool the stored integers, ignoring the output's scale."""
    source = node.input(0)
    if not all(a.steps == 1 and a.kernel - a.pad >= a.size > 1 for a in _window(node)):
        options = vars(node.options) | {"fused_activation_function": "NONE"}
        pooled = builder(f"INTEGER_{node.op}", source, **options)
    elif node.op == "MAX_POOL_2D":
        pooled = builder("REDUCE_MAX", source, [1, 2], keep_dims=True)
    else:
        total = builder("SUM", source, [1, 2], keep_dims=True, dtype=np.int32)
        count = np.int32(source.shape[1] * source.shape[2])
        pooled = builder("ROUNDING_DIVIDE", total, count, dtype=source.dtype)
    return clamped(node, builder, pooled)


def _infer_pool(node: Node) -> list[Shape]:
    batch, _, _, channels = node.input(0).shape
    return [(batch, *(axis.steps for axis in _window(node)), channels)]


def _pool(node: Node, target: Target) -> KernelCall:
    return KernelCall(
        file="image/pool_integer.cl",
        tiles=tiles_of_slices(node.output, target),
        reads={"src": node.input(0)},
        writes={"dst": node.output},
        ints=window_ints(*_window(node)),
        defines={"AVERAGE": node.op == "INTEGER_AVERAGE_POOL_2D"},
    )


def mean_or_sum(node: Node, builder: Decomposition) -> Value:
    source, result = node.input(0), node.output
    options = vars(node.options)
    if not source.size:  # LiteRT stores zeros.
        return builder("SUM", *node.operands, **options)
    count, zero_point = source.size // result.size, zero_point_of(source)
    factor = scale_of(source) / scale_of(result)
    if count * max(abs(limit - zero_point) for limit in limits_of(source)) > INT32_MAX:
        steps = builder.cast(centered(builder, source, zero_point), np.int64)
        total = builder("SUM", steps, node.input(1), **options)
        factor /= count if node.op == "MEAN" else 1
        return requantize(node, builder, total, factor, "REQUANTIZE_AS_DOUBLE")
    total = builder("SUM", *node.operands, dtype=np.int32, **options)
    total = centered(builder, total, count * zero_point)
    if node.op == "SUM":
        return requantize(node, builder, total, factor)
    multiplier, shift = map(int, quantize_multiplier(factor))
    bits = min(count.bit_length() - 1, 31 + shift)
    numbers = integers((multiplier << bits) // count, shift - bits)
    return builder("REQUANTIZE", total, *numbers, *result_range(node), dtype=result.dtype)


def product(node: Node, builder: Decomposition) -> Value:
    """Lower REDUCE_PROD, rescaling equally after every factor so that no step overflows."""
    source, result = node.input(0), node.output
    if not source.size:
        return builder("REDUCE_PROD", *node.operands, **vars(node.options))
    rank, count = len(source.shape), source.size // result.size
    reduced = sorted({axis % rank for axis in node.integers(1)}) if rank else []
    order = [*reduced, *(axis for axis in range(rank) if axis not in reduced)]
    columns = builder.reshape(builder("TRANSPOSE", source, order), count, result.size)
    factor = scale_of(source) / math.pow(scale_of(result), 1 / count)
    multiplier, shift = map(int, quantize_multiplier(factor))
    steps = ProductOptions(zero_point_of(source), multiplier, shift)
    total = builder("INTEGER_PRODUCT", columns, dtype=np.int32, **vars(steps))
    return builder.reshape(
        requantize(node, builder, total, factor, "REQUANTIZE_WIDE"), *result.shape
    )


def _product(node: Node, target: Target) -> KernelCall:
    return KernelCall(
        file="reduce/product_integer.cl",
        tiles=tiles_of_slices(node.output, target),
        reads={"src": node.input(0)},
        writes={"dst": node.output},
        ints=dataclasses.asdict(node.options),
    )


OPERATORS = (
    *(
        Operator(
            name=f"INTEGER_{name}",
            infer=_infer_pool,
            options=PoolOptions,
            types=QUANTIZED_TYPES,
            variants=only_variant("integer_pool", _pool),
            internal=True,
        )
        for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D")
    ),
    Operator(
        name="INTEGER_PRODUCT",
        infer=lambda node: [node.input(0).shape[1:]],
        options=ProductOptions,
        types=["int32"],
        converts=True,
        variants=only_variant("integer_product", _product),
        internal=True,
    ),
)
