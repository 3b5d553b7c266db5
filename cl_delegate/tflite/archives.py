"""Reading of zip archives: MediaPipe's .task bundles, and the files attached to a model."""

from __future__ import annotations

import contextlib
import io
import zipfile
from collections.abc import Iterator
from typing import IO

from cl_delegate.errors import Error, InputError, ModelError, one_of
from cl_delegate.tflite import limits, schema

# Python's other decompressors cannot be stopped at a given size.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
# The budget charged for opening an entry, in bytes that take as long to unpack.
_ENTRY_COST = 4096
_MAX_NESTING = 4
_MAX_LISTED = 30


def attached_files(content: bytes) -> dict[str, bytes]:
    """Return the files of the archive at the end of a model, if it has one."""
    file, budget = io.BytesIO(content), limits.expansion_budget(len(content))
    with _reading_zip():
        if not zipfile.is_zipfile(file):
            return {}
        archive = zipfile.ZipFile(file)
        return {entry.filename: _unpack(archive, entry, budget) for entry in _files_of(archive)}


def bundled_model(file: IO[bytes], origin: str, member: str | None) -> bytes:
    """Return a model of a bundle. One in an inner bundle is named like a path: "hands.task/a"."""
    budget, names = limits.expansion_budget(file.seek(0, io.SEEK_END)), []
    try:
        with _reading_zip():
            for name, archive, entry in _models_in(file, budget):
                if name == member:
                    return _unpack(archive, entry, budget)
                names.append(name)
    except ModelError as error:
        raise ModelError(f"{origin}: {error}") from None
    if not names:
        raise ModelError(f"{origin} is not a .tflite model, but a zip archive that holds none")
    listing = one_of([*map(repr, names[:_MAX_LISTED]), *["..."] * (len(names) > _MAX_LISTED)])
    if member is not None:
        raise InputError(f"{origin} has no model {member!r}. It has: {listing}")
    raise ModelError(
        f"{origin} is a bundle. Choose one of its models with load(path, member=NAME), or "
        f"--member NAME on the command line: {listing}"
    )


def _models_in(
    file: IO[bytes], budget: limits.Budget, folders: tuple[str, ...] = ()
) -> Iterator[tuple[str, zipfile.ZipFile, zipfile.ZipInfo]]:
    if len(folders) > _MAX_NESTING:
        raise ModelError(f"its bundles are nested more than {_MAX_NESTING} deep")
    archive = zipfile.ZipFile(file)
    for entry in _files_of(archive):
        path, head = (*folders, entry.filename), _read(archive, entry, 8, budget)
        if head[4:] == schema.IDENTIFIER:
            yield "/".join(path), archive, entry
        elif schema.begins_a_bundle(head):
            yield from _models_in(io.BytesIO(_unpack(archive, entry, budget)), budget, path)


def _files_of(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [entry for entry in archive.infolist() if not entry.is_dir()]


def _unpack(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, budget: limits.Budget) -> bytes:
    if entry.file_size > limits.MAX_FILE_BYTES:
        raise ModelError(f"{entry.filename!r} exceeds the limit of {limits.MAX_FILE_BYTES:,} bytes")
    return _read(archive, entry, entry.file_size, budget)


def _read(
    archive: zipfile.ZipFile, entry: zipfile.ZipInfo, size: int, budget: limits.Budget
) -> bytes:
    """Unpack at most `size` bytes. A plain `read()` would go beyond a size that is understated."""
    if entry.compress_type not in _METHODS:
        raise ModelError(f"{entry.filename!r} is compressed with another method than deflate")
    budget.spend(size + _ENTRY_COST)
    with archive.open(entry) as stream:
        return stream.read(size)


@contextlib.contextmanager
def _reading_zip() -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:  # zipfile and zlib raise many exception types.
        raise ModelError(f"its zip archive cannot be read: {error}") from None
