"""A sample model of the strided copy, in each of its forms."""

from tests.support import case


def copies(op, x):
    channels = x.shape[3]
    rows = op("TRANSPOSE", op("TANH", x), [2, 0, 1, 3])
    planes = op("TRANSPOSE", op("NEG", x), [0, 3, 1, 2])
    part = op("SLICE", op("ABS", x), [0, 1, 0, channels // 2], [2, 7, 11, -1])
    return [planes, part, rows]


VARIANT_SAMPLES = {"remap": lambda c: case(copies, (2, 9, 11, c))}
