"""A large transposed convolution as an ordinary one, which the matrix-product kernels can run.

The convolution has a group of output channels for each position within a stride, and those groups
are then interleaved.
"""

import math
from collections.abc import Sequence

import numpy as np

from cl_delegate.graph import Node, Value
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.definition import ceil_div
from cl_delegate.ops.image.window import WindowAxis

# Below both, the extra copies cost more than the gathering kernel loses.
_MANY_PRODUCTS, _MANY_WEIGHTS = 1 << 23, 1 << 16
# The filter is padded to whole strides, which may enlarge it by up to this factor.
_MOST_GROWTH = 2.5


def as_convolution(
    node: Node, source: Value, weights: Value, bias: Value | None, window: Sequence[WindowAxis]
) -> list[Node] | None:
    """Return the replacement nodes, or None if the gathering kernel suits the node better."""
    (filters, height, width, channels), result = weights.shape, node.output
    strides = down, across = [axis.stride for axis in window]
    taps = [ceil_div(axis.kernel, axis.stride) for axis in window]
    if (
        weights.data is None
        or any(value.dtype != np.float32 for value in (source, weights, result))
        or (source.rows * weights.size < _MANY_PRODUCTS and weights.size < _MANY_WEIGHTS)
        or math.prod(taps) * math.prod(strides) > _MOST_GROWTH * height * width
        or not source.size
    ):
        return None
    whole = np.zeros((filters, taps[0] * down, taps[1] * across, channels), np.float32)
    whole[:, :height, :width] = weights.data
    phases = whole.reshape(filters, taps[0], down, taps[1], across, channels)[:, ::-1, :, ::-1]
    kernel = phases.transpose(2, 4, 0, 1, 3, 5).reshape(-1, *taps, channels)

    builder = Decomposition(node)
    amounts = [
        [count - 1 - a.pad // a.stride, ceil_div(a.size + a.pad, a.stride) - a.steps]
        for a, count in zip(window, taps, strict=True)
    ]
    padded = builder("PAD", source, [[0, 0], *amounts, [0, 0]])
    biases = bias and builder("TILE", bias, [down * across])
    value = builder("CONV_2D", padded, kernel, biases, padding="VALID", stride_h=1, stride_w=1)
    value.limits, (batch, lines, columns, _) = result.limits, value.shape
    if down == across > 1:
        value = builder("DEPTH_TO_SPACE", value, block_size=down)
    elif min(down, columns) > 1:
        value = builder.reshape(value, batch * lines, columns, down, across * filters)
        value = builder("TRANSPOSE", value, [0, 2, 1, 3])
    value = builder.reshape(value, batch, lines * down, columns * across, filters)
    if value.shape != result.shape:
        begin = [0, *(axis.pad % axis.stride for axis in window), 0]
        value = builder("SLICE", value, begin, list(result.shape))
    nodes = builder.finish([value])
    for part in nodes[:-1]:  # These hold the layer's own input and result, which may be halves.
        part.output.keep_float = result.keep_float
    return nodes
