"""The formats of packed weights on the device. Each has a decoder in kernels/matmul."""

from __future__ import annotations

import dataclasses
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Value
from cl_delegate.ops.definition import Target

# Cached, since every variant and target asks, and each answer takes a pass over the weights.
_FITS_HALF_CACHE: weakref.WeakKeyDictionary[Value, dict[bool, bool]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class WeightFormat:
    """A format of weights: their `dtype` on the host, and the `bits` of each on the device."""

    dtype: str
    bits: int
    decoder: str

    @property
    def is_integer(self) -> bool:
        return self.dtype == "int8"

    @property
    def is_exact_in_half(self) -> bool:
        return self.bits <= 16

    @property
    def block_bytes(self) -> int:
        """The bytes in a 4x4 block of weights."""
        return 2 * self.bits

    def holds(self, number: int) -> bool:
        return -(1 << self.bits - 1) <= number < 1 << self.bits - 1

    def encode(self, weights: NDArray[Any]) -> NDArray[Any]:
        """Pack weights, which are already in reading order, as the decoder expects them."""
        return weights if self.bits >= 8 else pack_bits(weights.reshape(-1), self.bits)


FLOAT32 = WeightFormat("float32", 32, "matmul/decode_float.cl")
FLOAT16 = WeightFormat("float16", 16, "matmul/decode_half.cl")
# The narrowest first.
INTEGER_FORMATS = [
    WeightFormat("int8", 2, "matmul/decode_int2.cl"),
    WeightFormat("int8", 4, "matmul/decode_int4.cl"),
    WeightFormat("int8", 8, "matmul/decode_int8.cl"),
]


def format_for(weights: Value, zero_point: int, target: Target) -> WeightFormat:
    """Choose the narrowest format that holds constant weights and the zero point that pads them."""
    if weights.dtype == np.int8:
        fitting = (f for f in INTEGER_FORMATS if f.bits >= weights.stored_bits)
        return next((f for f in fitting if f.holds(zero_point)), INTEGER_FORMATS[-1])
    return FLOAT16 if _fits_half(weights, target) else FLOAT32


def pack_bits(numbers: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """Pack the int8 numbers of the last axis into bytes, with the first in the lowest bits."""
    count, stored = 8 // bits, numbers.view(np.uint8) & ((1 << bits) - 1)
    fields = (stored[..., position::count] << (position * bits) for position in range(count))
    return np.asarray(sum(fields), np.uint8)


def _fits_half(weights: Value, target: Target) -> bool:
    """Return whether to store weights in half: if they fit, and in float32 only if exactly."""
    if not (target.half or target.is_gpu):
        return False
    answers = _FITS_HALF_CACHE.setdefault(weights, {})
    if target.half not in answers:
        assert weights.data is not None
        answers[target.half] = (_is_within_half if target.half else _is_exact_in_half)(weights.data)
    return answers[target.half]


def _is_within_half(weights: NDArray[Any]) -> bool:
    return bool(np.abs(weights).max() <= np.finfo(np.float16).max)


def _is_exact_in_half(weights: NDArray[Any]) -> bool:
    flat = weights.reshape(-1)
    with np.errstate(over="ignore"):
        return all(np.array_equal(part.astype(np.float16), part) for part in (flat[:64], flat))
