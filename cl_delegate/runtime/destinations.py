"""Fills the `out` of a run when it has Tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cl_delegate.cl import Environment
from cl_delegate.errors import InputError
from cl_delegate.graph import Shape
from cl_delegate.runtime.inputs import TensorInfo
from cl_delegate.runtime.tensor import Tensor, environment_of, overwrite, require_alive


def has_tensors(out: Any) -> bool:
    return isinstance(out, list | tuple) and any(isinstance(item, Tensor) for item in out)


def run_into(
    out: Sequence[Any],
    run: Callable[[], list[Tensor]],
    inputs: Sequence[TensorInfo],
    outputs: Sequence[TensorInfo],
    environment: Environment,
) -> list[Any]:
    """Copy the results of `run` into `out`, and wait only for those that go to arrays.

    What is known of the outputs is checked first, since a run may change the model's state.
    """
    if len(out) != len(outputs):
        raise InputError(f"out must be a list of {len(outputs)} arrays, one for each output")
    is_static = all(-1 not in info.shape_signature for info in (*inputs, *outputs))
    for position, (item, info) in enumerate(zip(out, outputs, strict=True)):
        _require_fit(item, position, info.dtype, info.shape if is_static else None)
        if isinstance(item, Tensor):
            require_alive(item)
            if environment_of(item).queue is not environment.queue:
                raise InputError(f"out[{position}] is a Tensor of another device or queue")
    pairs = list(zip(out, run(), strict=True))
    for position, (item, result) in enumerate(pairs):
        _require_fit(item, position, result.dtype, result.shape)
    for item, result in pairs:
        if isinstance(item, Tensor):
            overwrite(item, result)
        else:
            item[...] = result.numpy()
    return list(out)


def _require_fit(item: Any, position: int, dtype: np.dtype[Any], shape: Shape | None) -> None:
    is_writable = isinstance(item, Tensor) or (
        isinstance(item, np.ndarray) and item.flags.writeable
    )
    if not is_writable or item.dtype != dtype or shape not in (None, item.shape):
        of_shape = "" if shape is None else f" of the shape {shape}"
        raise InputError(f"out[{position}] must be a writable {dtype} array or Tensor{of_shape}")
