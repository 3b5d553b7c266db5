"""Says in a few numbers what a model's outputs hold."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cli.labels import Labels
from cl_delegate.errors import InputError, one_of

_TOP = 5


def names_by_output(labels: Labels, shapes: Sequence[Sequence[int]]) -> list[dict[int, str] | None]:
    """Labels fit the last axis of a classifier's scores, or of a segmentation's."""
    fitted = [
        labels.fitted(shape[-1]) if _is_scores(shape) or len(shape) == 4 else None
        for shape in shapes
    ]
    if not any(fitted):
        raise InputError(
            f"the label file names {max(labels.names) + 1} classes, which fits no output: "
            f"{one_of(map(tuple, shapes))}. Give it a line for each class, a background included."
        )
    return fitted


def summarize(name: str, array: NDArray[Any], names: dict[int, str] | None) -> dict[str, Any]:
    summary: dict[str, Any] = {"name": name, "shape": array.shape, "dtype": array.dtype.name}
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
    """JSON has no NaN or infinity."""
    number: float | int = value.item()
    return number if math.isfinite(number) else None
