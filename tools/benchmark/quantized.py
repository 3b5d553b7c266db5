from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tools import accuracy


def photo_pixels(photo: str, shape: Sequence[int]) -> NDArray[np.uint8]:
    with Image.open(accuracy.SHARED / "models" / "inputs" / photo) as image:
        pixels = image.convert("RGB").resize((shape[2], shape[1]), Image.Resampling.BILINEAR)
    return np.array(pixels)[np.newaxis]
