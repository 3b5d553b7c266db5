"""Sample models of the detection operators, which several tests share."""

import numpy as np

from tests.support import case


def distinct(*shape, seed=0):
    """Returns distinct scores in (0, 1), exact in half. LiteRT's order among ties is arbitrary."""
    size = int(np.prod(shape))
    return ((1 + np.random.default_rng(seed).permutation(size)) / 2048).astype("f4").reshape(shape)


def boxes_of(count, seed=0):
    """Returns boxes by any two corners, on a grid where no overlap is near a tested threshold."""
    corner = np.random.default_rng(seed).integers(0, 6, (count, 2))
    sides = np.random.default_rng(seed + 1).choice([-4, -3, 3, 4, 5], (count, 2))
    return np.concatenate([corner, corner + sides], 1).astype(np.float32)


def suppression(count, most, sigma=None, limits=(0.4567, 0.004)):
    def describe(op, boxes, scores):
        if sigma is None:
            return op("NON_MAX_SUPPRESSION_V4", boxes, scores, most, *limits)
        return op("NON_MAX_SUPPRESSION_V5", boxes, scores, most, *limits, sigma)

    return case(describe, boxes_of(count), distinct(count))


VARIANT_SAMPLES = {
    "select_boxes": lambda channels: suppression(40 * channels, 9, 0.0),
}
