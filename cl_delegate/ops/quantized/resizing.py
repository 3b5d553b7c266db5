"""RESIZE_BILINEAR on stored integers. The host computes the positions, rounded as in LiteRT."""

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.definition import KernelCall, Operator, Target, only_variant, tiles_of_slices
from cl_delegate.ops.image.resizing import ResizeOptions
from cl_delegate.ops.quantized.scales import QUANTIZED_TYPES


def bilinear(node: Node, builder: Decomposition) -> Value:
    return builder("INTEGER_RESIZE_BILINEAR", *node.operands, **vars(node.options))


def _infer(node: Node) -> list[Shape]:
    batch, _, _, channels = node.input(0).shape
    return [(batch, *node.integers(1), channels)]


def _neighbours(node: Node, axis: int) -> NDArray[np.int32]:
    """Return (low index, high index, weight, 0) for each output position along `axis`."""
    size, count = node.input(0).shape[axis], node.output.shape[axis]
    corner, centred = int(node.options.align_corners and count > 1), node.options.half_pixel_centers
    old, new = size - corner, count - corner
    if node.output.dtype == np.uint8:
        scale, centre = np.float32(old) / np.float32(new), np.float32(0.5 * centred)
        at = (np.arange(count, dtype=np.float32) + centre) * scale - centre
        low, high = np.clip(np.floor(at), 0, size - 1), np.ceil(at)
        weight = (at - low).view(np.int32)
    else:
        step = (1024 * old + new // 2) // new
        fixed = np.arange(count) * step + (step // 2 - 512) * centred
        # The rounded step can carry a position past the last pixel.
        fixed = np.minimum(fixed, 1024 * size)
        low, high = np.clip(fixed >> 10, 0, size - 1), (fixed + 1023) >> 10
        weight = fixed - 1024 * low
    columns = (low, np.clip(high, 0, size - 1), weight, np.zeros(count))
    return np.stack([column.astype(np.int32) for column in columns], -1)


def _resize(node: Node, target: Target) -> KernelCall:
    return KernelCall(
        file="image/resize_bilinear_integer.cl",
        tiles=tiles_of_slices(node.output, target),
        reads={"src": node.input(0)},
        writes={"dst": node.output},
        packed={"lines": _neighbours(node, 1), "columns": _neighbours(node, 2)},
        defines={"FLOAT_WEIGHTS": node.output.dtype == np.uint8},
    )


OPERATORS = (
    Operator(
        name="INTEGER_RESIZE_BILINEAR",
        infer=_infer,
        inputs=2,
        options=ResizeOptions,
        types=QUANTIZED_TYPES,
        static_inputs=[1],
        variants=only_variant("integer_bilinear", _resize),
        internal=True,
    ),
)
