"""MediaPipe's operators that crop a feature map around landmarks, and map the results back.

They pass a 4 x 4 matrix, whose first two rows take a position in the crop to one in the map.
"""

import dataclasses

import numpy as np

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.definition import (
    KernelCall,
    Operator,
    Target,
    only_variant,
    refuse_if,
    require,
    require_rank,
)
from cl_delegate.ops.movement.remap import slice_call

_ONLY_VERSION_2 = "version 2, as in the face mesh with attention"


@dataclasses.dataclass(frozen=True)
class CropOptions:
    output_height: int = 0
    output_width: int = 0


@dataclasses.dataclass(frozen=True)
class MatrixOptions(CropOptions):
    subset_idxs: tuple[int, ...] = ()
    left_rotation_idx: int = 0
    right_rotation_idx: int = 0
    target_rotation_radians: float = 0.0
    scale_x: float = 0.0
    scale_y: float = 0.0


def _require_landmarks(landmarks: Value, coordinates: tuple[int, ...]) -> None:
    refuse_if(len(landmarks.shape) == 4, "its landmarks have rank 4, as in version 1 of it")
    require_rank(landmarks, 3, "landmarks")
    require(
        landmarks.channels in coordinates, f"its landmarks have {landmarks.channels} coordinates"
    )


def _require_matrices(node: Node) -> None:
    source, matrix = node.operands
    batch = source.shape[0]
    fits = matrix.shape[-2:] == (4, 4) and matrix.size == 16 * batch
    require(fits, f"{matrix.shape} is not a 4 x 4 matrix for each of a batch of {batch}")


def _crop_size(options: CropOptions) -> tuple[int, int]:
    size = options.output_height, options.output_width
    require(min(size) > 0, f"its output size is {size}")
    return size


def _infer_matrix(node: Node) -> list[Shape]:
    landmarks, options = node.input(0), node.options
    _require_landmarks(landmarks, (3,))
    _crop_size(options)
    scales = options.scale_x, options.scale_y
    require(all(scale > 0 for scale in scales), f"its scales are {scales}")
    require(options.subset_idxs, "its subset of landmarks is empty")
    batch, count, _ = landmarks.shape
    for index in (options.left_rotation_idx, options.right_rotation_idx, *options.subset_idxs):
        require(0 <= index < count, f"it names landmark {index}, and has {count}")
    return [(batch, 4, 4)]


def _matrix(node: Node, target: Target) -> KernelCall:
    options = node.options
    call = slice_call(
        "image/landmarks_to_matrix.cl",
        node,
        target,
        ["src"],
        ints={"left": options.left_rotation_idx, "right": options.right_rotation_idx},
        floats={
            "target_angle": options.target_rotation_radians,
            "scale_x": options.scale_x,
            "scale_y": options.scale_y,
            "crop_width": float(options.output_width),
            "crop_height": float(options.output_height),
        },
    )
    # Repeating a landmark changes no bounding box, and fills the last slice.
    count = -(-len(options.subset_idxs) // 4) * 4
    call.reads["subset"] = Value.constant(np.resize(np.int32(options.subset_idxs), count))
    return call


def _infer_crop(node: Node) -> list[Shape]:
    source = node.input(0)
    require_rank(source, 4, "input")
    _require_matrices(node)
    return [(source.shape[0], *_crop_size(node.options), source.channels)]


def _crop(node: Node, target: Target) -> KernelCall:
    return slice_call("image/transform_tensor.cl", node, target, ["src", "matrix"])


def _infer_landmarks(node: Node) -> list[Shape]:
    _require_landmarks(node.input(0), (2, 3))
    _require_matrices(node)
    return [node.input(0).shape]


def _landmarks(node: Node, target: Target) -> KernelCall:
    return slice_call("image/transform_landmarks.cl", node, target, ["src", "matrix"])


OPERATORS = (
    Operator(
        name="Landmarks2TransformMatrix",
        infer=_infer_matrix,
        options=MatrixOptions,
        variants=only_variant("landmarks_to_matrix", _matrix),
        custom=True,
        limits=_ONLY_VERSION_2,
    ),
    Operator(
        name="TransformTensorBilinear",
        infer=_infer_crop,
        inputs=2,
        options=CropOptions,
        variants=only_variant("transform_tensor", _crop),
        custom=True,
        limits="zeros outside the image",
    ),
    Operator(
        name="TransformLandmarks",
        infer=_infer_landmarks,
        inputs=2,
        variants=only_variant("transform_landmarks", _landmarks),
        custom=True,
        limits=_ONLY_VERSION_2,
    ),
)
