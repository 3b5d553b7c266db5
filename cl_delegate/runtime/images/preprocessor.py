"""Defines `ImagePreprocessor`, which turns a camera frame into a model's input in one kernel."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cl_delegate.cl.tensor_descriptor import MAX_ELEMENTS
from cl_delegate.driver.shutdown import would_deadlock
from cl_delegate.driver.startup import claim_driver
from cl_delegate.errors import InputError, one_of
from cl_delegate.runtime.foreign_arrays import host_view_of
from cl_delegate.runtime.images import formats, regions
from cl_delegate.runtime.images.sampler import Sampler, Shape
from cl_delegate.runtime.model import Model, environment_of_model
from cl_delegate.runtime.tensor import Tensor, environment_of, is_device_array, tensor

_ORDERS = ("RGB", "BGR")


class ImagePreprocessor:
    """Crops, rotates, resizes and scales uint8 frames for a model. Threads may share it.

    `mean` and `std` apply to pixels of 0 to 255, and by default are those of the model's metadata.
    `channel_order` is the frames' own, and the model gets RGB. `fit` is "stretch", "letterbox" or
    "crop". `fill` is the colour of bars, and of what lies outside the frame. `size` is the (height,
    width) for a model that takes any, and `index` says which of the model's inputs is the image.
    """

    def __init__(
        self,
        model: Model,
        *,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        channel_order: str = "RGB",
        fit: str = "stretch",
        fill: float | Sequence[float] = 0,
        size: Sequence[int] | None = None,
        index: int = 0,
    ) -> None:
        if not isinstance(model, Model):
            raise InputError(f"the model must come from `load`, and is a {type(model).__name__}")
        for name, given, choices in (
            ("channel_order", channel_order, _ORDERS),
            ("fit", fit, regions.FITS),
            ("index", index, range(len(model.inputs))),
        ):
            if not isinstance(given, str | int | np.integer) or given not in choices:
                raise InputError(f"{name} is one of {one_of(map(repr, choices))}, not {given!r}")
        if (mean is None) != (std is None):
            raise InputError("mean and std go together; mean=0 and std=255 give 0..1")
        wanted = model.inputs[index]
        if mean is None and formats.follows_metadata(wanted):
            stated = model.metadata.inputs[index]
            mean, std = (stated.mean, stated.std) if stated.mean or stated.std else (None, None)
        image = formats.image_format(wanted, size, mean, std)
        colour = formats.per_colour(fill, 3, "fill")
        if colour.min() < 0 or colour.max() > 255:
            raise InputError(f"fill is a colour with values from 0 to 255, not {fill!r}")
        self._size, self._fit = (image.width, image.height), fit
        self._environment, self._lock = environment_of_model(model), threading.RLock()
        self._sampler = Sampler(self._environment, image, fit, channel_order == "BGR", colour)

    def __call__(self, frame: Any, region: Any = None) -> Tensor:
        """Return the model's input for a frame or a region of it, without waiting.

        A region is (centre_x, centre_y, width, height) in the frame's pixels, and optionally a
        clockwise angle in radians. A list of regions gives a batch. The frame and the region may
        each be an array or a Tensor, and an array may be changed as soon as this returns.
        """
        pixels = frame if type(frame) is np.ndarray else self._as_ours(frame, "the frame")
        shape = _frame_shape(pixels)
        if pixels.shape != shape and isinstance(pixels, np.ndarray):
            pixels = pixels.reshape(shape)
        places = None if region is None else self._checked_regions(region)
        claim_driver()  # A fork copies a lock that is held, so this check must come first.
        if would_deadlock(self._lock):
            raise InputError("a signal handler or a finalizer interrupted a call of this object")
        with self._lock:
            return self._sampler(pixels, shape, places)

    def to_frame(self, points: ArrayLike, frame: Any, region: Any = None) -> NDArray[np.float32]:
        """Map points (x, y), as fractions of the model's input, to the pixels of the frame.

        `frame` and `region` are those of the call that made the input. With a list of regions,
        `points` has an entry for each.
        """
        if isinstance(frame, tuple):
            raise InputError(f"to_frame takes the frame itself, not a shape such as {frame}")
        height, width, _ = _frame_shape(self._as_ours(frame, "the frame"))
        fractions = host_view_of(points, "points")
        if fractions.shape[-1:] != (2,) or fractions.dtype.kind not in "iuf":
            raise InputError(f"points must end in an axis of x and y, not {fractions.shape}")
        given = regions.whole_frame(height, width)[0] if region is None else region
        given = host_view_of(self._as_ours(given, "a region"), "a region")
        places = regions.checked_regions(given)
        if given.ndim == 1 and given.size:
            return regions.positions(fractions, places[0], self._size, self._fit).astype(np.float32)
        if fractions.ndim < 2 or len(fractions) != len(places):
            raise InputError(f"{len(places)} regions do not fit points of {fractions.shape}")
        mapped = np.empty(fractions.shape, np.float32)
        for number, place in enumerate(places):
            mapped[number] = regions.positions(fractions[number], place, self._size, self._fit)
        return mapped

    def _as_ours(self, item: Any, role: str) -> NDArray[Any] | Tensor:
        if is_device_array(item):
            return tensor(item, device=self._environment)
        if isinstance(item, Tensor):
            if environment_of(item).queue is not self._environment.queue:
                raise InputError(f"{role} is a Tensor of another device or queue")
            return item
        mode = getattr(item, "mode", None)  # Pillow's. A palette would pass for grey levels.
        if isinstance(mode, str) and hasattr(item, "getpixel") and mode not in ("L", "RGB", "RGBA"):
            raise InputError(f"{role} is an image of the mode {mode}; call .convert('RGB') on it")
        return host_view_of(item, role)

    def _checked_regions(self, region: Any) -> NDArray[np.float32] | Tensor:
        given = self._as_ours(region, "a region")
        if not isinstance(given, Tensor):
            return regions.checked_regions(given)
        regions.require_region_shape(given.shape)
        if given.dtype != np.float32:
            raise InputError(f"a Tensor of regions must be float32, not {given.dtype}")
        return given


def _frame_shape(frame: NDArray[Any] | Tensor) -> Shape:
    if frame.dtype != np.uint8:
        raise InputError(f"a frame must be uint8, with values from 0 to 255, not {frame.dtype}")
    shape = frame.shape
    if len(shape) != 3:
        shape = (*shape, 1) if len(shape) == 2 else shape[1:] if shape[:1] == (1,) else ()
    if len(shape) != 3 or shape[2] not in formats.CHANNELS or not 0 < frame.size <= MAX_ELEMENTS:
        raise InputError(
            f"a frame is one image of (height, width, channels), with 1, 3 or 4 channels, not "
            f"{frame.shape}"
        )
    return shape[0], shape[1], shape[2]
