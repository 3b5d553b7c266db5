"""Blurs the background of a stream of frames, with MediaPipe's selfie model and eager operators.

    python examples/blur_background.py selfie_segmentation.tflite FOLDER FRAME...

Each frame goes up once as uint8 and comes back once, into FOLDER as a PNG.
"""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import cl_delegate as cld

BLUR = 21  # The side of the averaging window, in pixels.


def blur_background(
    model: cld.Model, frames: Iterable[NDArray[np.uint8]]
) -> Iterator[NDArray[np.uint8]]:
    """Yield each RGB frame with a blurred background. `cld.reverse_channels` converts from BGR."""
    for frame in frames:
        colours = cld.cast(frame[None], np.float32)
        small = cld.resize(colours, model.inputs[0].shape[1:3]) / 255
        (mask,) = model.run(small, keep_on_gpu=True)
        person = cld.resize(mask, frame.shape[:2])
        blurred = colours
        for window in ((1, BLUR), (BLUR, 1)) * 2:
            blurred = cld.average_pool2d(blurred, window, stride=1, padding="SAME")
        yield cld.cast(cld.round(blurred + (colours - blurred) * person), np.uint8).numpy()[0]


def main(model: str, folder: str, *paths: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    frames = (np.asarray(Image.open(path).convert("RGB")) for path in paths)
    for number, frame in enumerate(blur_background(cld.load(model), frames)):
        Image.fromarray(frame).save(Path(folder) / f"blurred{number:05}.png")
    print(f"Wrote {len(paths)} frames to {folder}.")


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
