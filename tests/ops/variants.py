"""Lists the kernel variants, with a sample model for each."""

import dataclasses
import importlib
from pathlib import Path

import numpy as np

from cl_delegate.compiler.select.selection import cheapest
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.conv import convolution
from cl_delegate.ops.elementwise import expressions
from tests.layers import attend, squeeze_and_excite
from tests.ops.image.samples import pool_with_indices, tiling_window, without_ties
from tests.support import case, weights

# A registered operator is tested in test_custom.py.
VARIANTS = {
    variant.name: variant
    for operator in REGISTRY.values()
    for variant in (*operator.variants, *expressions.VARIANTS)
    if variant.name != "custom"
}
HALF_ONLY = {"attention_pipelined"}
# The kernels that these variants run on a CPU, and on no GPU.
CPU_FILES = {"wide": "matmul/banded.cl", "depthwise": "conv/depthwise_segments.cl"}
# The samples.py of each family of operators offers cases for its variants, given the channels.
OFFERED = {
    name: make
    for path in sorted(Path(__file__).parent.glob("*/samples.py"))
    for name, make in getattr(
        importlib.import_module(f"tests.ops.{path.parent.name}.samples"), "VARIANT_SAMPLES", {}
    ).items()
}


def sample(name, channels):
    """Returns a case that needs the variant. Its tensors cross slices and tiles where they may."""
    if name in OFFERED:
        return OFFERED[name](channels)
    if name.endswith("pipelined") and channels <= 4:  # It takes only pairs of slices.
        channels += 4
    c, image = channels, (2, 9, 11, channels)
    filters = c if c <= 4 else 21

    def conv(size, **options):
        return lambda op, x: op(
            "CONV_2D", x, weights(filters, size, size, c), weights(filters), **options
        )

    def depthwise(op, x):
        c = x.shape[3]
        return op("DEPTHWISE_CONV_2D", x, weights(1, 3, 3, c), weights(c), depth_multiplier=1)

    def less(op, reduction, x):
        return op("SUB", x, op(reduction, x, [3], keep_dims=True))

    if name in ("batch_pipelined", "attention_pipelined"):  # Enough to fill a chain's work group.
        image = (1, 2, 70, c)
    if name == "row_statistics" and c == 1:  # One channel is no row to normalize.
        image = (2, 9, 11, 4)

    if name == "winograd":  # It takes only whole slices.
        c, filters = 4 * -(-c // 4), 4 * -(-filters // 4)
        return case(conv(3), (2, 9, 11, c))
    if name == "unpool":
        x = without_ties((2, 4, 6, c))
        maxima = np.repeat(np.repeat(pool_with_indices(x, 2, 2)[0], 2, 1), 2, 2)
        return case(
            lambda op, *inputs: op("MaxUnpooling2D", *inputs, **tiling_window(2, 2)),
            *pool_with_indices(x, 2, 2),
            expected=lambda *inputs: [np.where(x == maxima, x, 0)],
        )
    describe = {
        "elementwise": lambda op, x: op("MUL", op("LOGISTIC", x), weights(c)),
        "concat": lambda op, x: op("CONCATENATION", x, x, axis=2),
        "pool": lambda op, x: op("AVERAGE_POOL_2D", x, filter_width=3, filter_height=2),
        "reduce": lambda op, x: op("MEAN", x, [1, 2]),
        **dict.fromkeys(
            ["batch_matmul", "batch_direct", "batch_staged", "batch_mma"],
            lambda op, x: op("BATCH_MATMUL", op("TANH", x), x, adj_x=True),
        ),
        "batch_pipelined": lambda op, x: op("BATCH_MATMUL", op("TANH", x), x, adj_y=True),
        "arg_extreme": lambda op, x: op("ARG_MAX", x, [1]),
        "row_statistics": lambda op, x: less(op, "REDUCE_MAX", op("TANH", less(op, "MEAN", x))),
        **dict.fromkeys(
            ["attention", "attention_tiled", "attention_mma", "attention_pipelined"],
            lambda op, x: attend(op, x, op("TANH", x), x),
        ),
        "excitation": lambda op, x: squeeze_and_excite(op, x, hidden=3),
        "softmax": lambda op, x: op("SOFTMAX", x),
        "bilinear": lambda op, x: op("RESIZE_BILINEAR", x, [13, 7], half_pixel_centers=True),
        "nearest": lambda op, x: op("RESIZE_NEAREST_NEIGHBOR", x, [13, 7]),
        "transposed": lambda op, x: op(
            "TRANSPOSE_CONV", [2, 18, 11, c], weights(c, 3, 3, c), x, weights(c), stride_h=2
        ),
        "pointwise": conv(1),
        "depthwise": depthwise,
        **dict.fromkeys(
            ["naive", "matmul", "tiled", "direct", "wide", "mma", "pipelined"], conv(3, stride_w=2)
        ),
        **dict.fromkeys(
            ["separable", "separable_mma"], lambda op, x: conv(1)(op, depthwise(op, x))
        ),
        **dict.fromkeys(["expanded", "expanded_mma"], lambda op, x: depthwise(op, conv(1)(op, x))),
    }[name]
    return case(describe, image)


def forcing(name):
    """Returns the options that make a plan use the variant."""
    if name in convolution.VARIANT_NAMES:
        return {"conv_variant": name}

    def choose(node, choices):
        return cheapest(node, [c for c in choices if c.variant.name == name] or choices)

    return {"chooser": choose} | ({"precision": "f32_f16"} if name in HALF_ONLY else {})


def on_cpu(threads=2):
    """Returns a chooser that takes the kernel of a CPU with so many threads, on any device."""

    def choose(node, choices):
        own = next((c for c in choices if c.variant.name in CPU_FILES), None)
        if own is None:
            return cheapest(node, choices)
        target = dataclasses.replace(own.target, is_gpu=False, compute_units=threads)
        candidate = min(own.variant.candidates(node, target), key=lambda c: c.cycles)
        assert candidate.build().file == CPU_FILES[own.variant.name]
        return own._replace(candidate=candidate)

    return choose
