"""Reading of label files, and their matching to an output's classes."""

import codecs
import dataclasses
import re
from pathlib import Path

from cl_delegate.errors import InputError

_NUMBERED = re.compile(r"(\d+)(?:\s*[:,;]\s*|[.)]?\s+|$)(.*)")
_NO_OBJECT = ("background", "dummy", "???")


@dataclasses.dataclass(frozen=True)
class Labels:
    names: dict[int, str]
    numbered: bool  # The file gives indices, and may skip some.

    def fitted(self, classes: int) -> dict[int, str] | None:
        """Return the name of each class, or None if the file is for another number of classes."""
        first, last = min(self.names), max(self.names)
        if last == classes - 1:
            return self.names
        has_background = self.names[first].lower().strip("_") in _NO_OBJECT
        counts_from_one = self.numbered and first == 1
        if last == classes and (has_background or counts_from_one):
            return {number - 1: name for number, name in self.names.items() if number}
        if not self.numbered and classes not in self.names and len(self._first(classes)) == classes:
            return self._first(classes)  # A blank line separates the list from remarks after it.
        if not self.numbered and len(self.names) == classes:  # Blank lines were only spacing.
            return dict(enumerate(self.names.values()))
        return None

    def _first(self, count: int) -> dict[int, str]:
        return {number: name for number, name in self.names.items() if number < count}


def read_labels(path: Path) -> Labels:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    lines = [line.strip() for line in re.split(r"\r\n|\r|\n", _decode(content))]
    names = {number: line for number, line in enumerate(lines) if line}
    if not names or any("\0" in name for name in names.values()):
        raise InputError(f"{path} holds no labels; it needs one on each line")
    matches = [match for name in names.values() if (match := _NUMBERED.fullmatch(name))]
    numbered = {int(match[1]): match[2] or match[1] for match in matches}
    # Bare numbers, such as a digit classifier's labels, are names and not indices.
    if len(numbered) == len(names) and any(match[2] for match in matches):
        return Labels(numbered, numbered=True)
    return Labels(names, numbered=False)


def _decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")
