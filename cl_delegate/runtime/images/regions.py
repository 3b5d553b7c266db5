"""The geometry of a frame's regions. kernels/image/prepare_frame.cl follows the same rules.

A region is its centre's x and y, its width, its height and its clockwise angle. Positions are in
pixels from the frame's top left corner, so the centre of the first pixel is at (0.5, 0.5).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.errors import InputError
from cl_delegate.runtime.foreign_arrays import host_view_of

FITS = ("stretch", "letterbox", "crop")
_FORM = "(centre_x, centre_y, width, height) in pixels, and optionally an angle in radians"

Box = tuple[int, int, int, int]  # The first column and row, and the last ones.


def require_region_shape(shape: tuple[int, ...]) -> None:
    if len(shape) not in (1, 2) or shape[-1] not in (4, 5):
        raise InputError(f"a region is {_FORM}. Give one or a list of them, not the shape {shape}.")


def checked_regions(given: Any) -> NDArray[np.float32]:
    """Return one region or several as rows of four or five numbers."""
    array = host_view_of(given, "a region")
    array = array.reshape(0, 4) if array.shape == (0,) else array
    require_region_shape(array.shape)
    if array.dtype.kind not in "iuf":
        raise InputError(f"a region is {_FORM}, not {given!r}")
    with np.errstate(over="ignore"):
        regions = array.astype(np.float32).reshape(-1, array.shape[-1])
    for region in regions.tolist():
        if not all(map(math.isfinite, region)) or min(region[2:4]) <= 0:
            raise InputError(f"a region needs finite numbers and a size above 0, not {region}")
    return regions


def whole_frame(height: int, width: int) -> NDArray[np.float32]:
    return np.array([[width / 2, height / 2, width, height]], np.float32)


def positions(
    fractions: NDArray[Any], region: NDArray[Any], size: tuple[int, int], fit: str
) -> NDArray[np.float64]:
    """Map (x, y), as fractions of an input whose `size` is (width, height), to the frame."""
    x, y, width, height, angle = [*region.tolist(), 0.0][:5]
    if fit != "stretch":
        step = (max if fit == "letterbox" else min)(width / size[0], height / size[1])
        width, height = step * size[0], step * size[1]
    cos, sin = math.cos(angle), math.sin(angle)
    axes = np.array([[cos * width, sin * width], [-sin * height, cos * height]])
    return np.asarray((fractions - 0.5) @ axes + (x, y))


def bounding_box(regions: NDArray[np.float32], height: int, width: int) -> Box:
    """Return the pixels that sampling the regions may read. That is at least one."""
    columns, rows = list[float](), list[float]()
    for region in regions.tolist():
        x, y, across, down, angle = [*region, 0.0][:5]
        cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
        # Interpolation reads up to one pixel further.
        reach_x, reach_y = (cos * across + sin * down) / 2 + 1, (sin * across + cos * down) / 2 + 1
        columns += x - reach_x, x + reach_x
        rows += y - reach_y, y + reach_y
    left, right = (int(min(max(end, 0), width - 1)) for end in (min(columns), max(columns)))
    top, bottom = (int(min(max(end, 0), height - 1)) for end in (min(rows), max(rows)))
    return left, top, right, bottom
