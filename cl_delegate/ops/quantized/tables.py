"""Unary functions of a quantized tensor, as lookup tables with an entry per stored integer."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Value
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.quantized import fixed_point
from cl_delegate.ops.quantized.fixed_point import Integers, rescale, round_away
from cl_delegate.ops.quantized.formulas import look_up
from cl_delegate.ops.quantized.scales import limits_of, saturated, scale_of, zero_point_of

Reals = NDArray[Any]
Function = Callable[[Reals], Reals]
# Maps a node and its input's steps to its output's steps.
_Steps = Callable[[Node, Integers], NDArray[Any]]


def tabulate(node: Node, builder: Decomposition) -> Value:
    source = node.input(0)
    stored = np.arange(256**source.dtype.itemsize).astype(source.dtype)
    with np.errstate(all="ignore"):
        steps = FUNCTIONS[node.op](node, stored.astype(np.int64) - zero_point_of(source))
    return look_up(builder, source, saturated(steps, node.output))


def interpolated(function: Function, inputs: tuple[Any, Any], outputs: tuple[Any, Any]) -> Integers:
    """Tabulate a function for every int16, lowest first, from 512 linear segments as in LiteRT.

    `inputs` and `outputs` hold the real values of the lowest and the highest int16. Their type is
    the type to compute in.
    """
    width, gain = (inputs[1] - inputs[0]) / 512, 65536 / (outputs[1] - outputs[0])
    knots = inputs[0] + np.arange(513, dtype=inputs[0].dtype) * width
    values, middles = function(knots) * gain, round_away(function(knots[:-1] + width / 2) * gain)
    # Each knot is corrected by half of the error at the middle of its segment.
    errors = round_away((values[1:] + round_away(values[:-1])) / 2) - middles
    samples = round_away(values[:-1]) - np.nan_to_num(round_away(errors / 2), posinf=0, neginf=0)
    last = round_away(function(np.array(inputs[1:])) * gain)
    table = np.clip(np.nan_to_num(np.append(samples, last)), -32768, 32767).astype(np.int64)
    piece, offset = np.divmod(np.arange(65536), 128)
    return np.asarray(table[piece] + ((np.diff(table)[piece] * offset + 64) >> 7))


def _real_range(value: Value) -> tuple[np.float32, np.float32]:
    low, high = (np.float32(limit - zero_point_of(value)) for limit in limits_of(value))
    return low * scale_of(value), high * scale_of(value)


def _sample(node: Node, steps: Integers, function: Function) -> NDArray[Any]:
    source, result = node.input(0), node.output
    if source.dtype == np.int16 and zero_point_of(source) == zero_point_of(result) == 0:
        return interpolated(function, _real_range(source), _real_range(result))[steps + 32768]
    real = function(steps.astype(np.float32) * scale_of(source))
    return round_away(real * (1 / np.float32(scale_of(result))))


def _rounded_once(function: Function) -> Function:
    """Evaluate a function in float64 and round once, as an accurate float32 library would."""
    return lambda x: function(x.astype(np.float64)).astype(x.dtype)


_exp, _tanh = _rounded_once(np.exp), _rounded_once(np.tanh)
_erfc = _rounded_once(np.vectorize(math.erfc))


def _gelu(node: Node, steps: Integers) -> NDArray[Any]:
    def approximate(x: Reals) -> Reals:
        return np.asarray(0.5 * x * (1 + _tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))

    def exact(x: Reals) -> Reals:
        return 0.5 * x * _erfc(x * -math.sqrt(0.5))

    return _sample(node, steps, approximate if node.options.approximate else exact)


def _log(node: Node, steps: Integers) -> NDArray[Any]:
    least = _real_range(node.output)[0]
    return _sample(node, steps, lambda x: np.where(x > 0, _rounded_once(np.log)(x), least))


def _rsqrt(node: Node, steps: Integers) -> NDArray[Any]:
    source, result = node.input(0), node.output
    if source.dtype == np.int16:
        most = _real_range(result)[1]
        return _sample(node, steps, lambda x: np.where(x > 0, 1 / np.sqrt(x), most))
    factor = 1 / (math.sqrt(scale_of(source)) * scale_of(result))
    roots = round_away(2**20 / np.sqrt(np.maximum(steps, 1)))
    return np.where(steps > 0, rescale(roots, factor / 2**20), np.inf)


def _sqrt(node: Node, steps: Integers) -> NDArray[Any]:
    root = np.sqrt(steps.astype(np.float32) * scale_of(node.input(0)))
    return np.asarray(np.trunc(root / scale_of(node.output)))


def _sigmoid(node: Node, steps: Integers) -> NDArray[Any]:
    """Return the output steps of LOGISTIC or TANH."""
    is_tanh, source = node.op == "TANH", node.input(0)
    function = _tanh if is_tanh else lambda x: 1 / (1 + _exp(-x))
    if source.dtype != np.int16:
        return _sample(node, steps, function)
    if abs(math.log2(scale_of(node.output)) + 15) >= 1e-3:
        return round_away(function(steps * scale_of(source)) / scale_of(node.output))
    return _sigmoid16(steps, scale_of(source), is_tanh)


def _sigmoid16(steps: Integers, scale: float, is_tanh: bool) -> Integers:
    """Compute int16 LOGISTIC or TANH by interpolating 256 logistic values, spaced 1/24 apart."""
    factor, shift = scale * 3 * 4096, 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = 2 * factor, shift + 1
    x = (steps * int(min(factor, 2**31)) + (1 << shift >> 1)) >> shift
    curve = 65536 / (1 + np.exp(-np.arange(513) / 48))
    # Each knot is raised by half of the gap between its chord and the curve.
    sag = curve[1::2] - (curve[:-1:2] + curve[2::2]) / 2
    knots = np.append(round_away(curve[:-1:2] + sag / 2)[:255], 65535).astype(np.int64)
    bits = 8 if is_tanh else 9
    piece, offset = np.divmod(np.abs(x), 1 << bits)
    inner = np.minimum(piece, 254)
    upper = (knots[inner] << bits) + offset * np.diff(knots)[inner]
    if is_tanh:
        upper = np.where(piece < 255, upper, 0xFFFF << 8)
        return np.asarray(np.sign(x) * ((upper - (1 << 23) + 128) >> 8))
    upper = (np.where(piece < 255, upper, 0x7FFF << 10) + 512) >> 10
    return np.asarray(np.where(x >= 0, upper, 32768 - upper))


def _leaky_relu(node: Node, steps: Integers) -> NDArray[Any]:
    source, result = scale_of(node.input(0)), scale_of(node.output)
    slope = np.nan_to_num(source * node.options.alpha / result)
    below = np.sign(slope) * rescale(steps, abs(slope))
    return np.where(steps >= 0, rescale(steps, source / result), below)


def _hard_swish(node: Node, steps: Integers) -> NDArray[Any]:
    """Compute HARD_SWISH in 16-bit fixed point, with the input shifted left by seven bits."""
    scale, result = scale_of(node.input(0)), scale_of(node.output)
    if node.output.dtype == np.int16 or scale / 128 >= result:  # LiteRT has no kernel here.
        x = steps * scale
        return round_away(x * np.clip(x + 3, 0, 6) / 6 / result)

    def times(x: Integers, multiplier: int) -> Integers:
        return fixed_point.high_multiply(x, min((multiplier + (1 << 15)) >> 16, 32767), 15)

    multiplier, shift = map(int, fixed_point.quantize_multiplier(scale / 128 * 32768 / 3))
    gate = times(fixed_point.saturating_shift(128 * steps, max(shift - 1, 0), 15), multiplier)
    gate = fixed_point.saturating_shift(gate, int(shift > 0), 15)
    gate = (fixed_point.rounding_shift(gate, max(-shift, 0)) + (1 << 15)) >> 1
    multiplier, shift = map(int, fixed_point.quantize_multiplier(scale / 128 / result))
    product = np.trunc(gate * times(128 * steps, multiplier) / 32768)
    return fixed_point.rounding_shift(product, -shift)


def _absolute(node: Node, steps: Integers) -> NDArray[Any]:
    return rescale(np.abs(steps), scale_of(node.input(0)) / scale_of(node.output))


def _elu(x: Reals) -> Reals:
    return np.where(x < 0, _rounded_once(np.expm1)(x), x)


FUNCTIONS: dict[str, _Steps] = {
    "ABS": _absolute,
    "ELU": lambda node, steps: _sample(node, steps, _elu),
    "EXP": lambda node, steps: _sample(node, steps, _exp),
    "GELU": _gelu,
    "HARD_SWISH": _hard_swish,
    "LEAKY_RELU": _leaky_relu,
    "LOG": _log,
    "LOGISTIC": _sigmoid,
    "RSQRT": _rsqrt,
    "SQRT": _sqrt,
    "TANH": _sigmoid,
}
