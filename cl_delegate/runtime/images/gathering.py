"""Picks out the bytes of a frame that shrinking it will read, so that only those are uploaded.

Bilinear sampling reads at most two rows and two columns for each of the result's. For 1080p and a
small model that is a few per cent of the frame, and copying all of it would outlast the run.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.runtime.images import regions

# numpy gathers items of this many bytes in a fast loop, which it lacks for three.
_WORD = 8
# Above this share of a row's words, copying whole rows is quicker.
_MAX_SHARE_OF_WORDS = 0.3
# A pixel with less weight than this is not read.
_NO_WEIGHT = 1e-6


class Gather:
    """Copies the needed part of each frame of one shape, and says where its pixels then are.

    `offsets` has a number for each row of the frame, and then one for each column. The pixel is at
    the sum of the two. One that is left out gets the place of its nearest neighbour.
    """

    def __init__(
        self, shape: tuple[int, int, int], is_contiguous: bool, size: tuple[int, int], fit: str
    ) -> None:
        height, width, channels = shape
        (region,), pitch = regions.whole_frame(height, width), width * channels
        left_top, right_bottom = regions.positions(np.array([[0, 0], [1, 1]]), region, size, fit)
        columns = _sampled(left_top[0], right_bottom[0], size[0], width)
        self._rows = _sampled(left_top[1], right_bottom[1], size[1], height)
        self._words: NDArray[Any] | None = None

        starts = np.arange(width) * channels
        words = np.unique((starts[columns, None] + np.arange(channels)) // _WORD)
        is_sparse = len(words) * _WORD <= _MAX_SHARE_OF_WORDS * pitch
        if is_sparse and is_contiguous and pitch % _WORD == 0:
            self._words = (self._rows[:, None] * (pitch // _WORD) + words).ravel()
            kept = starts[columns[_nearest(columns, width)]]
            starts = np.searchsorted(words, kept // _WORD) * _WORD + kept % _WORD
            pitch = len(words) * _WORD
        self.size_in_bytes = len(self._rows) * pitch
        self.offsets = np.concatenate(
            [_nearest(self._rows, height) * pitch, starts], dtype=np.int32
        )

    def copy(self, frame: NDArray[np.uint8], block: NDArray[np.uint8]) -> None:
        # In its default mode, `take` would first fill a temporary array.
        if self._words is not None:
            frame.reshape(-1, _WORD).take(self._words, 0, block.reshape(-1, _WORD), "wrap")
        elif frame.flags.c_contiguous:
            frame.take(self._rows, 0, block.reshape(-1, *frame.shape[1:]), "wrap")
        else:
            block.reshape(-1, *frame.shape[1:])[...] = frame[self._rows]


def _sampled(start: float, end: float, count: int, length: int) -> NDArray[Any]:
    """Return the pixels that are read for `count` even samples between two positions on an axis."""
    at = start + (np.arange(count) + 0.5) * (end - start) / count - 0.5
    neighbours = np.concatenate([np.floor(at + _NO_WEIGHT), np.ceil(at - _NO_WEIGHT)])
    return np.unique(neighbours.clip(0, length - 1).astype(np.intp))


def _nearest(kept: NDArray[Any], length: int) -> NDArray[Any]:
    """Return, for each pixel of an axis, the position in `kept` of the nearest kept one."""
    return np.searchsorted((kept[:-1] + kept[1:]) / 2, np.arange(length))
