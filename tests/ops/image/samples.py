"""Sample models of the image operators, which several tests share."""

import numpy as np
from scipy import ndimage

from tests.ops.properties import Call
from tests.support import noise


def without_ties(shape):
    """Returns values, exact in half, that are distinct within any 2,039 consecutive elements."""
    return (np.arange(np.prod(shape)) * 733 % 2039 - 1000).astype(np.float32).reshape(shape)


def pool_with_indices(x, height, width):
    """Returns the maxima, and their indices, of windows that tile the input."""
    b, h, w, c = x.shape
    tiles = x.reshape(b, h // height, height, w // width, width, c).transpose(0, 1, 3, 5, 2, 4)
    tiles = tiles.reshape(*tiles.shape[:4], -1)
    return [tiles.max(-1), tiles.argmax(-1).astype(np.float32)]


def tiling_window(height, width):
    return {"filter_height": height, "filter_width": width, "stride_h": height, "stride_w": width}


def affine(angle=0.0, scale=(1, 1), shift=(0, 0)):
    """Returns the 4 x 4 matrix that scales, then rotates, then shifts."""
    matrix, cos, sin = np.eye(4), np.cos(angle), np.sin(angle)
    matrix[:2, :2], matrix[:2, 3] = np.multiply([[cos, -sin], [sin, cos]], scale), shift
    return matrix


def matrix_around(landmarks, subset, target=0.0):
    """Composes the matrix from its four steps, where the kernel has a closed form."""
    size, scales, matrices = np.array([6, 4]), np.array([1.5, 1.25]), []
    for points in landmarks[..., :2].astype(float):
        along = points[1] - points[2]
        angle = target - np.arctan2(along[1], along[0])
        turned = points[list(subset)] @ affine(angle)[:2, :2].T
        middle = (turned.min(0) + turned.max(0)) / 2
        box = affine(scale=scales * np.ptp(turned, axis=0) / size, shift=middle)
        matrices.append(affine(-angle) @ box @ affine(shift=-size / 2))
    options = {"subset_idxs": subset, "left_rotation_idx": 2, "right_rotation_idx": 1}
    options |= {"output_width": 6, "output_height": 4, "scale_x": 1.5, "scale_y": 1.25}
    options["target_rotation_radians"] = target
    return Call("Landmarks2TransformMatrix", [landmarks], options, [np.float32(matrices)])


def some_matrices(batch):
    return np.float32([affine(0.4 + b, (0.7, 0.9), (1.3 + 2 * b, -0.6)) for b in range(batch)])


def transformed_tensor(shape, size):
    image, matrices = noise(shape), some_matrices(shape[0])
    y, x = np.indices(size) + 0.5
    crops = []
    for channels, matrix in zip(image.transpose(0, 3, 1, 2), matrices, strict=True):
        at = [row[0] * x + row[1] * y + row[3] - 0.5 for row in matrix[1::-1]]
        crops.append(np.stack([ndimage.map_coordinates(c, at, order=1) for c in channels], -1))
    options = {"output_height": size[0], "output_width": size[1]}
    return Call("TransformTensorBilinear", [image, matrices], options, [np.float32(crops)])


def transformed_landmarks(shape):
    landmarks, matrices = noise(shape), some_matrices(shape[0])
    moved = landmarks.copy()
    moved[..., :2] = landmarks[..., :2] @ matrices[:, :2, :2].swapaxes(1, 2)
    moved[..., :2] += matrices[:, None, :2, 3]
    return Call("TransformLandmarks", [landmarks, matrices], expected=[moved])


VARIANT_SAMPLES = {
    "landmarks_to_matrix": lambda c: matrix_around(noise((2, 20, 3)), range(3, c + 5)).answered(),
    "transform_tensor": lambda c: transformed_tensor((2, 7, 6, c), (9, 11)).answered(),
    "transform_landmarks": lambda c: transformed_landmarks((2, 70, 2 + c % 2)).answered(),
}
