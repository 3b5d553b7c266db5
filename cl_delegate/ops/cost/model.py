"""Estimation of a kernel's time from counts of its work and a coefficient for each count.

The coefficients are in the JSON files of this folder. For each kernel, the device's file takes
precedence, then its vendor's, and then default.json. tools/fit_costs writes the files.
"""

from __future__ import annotations

import copy
import functools
import json
import operator
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cl_delegate.ops.cost.calibration import Calibration

FOLDER = Path(__file__).parent
FORMAT = 1


class Work(NamedTuple):
    """A candidate's work. `terms` is a named tuple of counts, whose fields name coefficients."""

    kernel: str
    terms: Any


class CostModel:
    """The coefficients from parsed JSON files, which are given from general to specific."""

    def __init__(self, documents: Sequence[dict[str, Any]]) -> None:
        self._named: dict[tuple[str, str], dict[str, float]] = {}
        self._ordered: dict[tuple[str, bool], list[float]] = {}
        for document in documents:
            for kernel, modes in document["kernels"].items():
                self._named |= {(kernel, mode): named for mode, named in modes.items()}
        # The sub-group size to assume if the driver does not report one.
        self.sub_group_size: int = [d["sub_group_size"] for d in documents][-1]

    def cycles(self, work: Work, chained: bool) -> float:
        """Return the estimated time in GPU clock cycles. A missing coefficient is zero."""
        key = work.kernel, chained
        if key not in self._ordered:
            named = self._named[work.kernel, mode_name(chained)]
            self._ordered[key] = [named.get(term, 0) for term in work.terms._fields]
        total: float = sum(map(operator.mul, self._ordered[key], work.terms))
        return total

    def parts(self, work: Work) -> dict[str, float]:
        """Return the cycles that each term adds to the estimate for a separate launch."""
        named, counts = self._named[work.kernel, mode_name(False)], work.terms._asdict()
        return {term: named[term] * counts[term] for term in counts if term in named}

    def calibrated(self, calibration: Calibration) -> CostModel:
        other = copy.copy(self)
        other._named, other._ordered = dict(self._named), {}  # noqa: SLF001
        for (kernel, mode), named in self._named.items():
            if mode == mode_name(False):
                scaled = {t: value * calibration.factor(kernel, t) for t, value in named.items()}
                other._named[kernel, mode] = scaled  # noqa: SLF001
        return other


def mode_name(chained: bool) -> str:
    return "chained" if chained else "alone"


def file_names(vendor: str, device_name: str) -> dict[str, str]:
    """Return the name of the coefficient file for each scope, the most general first."""

    def words(text: str) -> list[str]:
        return re.findall(r"[a-z0-9]+", text.lower())

    return {
        "default": "default.json",
        "vendor": f"vendor-{'-'.join(words(vendor)[:1])}.json",
        "device": f"device-{'-'.join(words(device_name))}.json",
    }


@functools.cache
def cost_model_for(vendor: str, device_name: str, folder: Path = FOLDER) -> CostModel:
    paths = [folder / name for name in file_names(vendor, device_name).values()]
    return CostModel([json.loads(path.read_bytes()) for path in paths if path.exists()])
