"""The accuracy rules for whole models, which the tests and the benchmark share."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Arrays = Sequence[NDArray[Any]]

SHARED = Path(os.environ.get("CL_DELEGATE_SHARED") or Path(__file__).parents[2] / "shared")
PHOTOS = ("grace_hopper.bmp", "cat.jpg")
# Each model, and the lower end of its input range; the upper is 1.
MODELS = {
    "mobilenet_v1_025_f32": -1,
    "deeplabv3_257_f32": -1,
    "face_detection_short_range": -1,
    "face_landmark": 0,
    "hand_landmark_lite": 0,
    "hand_landmark_sparse": 0,
    "pose_landmark_full": 0,
    "selfie_segmentation": 0,
    "hair_segmentation": 0,
    "ssd_mobilenet_v2_oid": -1,
}
# Stands for any model whose outputs are plain numbers, such as an encoder's hidden states.
FEATURES = "features"


def model_path(name: str) -> Path:
    return SHARED / "models" / f"{name}.tflite"


def photo_pixels(photo: str, shape: Sequence[int]) -> NDArray[np.uint8]:
    with Image.open(SHARED / "models" / "inputs" / photo) as image:
        pixels = image.convert("RGB").resize((shape[2], shape[1]), Image.Resampling.BILINEAR)
    return np.array(pixels)[np.newaxis]


def photo_input(name: str, photo: str, shape: Sequence[int]) -> NDArray[np.float32]:
    """Return a photo scaled for a model. A fourth channel, the previous frame's mask, is zero."""
    pixels = photo_pixels(photo, shape)
    result = np.zeros(shape, np.float32)
    result[..., :3] = pixels.astype(np.float32) / 255 * (1 - MODELS[name]) + MODELS[name]
    return result


def run_litert(model: bytes, inputs: Arrays, reference: bool = False) -> list[NDArray[Any]]:
    """Run a model with LiteRT's default kernels, or with its reference kernels."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    details = interpreter.get_input_details()
    for detail, array in zip(details, inputs, strict=True):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    for detail, array in zip(details, inputs, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def faults(name: str, half: bool, outputs: Arrays, expected: Arrays) -> list[str]:
    """List the rules that `outputs` break. A model not in MODELS is a classifier of logits."""
    if [(y.shape, y.dtype) for y in outputs] != [(y.shape, y.dtype) for y in expected]:
        return [f"the outputs have the shapes {[y.shape for y in outputs]}"]
    if not all(np.isfinite(y).all() for y in outputs):
        return ["an output is not finite"]
    rules = (_half_rules if half else _float_rules)(name, outputs, expected)
    return [
        f"{what} is {error:.3g}, above {bound}"
        for what, error, bound in rules
        if not error <= bound
    ]


Rule = tuple[str, float, float]


def _relative_error(index: int, outputs: Arrays, expected: Arrays, bound: float) -> Rule:
    error = np.abs(outputs[index] - expected[index]).max() / np.abs(expected[index]).max()
    return f"output {index}'s error over its peak", error, bound


def _changed_classes(found: NDArray[Any], wanted: NDArray[Any], bound: float) -> Rule:
    return "the share of changed classes", np.mean(found.argmax(-1) != wanted.argmax(-1)), bound


def _float_rules(name: str, outputs: Arrays, expected: Arrays) -> Iterator[Rule]:
    if name == "hair_segmentation":  # Its argmax pooling flips on near-ties.
        median = np.median(np.abs(outputs[0] - expected[0])) / np.abs(expected[0]).max()
        yield "the median error over the peak", median, 1e-5
        yield _changed_classes(outputs[0], expected[0], 1e-3)
        return
    for index, wanted in enumerate(expected):
        bound = 1e-4
        if name == "pose_landmark_full":  # LiteRT's own resolvers differ by 1.1e-3 on the mask.
            bound = 5e-3 if wanted.shape[1:] == (256, 256, 1) else 1e-3
        yield _relative_error(index, outputs, expected, bound)


def _half_rules(name: str, outputs: Arrays, expected: Arrays) -> Iterator[Rule]:
    found, wanted = outputs[0], expected[0]
    if name in (FEATURES, "face_landmark", "ssd_mobilenet_v2_oid") or name.startswith(
        "hand_landmark"
    ):
        yield from (
            _relative_error(index, outputs, expected, 0.03) for index in range(len(expected))
        )
    elif name == "pose_landmark_full":
        yield _relative_error(0, outputs, expected, 0.02)
    elif name == "hair_segmentation":
        yield _changed_classes(found, wanted, 5e-3)
    elif name == "selfie_segmentation":
        yield (
            "the change of the mask's share",
            abs(np.mean(found > 0.5) - np.mean(wanted > 0.5)),
            5e-3,
        )
    elif name == "deeplabv3_257_f32":
        counts = [np.bincount(y.argmax(-1).ravel(), minlength=y.shape[-1]) for y in (found, wanted)]
        change = np.abs(counts[0] - counts[1]).max() / counts[1].sum()
        yield "the change of a class's share", change, 5e-3
    else:
        if name == "face_detection_short_range":
            found, wanted = (np.tanh(y[1][..., 0] / 2) / 2 + 0.5 for y in (outputs, expected))
        elif name not in MODELS:
            yield _relative_error(0, outputs, expected, 0.03)
            found, wanted = _softmax(found), _softmax(wanted)
        yield _changed_classes(found, wanted, 0)
        yield "the change of a score", np.abs(found - wanted).max(), 0.02


def _softmax(logits: NDArray[Any]) -> NDArray[Any]:
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)
