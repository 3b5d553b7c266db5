"""The models that are timed, with their inputs and right outputs."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.tflite.reader import read_network
from examples import networks
from tools import accuracy

BENCHMARK_SET = (
    "deeplabv3_257_f32",
    "face_detection_short_range",
    "face_landmark",
    "hand_landmark_lite",
    "pose_landmark_full",
    "selfie_segmentation",
    "ssd_mobilenet_v2_oid",
)
SEEDED = ("mobilenet_v2@1", "resnet50@1", "mobilenet_v2@32", "resnet50@32")


@dataclasses.dataclass(frozen=True)
class Workload:
    """`name` is a shared model, or a network of examples/networks.py and a batch: `resnet50@8`."""

    name: str
    folder: Path

    @property
    def network(self) -> str | None:
        return self.name.partition("@")[0] if "@" in self.name else None

    @property
    def path(self) -> Path:
        return (
            self.folder / f"{self.name}.tflite" if self.network else accuracy.model_path(self.name)
        )

    def prepare(self) -> None:
        """Writes the model if it is seeded, and two inputs with LiteRT's outputs for them."""
        if self.network:
            batch = int(self.name.partition("@")[2])
            architecture = getattr(networks, self.network)
            self.path.write_bytes(
                networks.write_model(architecture, networks.seeded_weights, batch)
            )
            inputs = list(
                np.random.default_rng(0).standard_normal((2, batch, 224, 224, 3), np.float32)
            )
        else:
            shape = read_network(self.path).graphs[0].inputs[0].shape
            inputs = [accuracy.photo_input(self.name, photo, shape) for photo in accuracy.PHOTOS]
        for number, x in enumerate(inputs):
            outputs = accuracy.run_litert(self.path.read_bytes(), [x])
            np.savez(self.folder / f"{self.name}.{number}.npz", x, *outputs)

    def cases(self) -> list[tuple[NDArray[Any], list[NDArray[Any]]]]:
        cases = []
        for number in range(2):
            with np.load(self.folder / f"{self.name}.{number}.npz") as arrays:
                x, *outputs = (arrays[f"arr_{i}"] for i in range(len(arrays)))
            cases.append((x, outputs))
        return cases
