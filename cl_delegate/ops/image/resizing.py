"""Bilinear and nearest-neighbour resizing, and resampling at given coordinates."""

import dataclasses

import numpy as np

from cl_delegate.graph import Node, Shape
from cl_delegate.ops.definition import (
    KernelCall,
    Operator,
    Target,
    only_variant,
    require,
    require_rank,
    tiles_of_slices,
)
from cl_delegate.ops.element_types import EVERY_TYPE, FLOATS
from cl_delegate.ops.movement.remap import slice_call


@dataclasses.dataclass(frozen=True)
class ResizeOptions:
    align_corners: bool = False
    half_pixel_centers: bool = False


def _infer(node: Node) -> list[Shape]:
    source, size = node.input(0), node.integers(1)
    require_rank(source, 4, "input")
    require(len(size) == 2 and min(size) > 0, f"its new size is {size}")
    require(source.shape[1] and source.shape[2], "its input has no pixels")
    both = node.options.align_corners and node.options.half_pixel_centers
    require(
        not (both and node.op == "RESIZE_BILINEAR"),
        "align_corners and half_pixel_centers exclude each other",
    )
    return [(source.shape[0], *size, source.shape[3])]


def _resize(node: Node, target: Target) -> KernelCall:
    def scale(axis: int) -> float:
        old, new = node.input(0).shape[axis], node.output.shape[axis]
        corner = int(node.options.align_corners and new > 1)
        return float(np.float32(old - corner) / np.float32(new - corner))

    return KernelCall(
        file="image/resize_bilinear.cl"
        if node.op == "RESIZE_BILINEAR"
        else "image/resize_nearest.cl",
        tiles=tiles_of_slices(node.output, target),
        reads={"src": node.input(0)},
        writes={"dst": node.output},
        ints={"align_corners": int(node.options.align_corners)},
        floats={
            "scale_y": scale(1),
            "scale_x": scale(2),
            "centre": 0.5 * node.options.half_pixel_centers,
        },
    )


def _infer_resampler(node: Node) -> list[Shape]:
    source, warp = node.operands
    require_rank(source, 4, "input")
    fits = len(warp.shape) == 4 and (warp.shape[0], warp.channels) == (source.shape[0], 2)
    require(
        fits, f"{warp.shape} is not an x and a y for each pixel of a batch of {source.shape[0]}"
    )
    return [(*warp.shape[:3], source.channels)]


def _resample(node: Node, target: Target) -> KernelCall:
    return slice_call("image/resample.cl", node, target, ["src", "warp"])


OPERATORS = (
    *(
        Operator(
            name=name,
            infer=_infer,
            inputs=2,
            options=ResizeOptions,
            types=types,
            static_inputs=[1],
            variants=only_variant(variant, _resize),
        )
        for name, variant, types in (
            ("RESIZE_BILINEAR", "bilinear", FLOATS),
            ("RESIZE_NEAREST_NEIGHBOR", "nearest", EVERY_TYPE),
        )
    ),
    Operator(
        name="Resampler",
        infer=_infer_resampler,
        inputs=2,
        types=FLOATS,
        variants=only_variant("resample", _resample),
        custom=True,
        limits="bilinear, with zeros outside the image",
    ),
)
