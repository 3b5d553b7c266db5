"""Sample models of the quantized operators, which several tests share."""

import numpy as np

from tests.ops.quantized_data import bias_for, filters, plain
from tests.support import Scaled, case


def inverted_residual(dtype):
    x, weights_type = plain((1, 9, 7, 6), dtype), dtype.replace("16", "8")

    def describe(op, source):
        def layer(name, y, shape, axis=0, **options):
            w = filters(shape, axis, weights_type)
            return op(name, y, w, bias_for(x, w), **options)

        y = layer("CONV_2D", source, (18, 1, 1, 6), fused_activation_function="RELU6")
        y = op("PAD", y, [[0, 0], [1, 1], [2, 0], [0, 0]])
        y = layer("DEPTHWISE_CONV_2D", y, (1, 3, 3, 18), 3, padding="VALID", depth_multiplier=1)
        return op("ADD", layer("CONV_2D", y, (6, 1, 1, 18)), source)

    return case(describe, x)


def dynamic_range(describe, stored, *inputs):
    """Returns a case whose oracle has dequantized weights. `describe` takes the weights last."""
    real = stored.real if isinstance(stored, Scaled) else stored.astype(np.float32)
    subject = case(lambda op, *xs: describe(op, *xs, stored), *inputs)
    subject.expected = case(lambda op, *xs: describe(op, *xs, real), *subject.inputs).oracle()
    return subject


VARIANT_SAMPLES = {
    "integer_pool": lambda c: case(
        lambda op, x: op("AVERAGE_POOL_2D", x, filter_width=3, filter_height=2),
        plain((2, 9, 11, c)),
    ),
    "integer_bilinear": lambda c: case(
        lambda op, x: op("RESIZE_BILINEAR", x, [13, 7], half_pixel_centers=True),
        plain((2, 9, 11, c), "uint8" if c % 2 else "int8"),
    ),
    "integer_product": lambda c: case(lambda op, x: op("REDUCE_PROD", x, [1]), plain((20, 3, c))),
}
