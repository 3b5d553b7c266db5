"""The matching of a label file to the classes of a model's outputs."""

import dataclasses
from collections.abc import Sequence

Names = dict[int, str]

_NO_OBJECT = ("background", "bg", "dummy", "???", "unlabeled", "unlabelled", "none", "void")
PLACEHOLDERS = (*_NO_OBJECT, "n/a", "unknown", "unused")


@dataclasses.dataclass(frozen=True)
class Reading:
    """One way to understand a label file. `remark` tells the user what is doubtful about it."""

    names: Names
    numbered: bool  # The file gives indices, and may skip some.
    remark: str = ""

    def fitted(self, classes: int, *, is_detector: bool = False) -> Names | None:
        """Return the name of each class, or None if the file is for another number of classes."""
        first, last = min(self.names), max(self.names)
        if last == classes - 1:
            return self.names
        has_background = self.names[first].lower().strip("_") in _NO_OBJECT
        counts_from_one = self.numbered and first == 1
        if last == classes and (has_background or counts_from_one):
            return {number - 1: name for number, name in self.names.items() if number}
        if last == classes and self.numbered and first == 0 and is_detector:
            return self.names  # COCO has a 91st class, which most detectors leave out.
        if not self.numbered and classes not in self.names and len(self._first(classes)) == classes:
            return self._first(classes)  # A blank line separates the list from remarks after it.
        if not self.numbered and len(self.names) == classes:  # Blank lines were only spacing.
            return dict(enumerate(self.names.values()))
        return None

    def _first(self, count: int) -> Names:
        return {number: name for number, name in self.names.items() if number < count}


@dataclasses.dataclass(frozen=True)
class Labels:
    """Holds the readings of a file, the likeliest first. The model decides among them."""

    origin: str
    readings: Sequence[Reading]
    remarks: Sequence[str] = ()  # These hold for every reading.

    def fitted(
        self, counts: Sequence[int | None], notes: list[str], *, is_detector: bool = False
    ) -> list[Names | None]:
        """Return the names for each output of so many classes, by the first reading to fit any."""
        for reading in self.readings:
            found = [reading.fitted(n, is_detector=is_detector) if n else None for n in counts]
            if any(found):
                remarks = [*self.remarks, reading.remark]
                remarks += [
                    f"index {count}, {names[count]!r}, is beyond the model's classes, and is unused"
                    for count, names in zip(counts, found, strict=True)
                    if names and count in names
                ]
                notes += [f"In {self.origin}, {remark}." for remark in remarks if remark]
                return found
        return [None] * len(counts)

    def describe(self) -> str:
        """Say how the file was read, to begin the message that it does not fit."""
        reading = self.readings[0]
        (first, name), (last, last_name) = min(reading.names.items()), max(reading.names.items())
        span = f"from {name[:40]!r} to {last_name[:40]!r}"
        if reading.numbered:
            return f"{self.origin} gives the class indices {first} to {last} ({span})"
        return f"{self.origin} names {len(reading.names)} classes ({span})"

    def doubts(self) -> str:
        remarks = filter(None, [*self.remarks, self.readings[0].remark])
        return "".join(f" Note that {remark}." for remark in remarks)
