"""Fixed-point softmax. Exponentials are looked up by the distance from the row's maximum."""

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Value
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.quantized import fixed_point
from cl_delegate.ops.quantized.conversion import quantize_operands
from cl_delegate.ops.quantized.formulas import integers, look_up
from cl_delegate.ops.quantized.scales import limits_of, scale_of, zero_point_of
from cl_delegate.ops.quantized.tables import interpolated

# The integer bits of a logit's distance from the maximum, and of a row's sum of exponentials.
_DISTANCE_BITS, _SUM_BITS = 5, 12
_DISTANCES = np.arange(256)
# The scale and zero point that LiteRT requires of an output that has the input's type.
_RESULTS = {"int8": (1 / 256, -128), "int16": (1 / 32768, 0)}


def has_fixed_point_form(node: Node) -> bool:
    source, result = node.input(0), node.output
    if source.dtype == result.dtype and result.dtype.name in _RESULTS:
        scale, zero_point = _RESULTS[result.dtype.name]
        if abs(scale_of(result) / scale - 1) > 1e-3 or zero_point_of(result) != zero_point:
            return False
    return bool(node.options.beta * scale_of(source) > 2.0 ** (_DISTANCE_BITS - 31))


def softmax(node: Node, builder: Decomposition) -> Value:
    source = node.input(0)
    maximum = builder("REDUCE_MAX", source, [-1], keep_dims=True)
    if source.dtype == np.int16:
        return _of_16_bits(node, builder, maximum)
    factor = node.options.beta * scale_of(source) * 2 ** (31 - _DISTANCE_BITS)
    table = fixed_point.exp_of_negative(fixed_point.rescale(-_DISTANCES, factor), _DISTANCE_BITS)
    table[_is_too_far(factor)] = 0
    total = _row_sums(builder, source, maximum, fixed_point.rounding_shift(table, _SUM_BITS))
    low, high = limits_of(node.output)
    numbers = integers(8 * node.output.dtype.itemsize, 0, high - low, low)
    exponentials = _exponentials(builder, source, maximum, table)
    return builder("SOFTMAX_SHARE", exponentials, total, *numbers, dtype=node.output.dtype)


def log_softmax(node: Node, builder: Decomposition) -> Value:
    """Lower LOG_SOFTMAX to float.

    Logits beyond LiteRT's fixed-point range give the lowest value.
    """
    source = node.input(0)
    factor = scale_of(source) * 2 ** (31 - _DISTANCE_BITS)
    table = np.where(_is_too_far(factor), -np.inf, -_DISTANCES * scale_of(source))
    distances = builder(
        "SUB", builder("REDUCE_MAX", source, [-1], keep_dims=True), source, dtype="i4"
    )
    real = builder("LOG_SOFTMAX", look_up(builder, distances, table.astype(np.float32)))
    return builder("QUANTIZE", real, *quantize_operands(node.output), dtype=node.output.dtype)


def _is_too_far(factor: float) -> NDArray[np.bool_]:
    """Return, for each distance from the maximum, whether it overflows when it is rescaled."""
    shift = max(0, int(fixed_point.quantize_multiplier(factor)[1]))
    radius = ((2**_DISTANCE_BITS - 1) << (31 - _DISTANCE_BITS)) >> shift
    return np.asarray(np.greater(_DISTANCES, radius))


def _of_16_bits(node: Node, builder: Decomposition, maximum: Value) -> Value:
    source, step = node.input(0), np.float64(1 / 65535)
    outputs = (2 * step * -32768, 2 * step * 32767)
    curve = interpolated(np.exp, (10 * step * -65535, 0 * step), outputs)
    inverses = interpolated(lambda x: 1 / (1 + x), (0 * step, step * 65535), outputs)
    factor = scale_of(source) * node.options.beta / (10 / 65535)
    table = curve[np.maximum(fixed_point.rescale(-np.arange(65536), factor) + 65535, 0)]
    total = _row_sums(builder, source, maximum, table)
    position = builder("SOFTMAX16_POSITION", total, dtype=np.int32)
    reciprocal = look_up(builder, position, inverses.astype(np.int16))
    exponentials = _exponentials(builder, source, maximum, table)
    return builder("SOFTMAX16_SHARE", exponentials, reciprocal, total, dtype=np.int16)


def _exponentials(
    builder: Decomposition, source: Value, maximum: Value, table: fixed_point.Integers
) -> Value:
    return look_up(builder, builder("SUB", maximum, source, dtype=np.int32), table.astype(np.int32))


def _row_sums(
    builder: Decomposition, source: Value, maximum: Value, table: fixed_point.Integers
) -> Value:
    terms = _exponentials(builder, source, maximum, table)
    if source.channels * int(table.max()) > fixed_point.INT32_MAX:
        terms = builder.cast(terms, np.int64)
    return builder("SUM", terms, [-1], keep_dims=True)
