"""Finds a face and its 468 landmarks without leaving the device, and draws them.

    python examples/face_landmarks.py face_detection_short_range.tflite face_landmark.tflite \\
        photo.jpg landmarks.png

The two models are MediaPipe's. The detector sees the whole photo, letterboxed. A small model that
is built here picks its best box, and the landmark model sees that box turned upright. The host
waits only for the landmarks.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

import cl_delegate as cld

DETECTOR_SIDE = 128
MARGIN = 1.5  # The landmark model wants the face with this much room around it.


def anchors() -> NDArray[np.float32]:
    """Return the detector's anchors as (x, y), in its pixels from the middle of its input."""
    centres = []
    for cells, per_cell in ((16, 2), (8, 6)):
        steps = ((np.arange(cells) + 0.5) / cells - 0.5) * DETECTOR_SIDE
        centres += [(x, y) for y in steps for x in steps for _ in range(per_cell)]
    return np.array(centres, np.float32)


def face_chooser() -> bytes:
    """Build a model from the detector's outputs and the frame's size to a region and its score."""
    builder, centres = cld.ModelBuilder(), anchors()
    op, count = builder.op, len(centres)
    boxes, logits = builder.input((1, count, 16)), builder.input((1, count, 1))
    frame_size = builder.input((2,))

    def part(vector: Any, start: int, length: int) -> Any:
        return op("SLICE", vector, [start], [length])

    best = op("ARG_MAX", op("RESHAPE", logits, [count]), 0)
    # A box is its centre, its size and then key points, of which the eyes come first.
    box = op("GATHER", op("RESHAPE", boxes, [count, 16]), best)
    zoom = op("DIV", op("REDUCE_MAX", frame_size, [0]), float(DETECTOR_SIDE))
    offset = op("MUL", op("ADD", op("GATHER", centres, best), part(box, 0, 2)), zoom)
    centre = op("ADD", op("MUL", frame_size, 0.5), offset)
    side = op("MUL", op("MAXIMUM", part(box, 2, 1), part(box, 3, 1)), op("MUL", zoom, MARGIN))
    between_eyes = op("SUB", part(box, 6, 2), part(box, 4, 2))
    angle = op("ATAN2", part(between_eyes, 1, 1), part(between_eyes, 0, 1))
    region = op("CONCATENATION", centre, side, side, angle, axis=0)
    return builder.build([region, op("LOGISTIC", op("REDUCE_MAX", logits, [0, 1, 2]))])


class FaceMesh:
    """Builds everything once, and can then be called for each frame of a video."""

    def __init__(self, detector: str, landmarker: str, channel_order: str = "RGB") -> None:
        self.detector, self.landmarker = cld.load(detector), cld.load(landmarker)
        self.chooser = cld.load(face_chooser())
        # Each model's metadata says how to scale its pixels.
        self.shrink = cld.ImagePreprocessor(
            self.detector, channel_order=channel_order, fit="letterbox"
        )
        self.crop = cld.ImagePreprocessor(self.landmarker, channel_order=channel_order)

    def __call__(self, frame: NDArray[np.uint8]) -> tuple[NDArray[np.float32], float]:
        """Return the landmarks, as (x, y) in the frame's pixels, and the detector's score."""
        boxes, logits = self.detector.run(self.shrink(frame), keep_on_gpu=True)
        frame_size = np.array(frame.shape[1::-1], np.float32)
        region, score = self.chooser.run(boxes, logits, frame_size, keep_on_gpu=True)
        face = self.crop(frame, region)
        points = self.landmarker.run(face)[0].reshape(-1, 3)[:, :2]
        return self.crop.to_frame(points / face.shape[1], frame, region), float(score)


def main(detector: str, landmarker: str, photo: str, result: str) -> None:
    image = ImageOps.exif_transpose(Image.open(photo)).convert("RGB")
    points, score = FaceMesh(detector, landmarker)(np.asarray(image))
    if score < 0.5:
        sys.exit(f"No face was found: the best score is {score:.2f}.")
    pen = ImageDraw.Draw(image)
    for x, y in points:
        pen.ellipse((x - 1, y - 1, x + 1, y + 1), fill="lime")
    image.save(result)
    print(f"Drew {len(points)} landmarks of a face with the score {score:.2f} to {result}.")


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
