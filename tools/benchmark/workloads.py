"""The models that are timed, with their inputs and right outputs."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.tflite.reader import read_network
from examples import networks
from tools import accuracy
from tools.benchmark import encoders, products, quantized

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
# Ten times the batch and ten times the pixels of the first of those.
SCALED = ("mobilenet_v2@10", "mobilenet_v2@1@708")


Arrays = list[NDArray[Any]]


@dataclasses.dataclass(frozen=True)
class Workload:
    """`name` is a shared or hollow model, product_TYPE_SIZE, or NETWORK@BATCH[@SIZE]."""

    name: str
    folder: Path

    @property
    def network(self) -> str | None:
        return self.name.partition("@")[0] if "@" in self.name else None

    @property
    def is_generated(self) -> bool:
        return bool(self.network) or self.name.startswith((products.PREFIX, *encoders.NAMES))

    @property
    def path(self) -> Path:
        if self.is_generated:
            return self.folder / f"{self.name}.tflite"
        return accuracy.model_path(self.name)

    def case_path(self, number: int) -> Path:
        return self.folder / f"{self.name}.{number}.npz"

    def prepare(self) -> None:
        """Writes the model if it is seeded, and two sets of inputs with the right outputs."""
        for number, (inputs, outputs) in enumerate(self._make_cases()):
            named: dict[str, Any] = {f"x{i}": x for i, x in enumerate(inputs)}
            np.savez(self.case_path(number), **named, **{f"y{i}": y for i, y in enumerate(outputs)})

    def _make_cases(self) -> list[tuple[Arrays, Arrays]]:
        if self.name in quantized.NAMES:
            return [quantized.case(self.name, number) for number in range(2)]
        if self.name in encoders.NAMES:
            return encoders.cases(self.name, self.path)
        if self.name.startswith(products.PREFIX):
            return products.cases(self.name, self.path)
        if self.network:
            batch, size = map(int, [*self.name.split("@")[1:], "224"][:2])
            architecture = getattr(networks, self.network)
            model = networks.write_model(architecture, networks.seeded_weights, batch, size)
            self.path.write_bytes(model)
            generator = np.random.default_rng(0)
            inputs = list(generator.standard_normal((2, batch, size, size, 3), np.float32))
        else:
            shape = read_network(self.path).graphs[0].inputs[0].shape
            inputs = [accuracy.photo_input(self.name, photo, shape) for photo in accuracy.PHOTOS]
        return [([x], accuracy.run_litert(self.path.read_bytes(), [x])) for x in inputs]

    def cases(self) -> list[tuple[Arrays, Arrays]]:
        cases = []
        for number in range(2):
            with np.load(self.case_path(number)) as arrays:
                inputs, outputs = ([arrays[k] for k in arrays if k[0] == side] for side in "xy")
            cases.append((inputs, outputs))
        return cases

    def faults(self, half: bool, outputs: Arrays, expected: Arrays) -> list[str]:
        if self.is_generated and not self.network:
            return accuracy.faults(accuracy.FEATURES, half, outputs, expected)
        rules = quantized if self.name in quantized.NAMES else accuracy
        found: list[str] = rules.faults(self.name, half, outputs, expected)
        return found
