"""Describes how a model wants its images: their layout, and the numbers that stand for pixels."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cl_delegate.errors import InputError, one_of
from cl_delegate.runtime.inputs import TensorInfo

CHANNELS = (1, 3, 4)
_TYPES = ("float32", "float16", "uint8", "int8", "int16")


class ImageAxes(NamedTuple):
    height: int
    width: int
    channels: int

    @property
    def is_planar(self) -> bool:
        return self.channels < self.height


def image_axes(shape: tuple[int, ...]) -> ImageAxes | None:
    """Find the axes of HWC, BHWC or BCHW, or return None if the shape is not an image's."""
    if len(shape) in (3, 4) and shape[-1] in CHANNELS:
        return ImageAxes(-3, -2, -1)
    return ImageAxes(-2, -1, -3) if len(shape) == 4 and shape[1] in CHANNELS else None


def follows_metadata(wanted: TensorInfo) -> bool:
    """Return whether the metadata's scaling applies. By its rules, uint8 takes plain pixels."""
    return wanted.dtype.kind not in "iu" or (bool(wanted.quantization) and wanted.dtype != np.uint8)


@dataclasses.dataclass(frozen=True)
class ImageFormat:
    """Describes a model's input, whose channels hold `pixel * scale + offset`."""

    height: int
    width: int
    channels: int
    is_planar: bool
    has_batch: bool
    dtype: np.dtype[Any]
    scale: NDArray[np.float32]
    offset: NDArray[np.float32]

    def shape(self, batch: int) -> tuple[int, ...]:
        pixels = self.height, self.width
        image = (self.channels, *pixels) if self.is_planar else (*pixels, self.channels)
        return (batch, *image) if self.has_batch or batch != 1 else image


def image_format(wanted: TensorInfo, size: Any, mean: Any, std: Any) -> ImageFormat:
    """Describe an input. `mean` and `std` are None for an integer input that takes plain pixels."""
    if (axes := image_axes(wanted.shape)) is None:
        raise InputError(f"input {wanted.name!r} has the shape {wanted.shape}, which is no image")
    if wanted.dtype.name not in _TYPES:
        raise InputError(f"input {wanted.name!r} is {wanted.dtype}; images are {one_of(_TYPES)}")
    channels = wanted.shape[axes.channels]
    scale, offset = _encoding(wanted, min(channels, 3), mean, std)
    height, width = _size(wanted, axes, size)
    has_batch = len(wanted.shape) == 4
    return ImageFormat(
        height, width, channels, axes.is_planar, has_batch, wanted.dtype, scale, offset
    )


def per_colour(numbers: Any, colours: int, name: str) -> NDArray[np.float64]:
    try:
        array = np.broadcast_to(np.asarray(numbers, np.float64), colours)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not np.isfinite(array).all():
        choice = "one finite number" + ", or one for each of R, G and B" * (colours == 3)
        raise InputError(f"{name} must be {choice}, not {numbers!r}")
    return array


def _size(wanted: TensorInfo, axes: ImageAxes, size: Any) -> tuple[int, int]:
    declared = [(wanted.shape[axis], wanted.shape_signature[axis]) for axis in axes[:2]]
    if size is None:
        if any(own <= 1 and fixed == -1 for own, fixed in declared):  # It is a placeholder.
            raise InputError(f"input {wanted.name!r} takes any size; give size=(height, width)")
        size = [own for own, _ in declared]
    try:
        height, width = map(operator.index, size)
    except (TypeError, ValueError):
        height = width = 0
    if min(height, width) < 1:
        raise InputError(f"size is a height and a width in pixels, not {size!r}")
    if declared[0][1] not in (-1, height) or declared[1][1] not in (-1, width):
        raise InputError(f"input {wanted.name!r} has the shape {wanted.shape}, not the size {size}")
    return height, width


def _encoding(
    wanted: TensorInfo, colours: int, mean: Any, std: Any
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the scale and the offset of four channels. A fourth channel is always zero."""
    step, zero = 1.0, 0
    if has_scale := wanted.quantization and wanted.quantization.scales[0] > 0:
        assert wanted.quantization is not None
        if len(wanted.quantization.scales) > 1:
            raise InputError(f"input {wanted.name!r} has a scale for each channel")
        step, zero = wanted.quantization.scales[0], wanted.quantization.zero_points[0]
    scale, offset = np.zeros(4, np.float32), np.full(4, zero, np.float32)
    if mean is None and wanted.dtype.itemsize == 1:
        scale[:colours], offset[:colours] = 1, np.iinfo(wanted.dtype).min
        return scale, offset
    if mean is None:
        raise InputError(
            f"the model's metadata does not say how to scale input {wanted.name!r}. Give mean and "
            "std for pixels of 0 to 255: 0 and 255 give 0..1, and 127.5 and 127.5 give -1..1."
        )
    if wanted.dtype.kind != "f" and not has_scale:
        raise InputError(
            f"input {wanted.name!r} is {wanted.dtype} and has no scale, so it cannot be scaled"
        )
    means, deviations = per_colour(mean, colours, "mean"), per_colour(std, colours, "std")
    if not deviations.all():
        raise InputError("std cannot be zero")
    scale[:colours], offset[:colours] = 1 / (deviations * step), zero - means / (deviations * step)
    return scale, offset
