"""Runs a model on batches of rows, for Ray Data's `map_batches`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl import CLDevice
from cl_delegate.errors import DeviceError, InputError, one_of
from cl_delegate.graph import Value
from cl_delegate.options import make_options, options_for_model
from cl_delegate.runtime.loading import load
from cl_delegate.runtime.model import Model
from cl_delegate.tflite.reader import read_network
from cl_delegate.tflite.source import ModelSource, content_of

Rows = list[NDArray[Any]]


class BatchPredictor:
    """Adds a column for each of a model's outputs to a batch. docs/many-devices.md has the rules.

    It can be pickled, and loads the model at its first batch in each process.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        *,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        member: str | None = None,
        **options: Any,
    ) -> None:
        chosen = options_for_model(
            make_options(**options), isinstance(path_or_bytes, str | os.PathLike)
        )
        self._content, origin = content_of(path_or_bytes, member=member)
        graph = read_network(self._content, origin).graphs[0]
        self._inputs = _columns("inputs", inputs, graph.inputs)
        self._outputs = _columns("outputs", outputs, graph.outputs)
        if not self._inputs:
            raise InputError("the model has no input, so it cannot take rows")
        if len(set(self._outputs)) < len(self._outputs):
            raise InputError(f"each output needs a column of its own, not {self._outputs}")
        self._options: dict[str, Any] = options | {"store_plans": chosen.store_plans}
        self._model: Model | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": None}

    @property
    def model(self) -> Model:
        """The model, loaded at first use on the GPU that Ray assigned, unless `device` is set."""
        if self._model is None:
            device = self._options.get("device")
            chosen: dict[str, Any] = {"device": _device_from_ray() if device is None else device}
            self._model = load(self._content, **self._options | chosen)
        return self._model

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        if missing := [name for name in self._inputs if name not in batch]:
            raise InputError(
                f"the batch has no column {missing[0]!r}, only {one_of(map(repr, batch))}. "
                "Name the columns with inputs=[...]."
            )
        if taken := [name for name in self._outputs if name in batch]:
            raise InputError(
                f"the batch already has a column {taken[0]!r}. Name others with outputs=[...]."
            )
        columns = [[np.asarray(row) for row in batch[name]] for name in self._inputs]
        if len(set(map(len, columns))) > 1:
            raise InputError(f"the columns {one_of(map(repr, self._inputs))} differ in length")
        results = list(self._results(columns)) if columns[0] else []
        added = {
            name: _column([row[position] for row in results], self.model.outputs[position].dtype)
            for position, name in enumerate(self._outputs)
        }
        return {**batch, **added}

    def _results(self, columns: list[Rows]) -> Iterator[Rows]:
        """Yield the outputs for each row."""
        wanted, count = self.model.inputs, len(columns[0])
        if any(rows[0].ndim != len(i.shape) - 1 for rows, i in zip(columns, wanted, strict=True)):
            yield from map(self._run, zip(*columns, strict=True))  # Each row is a whole input.
            return
        fixed = next((i.shape[0] for i in wanted if i.shape_signature[0] > 0), None)
        alike = all(len({(row.shape, row.dtype) for row in rows}) == 1 for rows in columns)
        if not alike and fixed not in (None, 1):
            raise InputError(f"rows of different shapes or types cannot form a batch of {fixed}")
        size = fixed or (count if alike else 1)
        for start in range(0, count, size):
            # The last row fills a short batch up: zeros might be no valid input.
            picked = [min(index, count - 1) for index in range(start, start + size)]
            outputs = self._run([np.stack([rows[index] for index in picked]) for rows in columns])
            for name, output in zip(self._outputs, outputs, strict=True):
                if output.shape[:1] != (size,):
                    raise InputError(
                        f"output {name!r} has the shape {output.shape} for {size} rows, so it "
                        "cannot be split into rows. Make each row a whole input, with that axis."
                    )
            for index in range(min(size, count - start)):
                yield [output[index, ...] for output in outputs]

    def _run(self, inputs: Sequence[NDArray[Any]]) -> Rows:
        self.model.reset_state()  # Which rows an actor gets, and in which order, is chance.
        return self.model.run(*inputs)


def _columns(argument: str, given: Sequence[str] | None, values: Sequence[Value]) -> list[str]:
    own = [value.name for value in values]
    if given is None:
        return own
    is_list = isinstance(given, list | tuple) and all(isinstance(name, str) for name in given)
    if not is_list or len(given) != len(own):
        raise InputError(
            f"{argument} must list a column name for each of {one_of(map(repr, own))}, "
            f"not {given!r}"
        )
    return list(given)


def _column(rows: Rows, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Stack rows into a column. Rows of different shapes form an object array, as in Ray."""
    if len({row.shape for row in rows}) <= 1:
        return np.array(rows, dtype)
    return np.fromiter(rows, object, len(rows))


def _device_from_ray() -> CLDevice | None:
    ray = sys.modules.get("ray")  # A process of Ray's has imported it.
    if ray is None or not ray.is_initialized():
        return None
    given = ray.get_runtime_context().get_accelerator_ids().get("GPU")
    if not given:
        return None
    best = CLDevice.select()
    gpus = [d for d in CLDevice.all() if d.is_gpu and d.handle.platform == best.handle.platform]
    if 0 < len(gpus) <= len(given):  # The driver obeys Ray's variables, and hides the others.
        return gpus[0]
    if given[0].isdecimal() and int(given[0]) < len(gpus):
        return gpus[int(given[0])]
    raise DeviceError(
        f"Ray gave this worker GPU {given[0]}, and OpenCL lists {len(gpus)} GPUs here. Install the "
        "GPU's OpenCL driver on this node, or pass a device."
    )
