"""Sample models of the image operators, which several tests share."""

import numpy as np


def without_ties(shape):
    """Returns values, exact in half, that are distinct within any 2,039 consecutive elements."""
    return (np.arange(np.prod(shape)) * 733 % 2039 - 1000).astype(np.float32).reshape(shape)


def pool_with_indices(x, height, width):
    """Returns the maxima, and their indices, of windows that tile the input."""
    b, h, w, c = x.shape
    tiles = x.reshape(b, h // height, height, w // width, width, c).transpose(0, 1, 3, 5, 2, 4)
    tiles = tiles.reshape(*tiles.shape[:4], -1)
    return [tiles.max(-1), tiles.argmax(-1).astype(np.float32)]


def tiling_window(height, width):
    return {"filter_height": height, "filter_width": width, "stride_h": height, "stride_w": width}
