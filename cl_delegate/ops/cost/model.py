"""Estimates a kernel's time from counts of its work and a coefficient for each kind of work.

The coefficients are data, in the JSON files of this folder. For each kernel, those of the device
come first, then those of its vendor, and then default.json. tools/fit_costs.py writes the files.
"""

from __future__ import annotations

import functools
import json
import operator
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

FOLDER = Path(__file__).parent
FORMAT = 1


class Work(NamedTuple):
    """What a candidate does. `terms` is a named tuple of counts, whose fields name coefficients."""

    kernel: str
    terms: Any


class CostModel:
    """Takes the content of coefficient files, the most general first."""

    def __init__(self, documents: Sequence[dict[str, Any]]) -> None:
        self._named: dict[tuple[str, str], dict[str, float]] = {}
        self._ordered: dict[tuple[str, bool], list[float]] = {}
        for document in documents:
            for kernel, modes in document["kernels"].items():
                self._named |= {(kernel, mode): named for mode, named in modes.items()}
        # The width to assume where the driver does not tell its own.
        self.sub_group_size: int = [d["sub_group_size"] for d in documents][-1]

    def cycles(self, work: Work, chained: bool) -> float:
        """Returns the estimated time in GPU clock cycles. A missing coefficient is zero."""
        key = work.kernel, chained
        if key not in self._ordered:
            named = self._named[work.kernel, mode_name(chained)]
            self._ordered[key] = [named.get(term, 0) for term in work.terms._fields]
        total: float = sum(map(operator.mul, self._ordered[key], work.terms))
        return total


def mode_name(chained: bool) -> str:
    return "chained" if chained else "alone"


def file_names(vendor: str, device_name: str) -> dict[str, str]:
    """Returns the name of the coefficient file for each scope, the most general first."""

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
