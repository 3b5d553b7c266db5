"""Reading of a label file, whose encoding and form are recognized by its content."""

import re
from collections.abc import Sequence
from pathlib import Path

from cl_delegate.cli.labels import documents, lines
from cl_delegate.cli.labels.matching import Labels
from cl_delegate.errors import InputError

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Code pages of other Latin alphabets are left out: a list of words cannot tell them from 1252.
_CODE_PAGES = ("cp1252", "cp1251", "cp1253", "cp932", "gb18030", "cp949")
_LEAST_CONFIDENCE = 0.05
_DOCUMENT_SUFFIXES = (".json", ".yaml", ".yml", ".pbtxt")


def read_labels(path: Path) -> Labels:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    text, remarks = _decode(content)
    if content.startswith(b"PK\3\4"):
        raise InputError(f"{path} is a workbook or a zip archive; save the labels as text or CSV")
    looks_so = documents.looks_like_a_document(text)
    is_named_so = path.suffix.lower() in _DOCUMENT_SUFFIXES
    if looks_so or is_named_so:
        try:
            return Labels(str(path), [documents.reading_of(text)], remarks)
        except InputError as error:
            if looks_so and is_named_so:  # A plain list may begin with a name such as "[PAD]".
                raise InputError(f"cannot read labels from {path}: {error}") from None
    by_line = labels_of_lines(str(path), [] if "\0" in text else re.split(r"\r\n|\r|\n", text))
    return Labels(str(path), by_line.readings, remarks)


def labels_of_lines(origin: str, text_lines: Sequence[str]) -> Labels:
    try:
        readings = lines.readings_of(text_lines)
    except InputError as error:
        raise InputError(f"cannot read labels from {origin}: {error}") from None
    if not readings:
        raise InputError(f"{origin} holds no labels; it needs one on each line")
    return Labels(origin, readings)


def _decode(content: bytes) -> tuple[str, list[str]]:
    """Return the text, with a remark if its encoding is a guess."""
    import chardet  # Only this command needs it.

    guess = chardet.detect(
        content, max_bytes=len(content) or 1, include_encodings=_UNICODE + _CODE_PAGES
    )
    encoding = guess["encoding"] if guess["confidence"] >= _LEAST_CONFIDENCE else None
    text = content.decode(encoding := encoding or "Windows-1252", "replace")
    if text.isascii() or encoding.lower().startswith("utf"):
        return text, []
    return text, [
        f"the text is not UTF-8, and was read as {encoding}; if wrongly, save it as UTF-8"
    ]
