"""The reader of .litertlm files, which hold models, a tokenizer and metadata as sections."""

from __future__ import annotations

import contextlib
import enum
import mmap
import os
import struct
import weakref
from collections.abc import Iterator
from typing import NamedTuple

from cl_delegate.errors import InputError, ModelError, UnsupportedError, printable
from cl_delegate.plan.mapped_file import MappedFile
from cl_delegate.tflite.source import LANGUAGE_MODEL_MAGIC, ModelSource
from cl_delegate.tflite.table import Table, file_range

_MAJOR_VERSION = 1
# The magic, three parts of the version, padding, and the offset at which the header ends.
_PREAMBLE = struct.Struct("<8s3I4xQ")
_STRING_VALUE = 9  # The member of the header's union of values.

DECODER, EMBEDDER, PER_LAYER_EMBEDDER = "prefill_decode", "embedder", "per_layer_embedder"


class SectionKind(enum.IntEnum):
    BINARY_DATA = 1
    MODEL = 3
    SENTENCEPIECE_TOKENIZER = 4
    METADATA = 5
    HUGGING_FACE_TOKENIZER = 6
    WEIGHTS = 7
    EXECUTOR_METADATA = 9


class Section(NamedTuple):
    kind: int
    role: str  # What a model is for, such as "embedder" or "vision_encoder".
    content: memoryview

    @property
    def name(self) -> str:
        is_known = self.kind in set(SectionKind)
        kind = SectionKind(self.kind).name.lower() if is_known else f"kind_{self.kind}"
        return printable(self.role) if self.kind == SectionKind.MODEL else kind

    @property
    def is_unsupported(self) -> bool:
        """Whether this is a model that text does not pass through, such as one for audio."""
        roles = (DECODER, EMBEDDER, PER_LAYER_EMBEDDER)
        return self.kind == SectionKind.MODEL and self.role not in roles


class Container:
    """Maps a .litertlm file into memory, and lists its sections."""

    def __init__(self, source: ModelSource) -> None:
        self._descriptor: int | None = None
        if isinstance(source, bytes | bytearray | memoryview):
            self.origin, self.content = "the model data", memoryview(bytes(source))
        elif isinstance(source, str | os.PathLike):
            self.origin = printable(os.fsdecode(source))
            self.content = self._map(source)
        else:
            raise InputError(f"a model is a path or bytes, not {type(source).__name__}")
        self._stamp = self._current_stamp()
        if self.content[: len(LANGUAGE_MODEL_MAGIC)] != LANGUAGE_MODEL_MAGIC:
            raise ModelError(
                f"{self.origin} is not a .litertlm file: it does not begin with LITERTLM. "
                "Pass a file from `litert-torch export_hf`."
            )
        with self.naming_errors():
            self.sections = _read_sections(self.content)

    def find(self, kind: SectionKind, role: str | None = None) -> memoryview | None:
        found = (s for s in self.sections if s.kind == kind and role in (None, s.role))
        return next((section.content for section in found), None)

    def require_unchanged(self) -> None:
        """Raise if the file was overwritten, since the mapping then shows other bytes or none."""
        if self._current_stamp() != self._stamp:
            raise ModelError(f"{self.origin} has changed since it was opened; load it again")

    @contextlib.contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            raise ModelError(f"{self.origin}: {error}") from None

    def _map(self, path: str | os.PathLike[str]) -> memoryview:
        try:
            with open(path, "rb") as file:
                if file.read(len(LANGUAGE_MODEL_MAGIC)) != LANGUAGE_MODEL_MAGIC:
                    return memoryview(b"")
                self._descriptor = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._descriptor)
                return memoryview(MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise ModelError(f"cannot read {self.origin}: {cause}. Check the path.") from None

    def _current_stamp(self) -> tuple[int, int] | None:
        status = None if self._descriptor is None else os.fstat(self._descriptor)
        return status and (status.st_size, status.st_mtime_ns)


def _read_sections(content: memoryview) -> list[Section]:
    _, major, minor, patch, end = _PREAMBLE.unpack(file_range(content, 0, _PREAMBLE.size))
    if major != _MAJOR_VERSION:
        raise UnsupportedError(
            f"the .litertlm format has the version {major}.{minor}.{patch}, "
            f"and only {_MAJOR_VERSION}.x can be read"
        )
    header = Table.root(file_range(content, _PREAMBLE.size, max(0, end - _PREAMBLE.size)))
    if (listing := header.table(1)) is None:
        raise ModelError("the file is damaged: its header lists no sections")
    return [_section(entry, content) for entry in listing.tables(0)]


def _section(entry: Table, content: memoryview) -> Section:
    begin, end = entry.scalar(1, "Q"), entry.scalar(2, "Q")
    if end < begin:
        raise ModelError(f"the file is damaged: a section runs from {begin} back to {end}")
    role = DECODER  # The first files had one model, and no name for it.
    for item in entry.tables(0):
        is_text = item.string(0) == "model_type" and item.scalar(1, "B") == _STRING_VALUE
        if is_text and (value := item.table(2)) is not None:
            role = value.string(0).lower().removeprefix("tf_lite_")
    return Section(entry.scalar(3, "B"), role, file_range(content, begin, end - begin))
