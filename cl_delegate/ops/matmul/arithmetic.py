"""The choice of how the portable schedules multiply: in full width, in half, or by dot products."""

from __future__ import annotations

import enum
import weakref

import numpy as np

from cl_delegate.graph import Node, Value
from cl_delegate.ops.definition import KernelCall, Target

# The most slices of the depth that are summed in half before they join a float total.
RUN_SLICES = 8
# With larger weights, a run could overflow on inputs of 256, which are taken to be ordinary.
_MAX_HALF_WEIGHT = float(np.finfo(np.float16).max) / (4 * RUN_SLICES * 256)
# A result that is kept in float may have any scale. A largest weight within these bounds keeps the
# products near the range of the input, which is in half anyway.
_NEUTRAL_WEIGHTS = 2.0**-5, 1.0
_LARGEST_CACHE = weakref.WeakKeyDictionary[Value, float]()


class Arithmetic(enum.Enum):
    WIDE = enum.auto()  # In the type of the sums.
    HALVES = enum.auto()
    BYTES = enum.auto()


def arithmetic_for(layer: Node, target: Target) -> Arithmetic:
    """Choose for a layer with constant weights. Sums that may not fit half stay in float."""
    source, weights, result = layer.input(0), layer.input(1), layer.output
    if source.dtype.kind != "f":
        is_bytes = source.dtype.itemsize == 1 and weights.dtype == np.int8
        has_dots = target.capabilities.integer_dot_products
        return Arithmetic.BYTES if is_bytes and has_dots else Arithmetic.WIDE
    in_half = target.half and target.half_sums and weights.dtype.kind == "f"
    is_deep = weights.size >= target.least_half_depth * weights.shape[0]
    least, most = _NEUTRAL_WEIGHTS if result.keep_float else (0, _MAX_HALF_WEIGHT)
    is_safe = in_half and is_deep and least <= _largest(weights) <= most
    return Arithmetic.HALVES if is_safe else Arithmetic.WIDE


def _largest(weights: Value) -> float:
    if weights not in _LARGEST_CACHE:
        assert weights.data is not None
        _LARGEST_CACHE[weights] = float(np.abs(weights.data).max())
    return _LARGEST_CACHE[weights]


def attach_arithmetic(call: KernelCall, arithmetic: Arithmetic) -> None:
    """Add the switches of kernels/matmul/multiply.cl, and the file that they need."""
    in_half, in_bytes = arithmetic is Arithmetic.HALVES, arithmetic is Arithmetic.BYTES
    call.defines |= {"HALF_SUMS": in_half, "BYTE_PRODUCTS": in_bytes}
    if in_half:
        call.parts.insert(0, "matmul/multiply_halves.cl")
        call.defines["RUN_SLICES"] = RUN_SLICES
    elif in_bytes:
        call.parts.insert(0, "matmul/multiply_bytes.cl")
