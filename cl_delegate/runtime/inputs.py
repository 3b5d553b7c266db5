"""Describes a model's inputs and outputs, and checks what a caller passes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl import Environment
from cl_delegate.errors import InputError, one_of
from cl_delegate.graph import Network, Quantization, Shape, Value
from cl_delegate.plan.format import Region
from cl_delegate.runtime.foreign_arrays import host_view_of
from cl_delegate.runtime.tensor import Tensor, environment_of, is_device_array, tensor


@dataclasses.dataclass(frozen=True, kw_only=True)
class TensorInfo:
    """Describes an input or output of a model. `shape_signature` has -1 where a size may change."""

    name: str
    shape: tuple[int, ...]
    shape_signature: tuple[int, ...]
    dtype: np.dtype[Any]
    quantization: Quantization | None


def info_of(value: Value, shape: Shape | None = None) -> TensorInfo:
    shape = value.shape if shape is None else shape
    return TensorInfo(
        name=value.name,
        shape=shape,
        shape_signature=value.shape_signature or shape,
        dtype=value.dtype,
        quantization=value.quantization,
    )


def in_model_order(given: Mapping[Any, Any], network: Network) -> list[Any]:
    """Order the main graph's inputs, which are named as its tensors or as in its signature."""
    inputs = network.graphs[0].inputs
    namings = [{value.name: position for position, value in enumerate(inputs)}]
    namings += [entry.inputs for entry in network.signatures.values() if entry.graph == 0]
    for positions in namings:
        if given.keys() == positions.keys() and len({*positions.values()}) == len(inputs):
            return [given[name] for name in sorted(positions, key=positions.__getitem__)]
    wanted, found = one_of(repr(value.name) for value in inputs), one_of(map(repr, given))
    raise InputError(f"the model takes {wanted or 'no input'}, and the dict has {found or 'none'}")


def checked_input(given: Any, expected: Value, environment: Environment) -> NDArray[Any] | Tensor:
    if type(given) is np.ndarray and given.flags.c_contiguous:  # The usual case must be quick.
        array: NDArray[Any] = given
        if array.shape == expected.shape and array.dtype == expected.dtype:
            return array
    if is_device_array(given):
        given = tensor(given, device=environment)
    if not isinstance(given, Tensor):
        return checked_array(given, expected)
    if environment_of(given).queue is not environment.queue:
        raise InputError(f"input {expected.name!r} is a Tensor of another device or queue")
    _require_type_and_shape(given, expected)
    return given


def checked_array(given: Any, expected: Value) -> NDArray[Any]:
    """Return the input as a C-contiguous array in native byte order. Raise if it does not fit."""
    array = np.asarray(host_view_of(given, f"input {expected.name!r}"), order="C")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    _require_type_and_shape(array, expected)
    return array


def _require_type_and_shape(item: NDArray[Any] | Tensor, expected: Value) -> None:
    if item.dtype != expected.dtype:
        raise InputError(
            f"input {expected.name!r} must be {expected.dtype}, not {item.dtype}. "
            f"Convert it with .astype('{expected.dtype}')."
        )
    if item.shape != expected.shape:
        _require_allowed_shape(item.shape, expected)


def _require_allowed_shape(shape: Shape, expected: Value) -> None:
    if expected.allows(shape):
        return
    wanted = expected.describe_allowed_shapes()
    cure = (
        "Add the batch axis with x[None]."
        if shape == expected.shape[1:]
        else "Resize or reshape it."
    )
    raise InputError(f"input {expected.name!r} must have the shape {wanted}, not {shape}. {cure}")


def check_destinations(out: Any, regions: Sequence[Region]) -> None:
    """Raise unless `out` has a writable array of the right shape and type for each output."""
    if not isinstance(out, list | tuple) or len(out) != len(regions):
        raise InputError(f"out must be a list of {len(regions)} arrays, one for each output")
    for position, (array, (_, _, shape, dtype)) in enumerate(zip(out, regions, strict=True)):
        fits = isinstance(array, np.ndarray) and (array.shape, array.dtype) == (shape, dtype)
        if not fits or not array.flags.writeable:
            raise InputError(
                f"out[{position}] must be a writable {dtype} array of the shape {shape}"
            )


def filled(out: Any, results: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """Copy the results into the caller's `out`, which must suit them, and return its arrays."""
    check_destinations(out, [Region(0, x.nbytes, x.shape, x.dtype) for x in results])
    for destination, array in zip(out, results, strict=True):
        destination[...] = array
    return list(out)
