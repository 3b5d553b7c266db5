"""The error of a result relative to the reference."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.dtypes import without_bfloat16
from cl_delegate.graph import Value


@dataclasses.dataclass(frozen=True, order=True)
class Deviation:
    """The error of one tensor.

    `absolute` is the largest difference, in quantization steps if the tensor is quantized.
    `relative` is that divided by the reference's max-abs. For plain integers, which may be indices,
    `relative` is the fraction of elements that differ. A wrong shape, infinity or NaN makes all
    three errors infinite.
    """

    relative: float = 0.0
    absolute: float = 0.0
    root_mean_square: float = 0.0
    in_steps: bool = False


def deviation(found: NDArray[Any], right: NDArray[Any], value: Value) -> Deviation:
    in_steps = value.quantization is not None
    if found.shape != right.shape or found.dtype != right.dtype:
        return Deviation(math.inf, math.inf, math.inf, in_steps)
    found, right = without_bfloat16(found), without_bfloat16(right)
    with np.errstate(all="ignore"):
        differs = (found != right) & ((found == found) | (right == right))  # Two NaNs agree.
        if not differs.any():
            return Deviation(in_steps=in_steps)
        wide = np.result_type(right.dtype, np.float64)
        gaps = np.abs(found[differs].astype(wide) - right[differs].astype(wide))
        gaps[np.isnan(gaps)] = math.inf
        if right.dtype.kind not in "fc":
            gaps = np.maximum(gaps, 1)  # A double cannot tell large int64 values apart.
        absolute, spread = float(gaps.max()), math.sqrt(np.square(gaps).sum() / right.size)
    if right.dtype.kind not in "fc" and not in_steps:
        return Deviation(gaps.size / right.size, absolute, spread)
    zero = value.quantization.zero_points[0] if value.quantization else 0
    scale = max_abs(right.astype(wide) - zero)
    return Deviation(absolute / scale if scale else math.inf, absolute, spread, in_steps)


def max_abs(array: NDArray[Any]) -> float:
    """Return the largest finite magnitude."""
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def worst(deviations: Iterable[Deviation]) -> Deviation:
    return max(deviations, default=Deviation())
