"""Summaries of a model's outputs: statistics, top classes and detections."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cli.labels.files import labels_of_lines
from cl_delegate.cli.labels.matching import Labels, Names
from cl_delegate.dtypes import without_bfloat16
from cl_delegate.errors import InputError, one_of
from cl_delegate.graph import Graph, Node, Quantization
from cl_delegate.runtime.inputs import TensorInfo
from cl_delegate.tflite.metadata import Metadata, TensorMetadata

_TOP = 5
_LONGEST_NAME = 4096


def summarizer(
    graph: Graph,
    outputs: Sequence[TensorInfo],
    labels: Labels | None,
    metadata: Metadata,
    notes: list[str],
    max_values: int = 0,
) -> Callable[[Sequence[NDArray[Any]]], list[dict[str, Any]]]:
    """Return a function that summarizes a run's outputs, listing those up to `max_values` long.

    Without `labels` it uses those of the metadata, where they fit.
    """
    keys = _distinct([info.name for info in outputs])
    shapes = [info.shape for info in outputs]
    detector, classes = None, list[Names | None]([None] * len(keys))
    if node := _detection_node(graph):
        labelled = [entry for entry in metadata.outputs if entry.labels]
        count, found = node.options.num_classes, None
        if labels:
            found = _detector_names(labels, count, notes)
        elif labelled:  # Converters shuffle a detector's outputs, so any may carry its labels.
            found = _stated_names(labelled[0], count, "the detector", notes, is_detector=True)
        if found:
            detector = _Detector([graph.outputs.index(value) for value in node.outputs], found)
    elif labels:
        classes = _names_by_output(labels, shapes, notes)
    else:
        for position, (entry, shape) in enumerate(zip(metadata.outputs, shapes, strict=True)):
            # A mask of one channel has a label, but no class that wins each pixel.
            if entry.labels and (count := _class_count(shape)) and (count > 1 or _is_scores(shape)):
                classes[position] = _stated_names(entry, count, repr(keys[position]), notes)

    def summarize(results: Sequence[NDArray[Any]]) -> list[dict[str, Any]]:
        summaries = []
        for key, array, info, names in zip(keys, results, outputs, classes, strict=True):
            real = _real_values(without_bfloat16(array), info.quantization)
            summaries.append({"name": key, "shape": array.shape, "dtype": array.dtype.name})
            summaries[-1] |= _statistics(real, names)
            if max_values and array.size <= max_values:
                summaries[-1]["values"] = np.where(np.isfinite(real), real, np.array(None)).tolist()
        if detector and (top := detector.detections(results)):
            summaries[detector.positions[2]] |= {"measure": "score", "top": top}
        return summaries

    return summarize


class _Detector(NamedTuple):
    """The outputs of a model that ends in TFLite_Detection_PostProcess."""

    positions: list[int]  # The output positions of the boxes, classes, scores and count.
    names: Names

    def detections(self, results: Sequence[NDArray[Any]]) -> list[dict[str, Any]]:
        boxes, classes, scores, count = (results[position][0] for position in self.positions)
        return [
            {"item": 0, "index": int(index), "label": self.names.get(int(index), "")}
            | {"score": _number(score), "box": [_number(edge) for edge in box]}
            for box, index, score in zip(boxes[: int(count)], classes, scores, strict=False)
        ]


def _distinct(names: Sequence[str]) -> list[str]:
    """Return the names if they are unique and safe as paths in a zip, or else out0, out1..."""

    def is_plain(name: str) -> bool:
        parts = name.split("/")
        is_relative = parts[0] and name[1:3] != ":/" and ".." not in parts and "\\" not in name
        return bool(is_relative) and name.isprintable() and len(name) <= _LONGEST_NAME

    usable = len(set(names)) == len(names) and all(map(is_plain, names))
    return list(names) if usable else [f"out{position}" for position in range(len(names))]


def _real_values(array: NDArray[Any], quantization: Quantization | None) -> NDArray[Any]:
    if array.dtype.kind == "c":  # JSON has no complex numbers.
        return np.stack([array.real, array.imag], -1)
    if quantization is None or not all(quantization.scales):  # A zero scale means unquantized.
        return array
    shape = [-1 if axis == quantization.axis else 1 for axis in range(array.ndim)]
    scales, zeros = np.array(quantization.scales), np.array(quantization.zero_points)
    return np.asarray(scales.reshape(shape) * (array - zeros.reshape(shape)))


def _detection_node(graph: Graph) -> Node | None:
    for node in graph.nodes:
        if node.op == "TFLite_Detection_PostProcess" and {*node.outputs} <= {*graph.outputs}:
            return node
    return None


def _detector_names(labels: Labels, count: int, notes: list[str]) -> Names:
    (names,) = labels.fitted([count], notes, is_detector=True)
    if names is None:
        raise InputError(f"{labels.describe()}, and the detector has {count}.{labels.doubts()}")
    return names


def _names_by_output(
    labels: Labels, shapes: Sequence[Sequence[int]], notes: list[str]
) -> list[Names | None]:
    """Return the names for each output that has as many classes as the file."""
    fitted = labels.fitted(list(map(_class_count, shapes)), notes)
    if not any(fitted):
        raise InputError(
            f"{labels.describe()}, which fits no output: {one_of(map(tuple, shapes))}. It must "
            f"have each class, a background included, and no title.{labels.doubts()}"
        )
    return fitted


def _stated_names(
    entry: TensorMetadata, count: int, owner: str, notes: list[str], *, is_detector: bool = False
) -> Names | None:
    """Return the metadata's labels if they fit. Published models have some that do not."""
    names = None
    with contextlib.suppress(InputError):
        labels = labels_of_lines("the model's labels", entry.labels)
        (names,) = labels.fitted([count], notes, is_detector=is_detector)
    if names is None:
        notes.append(
            f"The model's {len(entry.labels)} labels are not used: {owner} has {count} classes."
        )
    return names


def _class_count(shape: Sequence[int]) -> int | None:
    return shape[-1] if _is_scores(shape) or len(shape) == 4 else None


def _statistics(array: NDArray[Any], names: Names | None) -> dict[str, Any]:
    summary: dict[str, Any] = {}
    with np.errstate(all="ignore"):
        for key, reduce in (("min", np.min), ("max", np.max)):
            summary[key] = _number(reduce(array)) if array.size else None
        summary["mean"] = _number(np.mean(array, dtype=float)) if array.size else None
    summary["not_finite"] = int(array.size - np.isfinite(array).sum())
    if names is None or not array.size:
        return summary
    rows: NDArray[Any]
    if _is_scores(array.shape):
        rows, summary["measure"] = array.reshape(-1, array.shape[-1]), "score"
    else:
        winners = array.argmax(-1).reshape(len(array), -1)
        rows = np.array([np.bincount(row, minlength=array.shape[-1]) / row.size for row in winners])
        summary["measure"] = "share of pixels"
    summary["top"] = [
        {"item": item, "index": index, "label": names.get(index, ""), "score": _number(row[index])}
        for item, row in enumerate(rows)
        for index in np.argsort(-row.astype(float), kind="stable")[:_TOP].tolist()
        if row[index] or summary["measure"] == "score"
    ]
    return summary


def _is_scores(shape: Sequence[int]) -> bool:
    return len(shape) > 0 and math.prod(shape[1:-1]) == 1


def _number(value: Any) -> float | int | None:
    """Return a Python number, or None for NaN and infinity, which JSON lacks."""
    number: float | int = value.item()
    return number if math.isfinite(number) else None
