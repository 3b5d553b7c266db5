"""Factors that adapt the cost model's coefficients to one device, and their stored file.

Users keep these files, so a change of what the factors mean needs a new FORMAT.
"""

from __future__ import annotations

import dataclasses
import json
import logging
import math
from pathlib import Path

from cl_delegate import files
from cl_delegate.errors import InputError

FORMAT = 1
_log = logging.getLogger("cl_delegate")


@dataclasses.dataclass(frozen=True)
class Calibration:
    """A separate launch's coefficient is multiplied by the factors of its term and its kernel."""

    terms: dict[str, float] = dataclasses.field(default_factory=dict)
    kernels: dict[str, float] = dataclasses.field(default_factory=dict)

    def factor(self, kernel: str, term: str) -> float:
        return self.kernels.get(kernel, 1.0) * self.terms.get(term, 1.0)

    @classmethod
    def read(cls, path: Path) -> Calibration | None:
        """Return None if there is no file. Raise InputError if it cannot be used."""
        try:
            document = json.loads(path.read_bytes())
            if document["format"] != FORMAT:
                raise ValueError(f"its format is {document['format']!r}, from a later release")
            found = cls(dict(document["terms"]), dict(document["kernels"]))
            if not all(0 < x < math.inf for x in (*found.terms.values(), *found.kernels.values())):
                raise ValueError("every factor must be a positive number")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, TypeError, KeyError, RecursionError) as error:
            raise InputError(f"cannot use the calibration in {path}: {error!r}") from None
        return found

    @classmethod
    def usable(cls, path: Path) -> Calibration | None:
        """Read a file, with a warning instead of an error if it cannot be used."""
        try:
            return cls.read(path)
        except InputError as error:
            _log.warning("%s", error)
            return None

    def write(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with files.replacing(path) as file:
                file.write(json.dumps({"format": FORMAT, **vars(self)}, indent=1).encode())
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
