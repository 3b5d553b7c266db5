"""Elementwise operators on two quantized tensors, and the clamping activations."""

import math

import numpy as np

from cl_delegate.graph import Node, Value
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.quantized.fixed_point import quantize_multiplier
from cl_delegate.ops.quantized.formulas import centered, integers, requantize, result_range
from cl_delegate.ops.quantized.scales import scale_of, zero_point_of

# A scale counts as a power of two if its log2 is this close to an integer.
_POWER_OF_TWO_TOLERANCE = 1e-3


def add_or_subtract(node: Node, builder: Decomposition) -> Value:
    if shifts := _power_of_two_shifts(node):
        return _combine(node, builder, 2, [2.0 ** (shift - 1) for shift in shifts], 1)
    gain = 1 << (15 if node.output.dtype == np.int16 else 20)
    common, factors = _common_scale(node)
    return _combine(node, builder, gain, factors, common / (gain * scale_of(node.output)))


def squared_difference(node: Node, builder: Decomposition) -> Value:
    gain = 128
    common, factors = _common_scale(node)
    factor = (common / gain) ** 2 / scale_of(node.output)
    return _combine(node, builder, gain, factors, factor)


def _common_scale(node: Node) -> tuple[float, list[float]]:
    """Return a scale that holds both inputs and their sum, and each input's factor to reach it."""
    scales = [scale_of(value) for value in node.operands]
    return 2 * max(scales), [scale / (2 * max(scales)) for scale in scales]


def _power_of_two_shifts(node: Node) -> list[int] | None:
    """Return the inputs' shifts if LiteRT uses its power-of-two int16 kernel, or else None."""
    values = (*node.operands, node.output)
    if node.output.dtype != np.int16 or not node.options.pot_scale_int16:
        return None
    logarithms = [math.log2(scale_of(value)) for value in values]
    if any(abs(x - round(x)) >= _POWER_OF_TWO_TOLERANCE for x in logarithms):
        return None
    shifts = [round(x) - round(logarithms[2]) for x in logarithms[:2]]
    return shifts if max(shifts) == 0 else None


def _combine(
    node: Node, builder: Decomposition, gain: int, factors: list[float], factor: float
) -> Value:
    """Add a quantized binary operator.

    Each input is multiplied by `gain` and by its entry of `factors`. Their combination is then
    multiplied by `factor`.
    """
    numbers = []
    for value, own in zip(node.operands, factors, strict=True):
        numbers += integers(zero_point_of(value), *quantize_multiplier(own))
    numbers += [*integers(gain, *quantize_multiplier(factor)), *result_range(node)]
    return builder(f"QUANTIZED_{node.op}", *node.operands, *numbers)


def multiply(node: Node, builder: Decomposition) -> Value:
    first, second = node.operands
    scaling = quantize_multiplier(scale_of(first) * scale_of(second) / scale_of(node.output))
    if first.dtype != node.output.dtype:  # From int16 to 8 bits, LiteRT multiplies plain fractions.
        scaling = np.array(1 << 16, np.int32), np.array(-8, np.int32)
    numbers = [*integers(zero_point_of(first), zero_point_of(second)), *scaling]
    return builder(
        "QUANTIZED_MUL", first, second, *numbers, *result_range(node), dtype=node.output.dtype
    )


def prelu(node: Node, builder: Decomposition) -> Value:
    source, slope = node.operands
    numbers = integers(
        zero_point_of(source),
        zero_point_of(slope),
        *quantize_multiplier(scale_of(source) / scale_of(node.output)),
        *quantize_multiplier(scale_of(source) * scale_of(slope) / scale_of(node.output)),
    )
    return builder("QUANTIZED_PRELU", source, slope, *numbers, *result_range(node))


def clamp(node: Node, builder: Decomposition) -> Value:
    source = node.input(0)
    steps = centered(builder, source, zero_point_of(source))
    factor = scale_of(source) / scale_of(node.output)
    return requantize(node, builder, steps, factor, activation=node.op)


def compare(node: Node, builder: Decomposition) -> Value:
    """Lower a comparison. Like LiteRT, round the real values to multiples of 1/256 first."""
    if node.input(0).dtype == np.int16 and node.op not in ("EQUAL", "NOT_EQUAL"):
        return builder(node.op, *node.operands, dtype=np.bool_)  # LiteRT orders raw int16 values.

    def comparable(value: Value) -> Value:
        numbers = integers(zero_point_of(value), *quantize_multiplier(scale_of(value)))
        return builder("COMPARABLE", value, *numbers, dtype=np.int32)

    return builder(node.op, *map(comparable, node.operands), dtype=np.bool_)
