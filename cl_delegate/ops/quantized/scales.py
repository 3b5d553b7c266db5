"""Scales and zero points: their validation, and conversions on the host."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cl_delegate.dtypes import is_float
from cl_delegate.graph import Node, Value
from cl_delegate.ops.definition import refuse_if, require
from cl_delegate.ops.quantized import blockwise
from cl_delegate.ops.quantized.fixed_point import round_away

# Arithmetic on any other type ignores scales, as LiteRT's does.
QUANTIZED_TYPES = ("int8", "uint8", "int16")
# The output range of each clamping activation, in real values.
CLAMPS = {
    "NONE": (-np.inf, np.inf),
    "RELU": (0, np.inf),
    "RELU6": (0, 6),
    "RELU_0_TO_1": (0, 1),
    "RELU_N1_TO_1": (-1, 1),
}


def is_quantized(value: Value) -> bool:
    return value.quantization is not None and value.dtype.name in QUANTIZED_TYPES


def is_per_channel(value: Value) -> bool:
    return value.quantization is not None and len(value.quantization.scales) > 1


def scale_of(value: Value) -> float:
    assert value.quantization is not None
    return value.quantization.scales[0]


def zero_point_of(value: Value) -> int:
    return 0 if value.quantization is None else value.quantization.zero_points[0]


def broadcast_scales(value: Value) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    """Return the scales and the zero points, in shapes that broadcast to the tensor's."""
    quantization = value.quantization
    assert quantization is not None

    def along_axis(numbers: tuple[float, ...], dtype: type) -> NDArray[Any]:
        array: NDArray[Any] = np.array(numbers, dtype)
        if (array == array[0]).all():
            return array[:1].reshape(())
        return array.reshape(-1, *[1] * (len(value.shape) - 1 - quantization.axis))

    return along_axis(quantization.scales, np.float32), along_axis(
        quantization.zero_points, np.int32
    )


def limits_of(value: Value) -> tuple[int, int]:
    limits = np.iinfo(value.dtype)
    return limits.min, limits.max


def saturated(steps: ArrayLike, value: Value) -> NDArray[Any]:
    """Add the tensor's zero point to `steps`, and saturate to its type. NaN counts as 0 steps."""
    stored = np.nan_to_num(np.asarray(steps, np.float64)) + broadcast_scales(value)[1]
    return np.asarray(np.clip(stored, *limits_of(value)), value.dtype)


def quantized(real: ArrayLike, value: Value) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        steps = round_away(np.asarray(real, np.float32) / broadcast_scales(value)[0])
    return saturated(steps, value)


def dequantized(value: Value) -> NDArray[np.float32]:
    assert value.data is not None
    if value.blocks is not None:
        return blockwise.dequantize_on_host(value)
    if is_float(value.dtype):
        return value.data.astype(np.float32)
    require_valid_scales(value)
    scales, zero_points = broadcast_scales(value)
    steps = value.data - zero_points.astype(np.int64) if zero_points.any() else value.data
    with np.errstate(over="ignore"):
        return np.asarray(steps.astype(np.float32) * scales)


def activation_of(node: Node) -> str:
    return str(getattr(node.options, "fused_activation_function", "NONE"))


def stored_range(activation: str, value: Value) -> tuple[int, int]:
    """Return the lowest and highest stored integer that a clamping activation can give."""
    if activation == "NONE":
        return limits_of(value)
    low, high = quantized(CLAMPS[activation], value)
    return int(low), int(high)


def require_valid_scales(value: Value) -> None:
    """Raise ModelError if the tensor's scales or zero points are invalid.

    A constant may have some zero scales, which converters give to all-zero channels of weights.
    """
    quantization, tensor = value.quantization, f"its {value.dtype} tensor {value.name!r}"
    require(quantization and value.dtype.kind in "iu", f"{tensor} has no scale")
    assert quantization is not None
    scales = np.array(quantization.scales)
    zero_is_valid = value.data is not None and scales.any()
    wrong = scales[~(np.isfinite(scales) & ((scales > 0) | ((scales == 0) & zero_is_valid)))]
    require(not wrong.size, f"{tensor} has the scale {next(iter(wrong), 0):g}")
    low, high = limits_of(value)
    for zero_point in (min(quantization.zero_points), max(quantization.zero_points)):
        fits = max(low, -(2**31)) <= zero_point <= min(high, 2**31 - 1)
        require(fits, f"{tensor} has the zero point {zero_point}, which is out of its range")


def require_scale_for_each_channel(value: Value, shape: tuple[int, ...]) -> None:
    """Raise ModelError if per-channel scales do not fit `shape`, as can happen after a resize."""
    if value.quantization is not None and is_per_channel(value):
        count, axis = len(value.quantization.scales), value.quantization.axis
        fits = axis < len(shape) and shape[axis] == count
        require(fits, f"the {count} scales of its tensor {value.name!r} do not fit {shape}")


def require_one_scale(value: Value) -> None:
    require_valid_scales(value)
    refuse_if(is_per_channel(value), f"its tensor {value.name!r} has a scale for each channel")
