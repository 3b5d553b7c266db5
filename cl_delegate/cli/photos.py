"""Conversion of a photo to a model's input."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from cl_delegate.dtypes import is_float
from cl_delegate.errors import InputError
from cl_delegate.runtime.images.formats import follows_metadata, image_axes
from cl_delegate.runtime.inputs import TensorInfo
from cl_delegate.tflite.metadata import TensorMetadata


@dataclasses.dataclass(frozen=True)
class Scaling:
    """The normalization (pixel - mean) / std, with one number each or one for each colour."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def is_finite(self) -> bool:
        return all(map(math.isfinite, self.mean + self.std)) and 0 not in self.std

    def fits(self, colours: int) -> bool:
        return {len(self.mean), len(self.std)} <= {1, colours}


DEFAULT_SCALING = Scaling((127.5,), (127.5,))


def parse_scaling(mean: str | None, std: str | None) -> Scaling | None:
    if mean is None and std is None:
        return None
    if mean is None or std is None:
        raise InputError("--mean and --std go together; --mean 0 --std 255 gives 0..1")
    try:
        scaling = Scaling(*(tuple(map(float, text.split(","))) for text in (mean, std)))
    except ValueError:
        raise InputError(f"--mean and --std take numbers, not {mean!r} and {std!r}") from None
    if not scaling.is_finite:
        raise InputError("--mean and --std must be finite, and --std cannot be zero")
    return scaling


def read_photo(path: Path) -> Image.Image:
    """Read a photo as 8-bit RGB, rotated by its EXIF data and composited over white."""
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored) or stored
            if image.mode.startswith("I"):  # Pillow would clip 16 bits instead of scaling them.
                levels = np.rint(np.clip(np.asarray(image), 0, 65535) / 257)
                image = Image.fromarray(levels.astype(np.uint8))
            elif image.mode == "F":
                raise InputError(f"{path} holds floats, whose range is unknown; save it as .npy")
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            return image.convert("RGB")
    except UnidentifiedImageError:
        raise InputError(
            f"{path} is neither a photo (JPEG, PNG, BMP, WebP) nor a .npy or .npz file"
        ) from None
    except InputError:
        raise
    except Exception as error:  # Pillow's decoders raise many exception types.
        raise InputError(f"cannot decode the photo {path}: {error}") from None


def require_photo_input(inputs: Sequence[TensorInfo], scaling: Scaling) -> None:
    if len(inputs) != 1:
        raise InputError(f"a photo is one input, and the model takes {len(inputs)}")
    photo_input(Image.new("RGB", (1, 1)), inputs[0], scaling, [], TensorMetadata())


def photo_input(
    image: Image.Image,
    wanted: TensorInfo,
    scaling: Scaling | None,
    notes: list[str],
    stated: TensorMetadata,
) -> NDArray[Any]:
    """Resize and scale a photo for an input, and describe any default choices in `notes`."""
    shape, signature = wanted.shape, wanted.shape_signature
    if (axes := image_axes(shape)) is None or shape[:-3] not in ((), (1,)):
        raise InputError(
            f"input {wanted.name!r} has the shape {shape}, which is not one photo; pass a .npy file"
        )
    # A dynamic size that is declared as 1 is a placeholder, so use the photo's own size.
    height, width = (
        own if (signature[axis], shape[axis]) == (-1, 1) else shape[axis]
        for axis, own in zip(axes, (image.height, image.width), strict=False)
    )
    channels = shape[axes.channels]
    colours = min(channels, 3)
    resized = image.convert("RGB" if colours == 3 else "L").resize(
        (width, height), Image.Resampling.BILINEAR
    )
    zero = wanted.quantization.zero_points[0] if wanted.quantization else 0
    pixels = np.full((height, width, channels), zero, wanted.dtype)
    levels = np.asarray(resized).reshape(height, width, colours)
    scaling = scaling or _stated_scaling(stated, wanted, colours, notes)
    pixels[..., :colours] = _scaled(levels, wanted, scaling, notes)
    if channels > colours:
        notes.append(f"The fourth channel of {wanted.name!r} is zero.")
    pixels = pixels.transpose(2, 0, 1) if axes.is_planar else pixels
    return pixels[None] if len(shape) == 4 else pixels


def _stated_scaling(
    stated: TensorMetadata, wanted: TensorInfo, colours: int, notes: list[str]
) -> Scaling | None:
    """Return the metadata's scaling, if it has one that applies."""
    if not (stated.mean or stated.std) or not follows_metadata(wanted):
        return None
    scaling = Scaling(stated.mean, stated.std)
    mean, std = (",".join(f"{number:g}" for number in row) for row in (stated.mean, stated.std))
    if not scaling.is_finite or not scaling.fits(colours):
        raise InputError(
            f"the model's metadata has the mean {mean!r} and the deviation {std!r}, which cannot "
            "scale this photo; give --mean and --std"
        )
    notes.append(f"Pixels are scaled as the model's metadata says: --mean {mean} --std {std}.")
    return scaling


def _scaled(
    levels: NDArray[Any], wanted: TensorInfo, scaling: Scaling | None, notes: list[str]
) -> NDArray[Any]:
    if wanted.dtype == np.uint8 and scaling is None:
        notes.append("Pixels are passed as they are, from 0 to 255.")
        return levels
    if wanted.dtype == np.int8 and scaling is None:
        notes.append("Pixels are passed less 128, from -128 to 127.")
        return levels.astype(np.int16) - 128
    quantization = wanted.quantization
    has_scale = quantization and len(quantization.scales) == 1 and quantization.scales[0] > 0
    if not is_float(wanted.dtype) and not has_scale:
        raise InputError(
            f"input {wanted.name!r} is {wanted.dtype}, so a photo cannot be scaled for it; "
            + ("leave out --mean and --std" if wanted.dtype.itemsize == 1 else "pass a .npy file")
        )
    if scaling is None:
        scaling = DEFAULT_SCALING
        notes.append("Pixels are scaled to -1..1, as by --mean 127.5 --std 127.5.")
    if not scaling.fits(levels.shape[2]):
        raise InputError(f"--mean and --std take one number, or {levels.shape[2]} for this model")
    real = (levels - np.array(scaling.mean, np.float32)) / np.array(scaling.std, np.float32)
    if quantization is None:
        return np.asarray(real)
    limits = np.iinfo(wanted.dtype)
    stored = np.rint(real / quantization.scales[0]) + quantization.zero_points[0]
    return np.asarray(np.clip(stored, limits.min, limits.max))
