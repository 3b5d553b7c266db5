"""Tables of the 16-bit logistic and tanh, with the roundings of LiteRT's fixed-point library."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from cl_delegate.ops.quantized.fixed_point import (
    Integers,
    high_multiply,
    rounding_shift,
    saturating_shift,
)

_ONE = 32767
_INPUTS = np.arange(-32768, 32768)


def _constant(number: float, integer_bits: int = 0) -> int:
    return round(number * (1 << (15 - integer_bits)))


_times = functools.partial(high_multiply, bits=15)
_doubled = functools.partial(saturating_shift, bits=15)


def _exp_of_negative(x: Integers, integer_bits: int) -> Integers:
    """Return exp(x) for x <= 0, as a series for x modulo 1/4 times a factor per higher bit."""
    fraction_bits = 15 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    last_quarter = (x & (quarter - 1)) - quarter
    t = _doubled(last_quarter, integer_bits) + _constant(1 / 8)
    square = _times(t, t)
    higher = _times(rounding_shift(_times(square, square), 2) + _times(square, t), _constant(1 / 3))
    centre = _constant(math.exp(-1 / 8))
    result = np.minimum(centre + _times(centre, t + rounding_shift(higher + square, 1)), _ONE)
    for exponent in range(-2, min(integer_bits, 5)):
        has_bit = (last_quarter - x) >> (fraction_bits + exponent) & 1
        result = np.where(has_bit, _times(result, _constant(math.exp(-(2.0**exponent)))), result)
    return np.where(x == 0, _ONE, np.where(x < -(32 << fraction_bits), 0, result))


def _two_over_one_plus(x: Integers) -> Integers:
    """Return 2 / (1 + x) with two integer bits, by three Newton steps."""
    half_divisor = rounding_shift(x + _ONE, 1)
    guess = _constant(48 / 17, 2) + _times(half_divisor, _constant(-32 / 17, 2))
    for _ in range(3):
        error = _constant(1, 2) - _times(half_divisor, guess)
        guess = guess + _doubled(_times(guess, error), 2)
    return guess


@functools.cache
def logistic_table() -> NDArray[np.int16]:
    """Return the logistic of every int16 with three integer bits, lowest first."""
    positive = _doubled(_two_over_one_plus(_exp_of_negative(-np.abs(_INPUTS), 3)), 1)
    table = np.where(_INPUTS == 0, 1 << 14, np.where(_INPUTS > 0, positive, _ONE - positive))
    return table.astype(np.int16)


@functools.cache
def tanh_table(integer_bits: int) -> NDArray[np.int16]:
    exponential = _exp_of_negative(-np.abs(_INPUTS), integer_bits + 1)
    magnitude = _doubled(_two_over_one_plus(exponential) - _constant(1, 2), 2)
    return np.asarray(np.sign(_INPUTS) * magnitude, np.int16)
