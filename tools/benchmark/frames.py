"""Times a 1080p camera frame to a face model's results: `ImagePreprocessor` against OpenCV.

    pip install opencv-python-headless
    python -m tools.benchmark.frames

Both start from a BGR numpy array in ordinary memory, and end with the arrays of `Model.run`.
"""

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import cl_delegate as cld
from tools import accuracy

WIDTH, HEIGHT = 1920, 1080
_FRAMES, _ROUNDS = 8, 5
# In levels of 0 to 255. OpenCV rounds its result, and a rotated sample's position to 1/32 pixel.
_TOLERANCE = 2.0

Frame = NDArray[np.uint8]
Region = tuple[float, float, float, float, float]
Prepare = Callable[[Frame, Region | None], Any]


class Task(NamedTuple):
    name: str
    model: str
    fit: str
    follows_face: bool = False


TASKS = (
    Task("Face scores, letterboxed", "face_detection_short_range", "letterbox"),
    Task("Face scores, stretched", "face_detection_short_range", "stretch"),
    Task("Landmarks of a moving, rotated crop", "face_landmark", "stretch", follows_face=True),
)


def video() -> list[tuple[Frame, Region]]:
    """Return frames in which a portrait moves, each with a region around its face."""
    photo = Image.open(accuracy.SHARED / "models/inputs/grace_hopper.bmp").convert("RGB")
    photo, scenes = photo.resize((922, HEIGHT), Image.Resampling.BICUBIC), []
    for number in range(_FRAMES):
        canvas, left = Image.new("RGB", (WIDTH, HEIGHT), (90, 110, 130)), 400 + 23 * number
        canvas.paste(photo, (left, 0))
        region = (left + 477.3, 410.0, 500.0 + number, 500.0 + number, 0.05 * (number - 3.5))
        scenes.append((np.ascontiguousarray(np.asarray(canvas)[..., ::-1]), region))
    return scenes


def with_opencv(model: cld.Model, fit: str) -> dict[str, Prepare]:
    """Return the usual way to scale the pixels, with numpy, and one with a look-up table."""
    import cv2

    side, stated = model.inputs[0].shape[1], model.metadata.inputs[0]
    scale, mean = np.float32(1 / stated.std[0]), np.float32(stated.mean[0])
    table, rows = (np.arange(256, dtype=np.float32) - mean) * scale, side * HEIGHT // WIDTH

    def small(frame: Frame, region: Region | None) -> Frame:
        if region is not None:
            x, y, width, _, angle = region
            cos, sin = (width / side * turn(angle) for turn in (math.cos, math.sin))
            middle = (side - 1) / 2
            to_x = [cos, -sin, x - 0.5 - (cos - sin) * middle]
            to_y = [sin, cos, y - 0.5 - (sin + cos) * middle]
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            pixels = cv2.warpAffine(frame, np.array([to_x, to_y]), (side, side), flags=flags)
        elif fit == "letterbox":
            pixels, bar = cv2.resize(frame, (side, rows)), (side - rows) // 2
            pixels = cv2.copyMakeBorder(pixels, bar, bar, 0, 0, cv2.BORDER_CONSTANT)
        else:
            pixels = cv2.resize(frame, (side, side))
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)

    return {
        "numpy": lambda *scene: ((small(*scene).astype(np.float32) - mean) * scale)[None],
        "table": lambda *scene: cv2.LUT(small(*scene), table)[None],
    }


def median_times(calls: dict[str, Callable[[int], Any]], seconds: float) -> dict[str, float]:
    """Return milliseconds. The calls take turns, so that a busy moment costs them all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            own, deadline = [], time.perf_counter() + seconds / _ROUNDS
            while len(own) < 2 * _FRAMES or time.perf_counter() < deadline:
                start = time.perf_counter()
                call(len(own) % _FRAMES)
                own.append(time.perf_counter() - start)
            times[name] += own[_FRAMES:]  # The first pass warms up.
    return {name: 1e3 * statistics.median(own) for name, own in times.items()}


def measure(task: Task, seconds: float) -> list[str]:
    """Return the task's row of the table, after checking that both ways give the same input."""
    model = cld.load(accuracy.model_path(task.model), quick_start=False)
    scenes = [(frame, region if task.follows_face else None) for frame, region in video()]
    ours = cld.ImagePreprocessor(model, channel_order="BGR", fit=task.fit)
    ways: dict[str, Prepare] = {"ours": ours, **with_opencv(model, task.fit)}
    ways["uploaded"] = lambda frame, region: ours(cld.tensor(frame), region)
    for scene in scenes:
        inputs = np.array([np.asarray(prepare(*scene)) for prepare in ways.values()])
        if (
            not (error := np.ptp(inputs, axis=0).max() * model.metadata.inputs[0].std[0])
            < _TOLERANCE
        ):
            sys.exit(f"{task.name}: the inputs differ by {error:.1f} levels")

    def timed(prepare: Prepare) -> Callable[[int], Any]:
        return lambda number: model.run(prepare(*scenes[number]))

    ready = [ways["table"](*scene) for scene in scenes]
    calls = {name: timed(prepare) for name, prepare in ways.items()}
    times = median_times(calls | {"run": lambda number: model.run(ready[number])}, seconds)
    peers = [f"{times[way]:.3f} ({times[way] / times['ours']:.2f}x)" for way in ("numpy", "table")]
    others = [f"{times[name]:.3f}" for name in ("uploaded", "run")]
    return [task.name, f"{times['ours']:.3f}", *peers, *others]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=0.5, help="for each way of each task")
    seconds = parser.parse_args().seconds
    header = ["Median ms", "ImagePreprocessor", "OpenCV and numpy", "OpenCV with a table"]
    header += ["Whole frame uploaded", "Model.run alone"]
    print(f"On {cld.cl.Environment.shared().device.name}:\n")
    for row in (header, ["---"] * len(header)):
        print("|", " | ".join(row), "|")
    for task in TASKS:
        print("|", " | ".join(measure(task, seconds)), "|", flush=True)


if __name__ == "__main__":
    main()
