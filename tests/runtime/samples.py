"""Small models that several tests of the runtime load."""

import numpy as np

import cl_delegate as cld
from tests.support import case, noise, weights


def network(side=8):
    """Returns a case with weights, an arena, several launches and two outputs."""

    def describe(op, x):
        hidden = op("CONV_2D", x, weights(8, 1, 1, 8), weights(8))
        pooled = op("AVERAGE_POOL_2D", hidden, filter_width=2, filter_height=2)
        return [op("ADD", pooled, x), op("MEAN", hidden, [1, 2])]

    return case(describe, (1, side, side, 8))


# The large one's input and output are zero-copy or mapped, as the device allows.
SMALL, LARGE = network(), network(72)


def assert_same(found, wanted):
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(np.asarray(one), other, strict=True)


W, B = weights(6, 5), weights(6)
X, Y = noise((3, 5)), noise((3, 6))


def two_by_two(batch=3):
    builder = cld.ModelBuilder()
    x, y = builder.input((batch, 5), name="x"), builder.input((batch, 6), name="y")
    product = builder.op("FULLY_CONNECTED", x, W, B)
    return builder.build({"total": builder.op("ADD", product, y), "negated": builder.op("NEG", y)})


def expected(x, y):
    return [x @ W.T + B + y, -y]
