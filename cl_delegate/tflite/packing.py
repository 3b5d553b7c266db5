"""Packing and unpacking of 2-bit and 4-bit integers. Each byte is filled from its low bits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def unpack_bits(stored: NDArray[np.uint8], bits: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a vector of int8 or uint8 with each of the integers that the bytes hold."""
    at_top = np.stack([stored << shift for shift in range(8 - bits, -1, -bits)], -1)
    return np.asarray(at_top.view(dtype) >> (8 - bits)).reshape(-1)


def pack_bits(numbers: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """Return the bytes that hold an array of int8 or uint8. Zeros fill the last byte."""
    per_byte = 8 // bits
    fields = np.pad(numbers.ravel().view(np.uint8) & (2**bits - 1), (0, -numbers.size % per_byte))
    shifted = fields.reshape(-1, per_byte) << np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray(np.bitwise_or.reduce(shifted, axis=1), np.uint8)
