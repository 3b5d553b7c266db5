"""Reading of a model's input files, whose type is recognized by content."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cli.photos import Scaling, photo_input, read_photo
from cl_delegate.errors import InputError, ModelError, one_of
from cl_delegate.graph import Graph
from cl_delegate.runtime.inputs import TensorInfo, checked_array, info_of
from cl_delegate.tflite.metadata import Metadata, empty_metadata, read_metadata

_NPY, _NPZ = b"\x93NUMPY", b"PK"


def usable_metadata(content: bytes, graph: Graph, notes: list[str]) -> Metadata:
    """Return the model's metadata. If that is damaged, say so, since the model itself may work."""
    counts = len(graph.inputs), len(graph.outputs)
    try:
        return read_metadata(content, *counts)
    except ModelError as error:
        notes.append(f"Going on without metadata, since {error}.")
        return empty_metadata(*counts)


def read_inputs(
    paths: Sequence[Path],
    graph: Graph,
    metadata: Metadata,
    scaling: Scaling | None,
    notes: list[str],
) -> list[NDArray[Any]]:
    """Read the model's inputs in order. A .npz file may supply several."""
    wanted = [info_of(value) for value in graph.inputs]
    arrays: list[NDArray[Any]] = []
    has_photo = False
    for path in paths:
        if len(arrays) >= len(wanted):
            raise InputError(f"{path} is one input too many: {_needs(wanted)}")
        if holds_arrays(path):
            arrays += _read_arrays(path, wanted, len(arrays))
        else:
            info, stated = wanted[len(arrays)], metadata.inputs[len(arrays)]
            arrays.append(photo_input(read_photo(path), info, scaling, notes, stated))
            has_photo = True
    if len(arrays) != len(wanted):
        raise InputError(f"the files hold {len(arrays)} inputs, and {_needs(wanted)}")
    if scaling is not None and not has_photo:
        raise InputError("--mean and --std scale photos, and no input is one; leave them out")
    return list(map(checked_array, map(_in_type_of, arrays, wanted), graph.inputs))


def _in_type_of(array: NDArray[Any], wanted: TensorInfo) -> NDArray[Any]:
    """Round float32 data for a bfloat16 input, since numpy's files have no such type."""
    stands_in = wanted.dtype.name == "bfloat16" and array.dtype == np.float32
    return array.astype(wanted.dtype) if stands_in else array


def _needs(wanted: Sequence[TensorInfo]) -> str:
    return f"the model takes {len(wanted)} ({one_of(repr(info.name) for info in wanted)})"


def holds_arrays(path: Path) -> bool:
    try:
        if path.exists() and not path.is_file() and not path.is_dir():  # A pipe would block.
            raise InputError(f"cannot read {path}: it is not a regular file")
        with path.open("rb") as file:
            return file.read(len(_NPY)).startswith((_NPY, _NPZ))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def _read_arrays(path: Path, wanted: Sequence[TensorInfo], first: int) -> list[NDArray[Any]]:
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return [content]
            return [np.asarray(content[key]) for key in _keys(path, content.files, wanted, first)]
    except InputError:
        raise
    except Exception as error:  # numpy and zipfile raise many exception types.
        raise InputError(f"cannot read arrays from {path}: {error}") from None


def _keys(path: Path, keys: list[str], wanted: Sequence[TensorInfo], first: int) -> list[str]:
    """Return a .npz file's keys in input order. A single array may have any name."""
    positions = range(first, len(wanted))
    for names in ([wanted[i].name for i in positions], [f"in{i}" for i in positions]):
        if set(names) <= set(keys):
            return names
    unnamed = [f"arr_{i}" for i in range(len(keys))]
    if set(keys) == set(unnamed):
        return unnamed
    if len(keys) == 1 and keys[0] not in (info.name for info in wanted[first + 1 :]):
        return keys
    raise InputError(
        f"{path} holds {one_of(map(repr, keys))}, and {_needs(wanted)}. Name the arrays after "
        "the inputs, or in0, in1 and so on."
    )
