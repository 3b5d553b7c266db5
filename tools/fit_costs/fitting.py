"""Turns timed samples into coefficients, and stores those."""

import collections
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import nnls

from cl_delegate.ops.cost.model import FORMAT

Sample = dict[str, Any]
Coefficients = dict[str, float]


def grouped(samples: Iterable[Sample]) -> dict[tuple[str, str], list[Sample]]:
    """Returns the samples that have a time, by kernel and mode."""
    groups = collections.defaultdict(list)
    for sample in samples:
        if sample["cycles"]:
            groups[sample["kernel"], sample["mode"]].append(sample)
    return dict(sorted(groups.items()))


def fit(samples: Sequence[Sample]) -> Coefficients:
    """Finds the coefficients, none negative, with the least squared relative error."""
    names = list(samples[0]["terms"])
    shares = np.array([[s["terms"][name] / s["cycles"] for name in names] for s in samples])
    scales = np.maximum(shares.max(axis=0), 1e-30)
    solution = nnls(shares / scales, np.ones(len(samples)))[0] / scales
    return {
        name: float(f"{value:.3g}") for name, value in zip(names, solution, strict=True) if value
    }


def median_error(samples: Sequence[Sample], coefficients: Coefficients) -> float:
    estimates = [sum(s["terms"][n] * value for n, value in coefficients.items()) for s in samples]
    return float(np.median(np.abs(np.divide(estimates, [s["cycles"] for s in samples]) - 1)))


def store(path: Path, fitted: dict[tuple[str, str], Coefficients], sub_group_size: int) -> None:
    """Replaces those kernels' coefficients in the file, and keeps the others."""
    kernels = json.loads(path.read_bytes())["kernels"] if path.exists() else {}
    for (kernel, mode), coefficients in fitted.items():
        kernels.setdefault(kernel, {})[mode] = coefficients
    document = {"format": FORMAT, "sub_group_size": sub_group_size, "kernels": kernels}
    path.write_text(json.dumps(document, indent=1) + "\n")
