"""SOFTMAX in fixed point: each exponential comes from a table of distances below the row's peak."""

import numpy as np

from cl_delegate.graph import Node, Value
from cl_delegate.ops.parts import Parts
from cl_delegate.ops.quantized import fixed_point
from cl_delegate.ops.quantized.formulas import integers, look_up
from cl_delegate.ops.quantized.scales import limits_of, scale_of, zero_point_of
from cl_delegate.ops.quantized.tables import interpolated, rounded_once

# Of a logit's distance from the peak, and of a row's sum of exponentials.
_DISTANCE_BITS, _SUM_BITS = 5, 12
# The scale and zero point that LiteRT demands of a result of its input's type.
_RESULTS = {"int8": (1 / 256, -128), "int16": (1 / 32768, 0)}


def has_fixed_point_form(node: Node) -> bool:
    source, result = node.input(0), node.output
    if source.dtype == result.dtype and result.dtype.name in _RESULTS:
        scale, zero_point = _RESULTS[result.dtype.name]
        if abs(scale_of(result) / scale - 1) > 1e-3 or zero_point_of(result) != zero_point:
            return False
    return bool(node.options.beta * scale_of(source) > 2.0 ** (_DISTANCE_BITS - 31))


def softmax(node: Node, parts: Parts) -> Value:
    source = node.input(0)
    peak = parts("REDUCE_MAX", source, [-1], keep_dims=True)
    if source.dtype == np.int16:
        return _of_16_bits(node, parts, peak)
    factor = node.options.beta * scale_of(source) * 2 ** (31 - _DISTANCE_BITS)
    shift, distances = int(fixed_point.quantize_multiplier(factor)[1]), np.arange(256)
    radius = (2**_DISTANCE_BITS - 1) << (31 - _DISTANCE_BITS) >> shift
    table = fixed_point.exp_of_negative(fixed_point.rescale(-distances, factor), _DISTANCE_BITS)
    table[distances > radius] = 0
    total = _row_sums(parts, source, peak, fixed_point.rounding_shift(table, _SUM_BITS))
    low, high = limits_of(node.output)
    numbers = integers(8 * node.output.dtype.itemsize, 0, high - low, low)
    exponentials = _exponentials(parts, source, peak, table)
    return parts("SOFTMAX_SHARE", exponentials, total, *numbers, dtype=node.output.dtype)


def _of_16_bits(node: Node, parts: Parts, peak: Value) -> Value:
    source, step = node.input(0), np.float32(1 / 65535)
    outputs = (2 * step * -32768, 2 * step * 32767)
    curve = interpolated(rounded_once(np.exp), (np.float32(10 / 65535) * -65535, 0 * step), outputs)
    inverses = interpolated(lambda x: 1 / (1 + x), (0 * step, step * 65535), outputs)
    factor = scale_of(source) * node.options.beta / (10 / 65535)
    table = curve[np.maximum(fixed_point.rescale(-np.arange(65536), factor) + 65535, 0)]
    total = _row_sums(parts, source, peak, table)
    position = parts("SOFTMAX16_POSITION", total, dtype=np.int32)
    reciprocal = look_up(parts, position, inverses.astype(np.int16))
    exponentials = _exponentials(parts, source, peak, table)
    return parts("SOFTMAX16_SHARE", exponentials, reciprocal, total, dtype=np.int16)


def _exponentials(parts: Parts, source: Value, peak: Value, table: fixed_point.Integers) -> Value:
    return look_up(parts, parts("SUB", peak, source, dtype=np.int32), table.astype(np.int32))


def _row_sums(parts: Parts, source: Value, peak: Value, table: fixed_point.Integers) -> Value:
    terms = _exponentials(parts, source, peak, table)
    if source.channels * int(table.max()) > fixed_point.INT32_MAX:
        terms = parts.cast(terms, np.int64)
    return parts("SUM", terms, [-1], keep_dims=True)
