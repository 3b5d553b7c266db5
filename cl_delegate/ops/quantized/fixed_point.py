"""Fixed-point arithmetic on the host, with the same rounding as kernels/lib/fixed_point.cl.

The functions take arrays, and hold 32-bit numbers in int64.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Integers = NDArray[np.int64]

INT32_MAX = 2**31 - 1


def round_away(x: ArrayLike) -> NDArray[Any]:
    """Round to the nearest integer, with ties away from zero."""
    whole = np.trunc(x)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole))


def quantize_multiplier(real: ArrayLike) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Split a non-negative factor into a multiplier with 31 fractional bits and a shift."""
    fraction, shift = np.frexp(np.minimum(np.asarray(real, np.float64), INT32_MAX))
    multiplier = round_away(fraction * 2**31)
    carries = multiplier == 2**31
    multiplier, shift = np.where(carries, 2**30, multiplier), shift + carries
    matters = shift >= -31
    return np.asarray(multiplier * matters, np.int32), np.asarray(shift * matters, np.int32)


def high_multiply(a: ArrayLike, b: ArrayLike, bits: int = 31) -> Integers:
    """Return a * b / 2**bits, with ties rounded up."""
    product = np.asarray(a, np.int64) * np.asarray(b, np.int64)
    return np.asarray(np.minimum((product + (1 << (bits - 1))) >> bits, (1 << bits) - 1))


def rounding_shift(x: ArrayLike, count: int) -> Integers:
    """Return x / 2**count, with ties rounded away from zero."""
    x = np.asarray(x, np.int64)
    return np.asarray(np.sign(x) * ((np.abs(x) + (1 << count >> 1)) >> count))


def saturating_shift(x: ArrayLike, count: int, bits: int = 31) -> Integers:
    return np.asarray(np.clip(np.asarray(x, np.int64) << count, -(1 << bits), (1 << bits) - 1))


def rescale(x: ArrayLike, real: ArrayLike) -> Integers:
    """Multiply x by one non-negative factor, rounding twice as LiteRT does."""
    multiplier, shift = map(int, quantize_multiplier(real))
    product = high_multiply(saturating_shift(x, max(shift, 0)), multiplier)
    return rounding_shift(product, max(-shift, 0))


def exp_of_negative(x: ArrayLike, integer_bits: int) -> Integers:
    """Return exp(x) for x <= 0 as gemmlowp does.

    x has `integer_bits` integer bits, at most 5. The result has 31 fractional bits.
    """
    x, quarter = np.asarray(x, np.int64), 1 << (29 - integer_bits)
    last_quarter = (x & (quarter - 1)) - quarter
    result = _exp_near_zero(last_quarter << integer_bits)
    for bit in range(integer_bits + 2):
        factor = round(math.exp(-(2.0**bit) / 4) * 2**31)
        result = np.where(
            (last_quarter - x) & (quarter << bit), high_multiply(result, factor), result
        )
    return np.where(x == 0, INT32_MAX, result)


def _exp_near_zero(x: Integers) -> Integers:
    """Return exp(x) for x in [-1/4, 0), by a fourth-order Taylor series around -1/8."""
    at_centre, third = round(math.exp(-1 / 8) * 2**31), round(2**31 / 3)
    x = x + (1 << 28)
    square = high_multiply(x, x)
    higher = rounding_shift(high_multiply(square, square), 2) + high_multiply(square, x)
    series = x + rounding_shift(high_multiply(higher, third) + square, 1)
    return at_centre + high_multiply(at_centre, series)
