"""Makes the applications' recordings, and a detector in the format that Ultralytics exports."""

import json
import wave
import zipfile
from pathlib import Path

import numpy as np

import cl_delegate as cld

_CLASSES, _SIZE = 4, 128


def write_recordings(folder: Path) -> None:
    """Write a melody with overtones, and rising calls, each over a little noise."""
    generator = np.random.default_rng(0)
    for name, rate, seconds in (("melody", 22050, 3), ("calls", 48000, 6), ("voice", 16000, 2)):
        time = np.arange(rate * seconds) / rate
        if name == "calls":
            pitch = 2500 + 9000 * (time % 0.25)
        else:
            pitch = 220 * 2 ** (np.array([0, 4, 7, 12, 7, 4])[(2 * time).astype(int) % 6] / 12)
        phase = 2 * np.pi * np.cumsum(pitch) / rate
        sound = sum(np.sin(k * phase) / k**2 for k in (1, 2, 3)) * (time % 0.5 < 0.4)
        sound += 0.02 * generator.standard_normal(time.size)
        for copy, gain in ((name, 12000), (f"quiet_{name}", 3000)):
            with wave.open(str(folder / f"{copy}.wav"), "wb") as file:
                file.setparams((1, 2, rate, 0, "NONE", ""))
                file.writeframes((gain * sound).astype("<i2").tobytes())


def write_detector(path: Path) -> None:
    """Write a small seeded network: channels first in, boxes and class scores of each cell out."""
    generator, b = np.random.default_rng(0), cld.ModelBuilder()

    def convolution(x, outputs: int, inputs: int, size: int, stride: int):
        filters = generator.standard_normal((outputs, size, size, inputs), np.float32)
        filters *= 3 / (size * inputs**0.5)
        bias = np.zeros(outputs, np.float32)
        return b.op("CONV_2D", x, filters, bias, stride_h=stride, stride_w=stride, padding="SAME")

    x, channels = b.op("TRANSPOSE", b.input((1, 3, _SIZE, _SIZE), name="images"), [0, 2, 3, 1]), 3
    for width in (8, 16, 32, 32):
        x, channels = convolution(x, width, channels, 3, 2), width
        x = b.op("MUL", x, b.op("LOGISTIC", x))
    cells = b.op("RESHAPE", convolution(x, 4 + _CLASSES, channels, 1, 1), [1, -1, 4 + _CLASSES])
    bounded = b.op("LOGISTIC", b.op("MUL", cells, 0.1))
    path.write_bytes(b.build(b.op("TRANSPOSE", bounded, [0, 2, 1])))
    metadata = {"task": "detect", "stride": 16, "batch": 1, "imgsz": [_SIZE, _SIZE], "channels": 3}
    metadata["names"] = {str(index): f"class {index}" for index in range(_CLASSES)}
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("metadata.json", json.dumps(metadata))
