"""Holds the tensors of one subgraph of an `Interpreter`, by their indices in the model file."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.delegate.standalone.intermediates import Intermediates
from cl_delegate.delegate.standalone.litert_errors import also, raising
from cl_delegate.driver import forks
from cl_delegate.errors import Error, InputError
from cl_delegate.graph import Graph, Shape, Value
from cl_delegate.runtime.executor.inference_context import InferenceContext
from cl_delegate.runtime.session import PIN_FROM, Session
from cl_delegate.runtime.staged_run import initial_content

# From this size, `get` gives away an output's array instead of a copy, if the device has another.
_GIVE_AWAY_FROM = 128 << 10


class Subgraph:
    """Holds the host arrays of a graph's inputs and outputs. `allocate` creates them."""

    def __init__(self, graph: Graph, session: Session, preserves: bool) -> None:
        self.graph, self._session = graph, session
        self.indices = {value: index for index, value in enumerate(graph.tensors)}
        self.inputs = [self.indices[value] for value in graph.inputs]
        self.outputs = [self.indices[value] for value in graph.outputs]
        self.shapes = [value.shape for value in graph.tensors]
        self._intermediates = Intermediates(graph, session, preserves)
        self._variable_inputs = [i for i in self.inputs if graph.tensors[i].is_variable]
        # The inputs that `set` may fill at once, since it needs to do nothing else.
        self._plain_inputs = set(self.inputs) - set(self._variable_inputs)
        self._arrays: dict[int, NDArray[Any]] = {}
        self._is_allocated = False
        self._runs = 0  # Since the allocation.
        self._on_device: dict[int, int] = {}  # Large outputs that it still has, and their places.
        self._context: InferenceContext | None = None  # The one that has them.
        self._recomputed: list[int] = []  # The intermediates that only the latest run has.
        self._views: list[tuple[int, NDArray[Any], weakref.ref[NDArray[Any]]]] = []
        self._viewed: set[int] = set()
        self._pinned: set[int] = set()

    @raising(RuntimeError)
    def allocate(self) -> None:
        if self._is_allocated:
            return
        graph, given = self._intermediates.graph, [self.shapes[index] for index in self.inputs]
        outputs, tensors = self._session.shapes_for(graph, given)
        if tensors is not None:
            self.shapes = list(tensors)
        for value, shape in zip(graph.outputs, outputs, strict=True):
            if shape is not None:
                self.shapes[self.indices[value]] = shape
        self._arrays = {index: self._zeros(index) for index in (*self.inputs, *self.outputs)}
        self._is_allocated = True
        self.reset_variables()

    def reset_variables(self) -> None:
        with self._session.state_lock:
            for value in (value for value in self.graph.tensors if value.is_variable):
                self._session.state.pop(value, None)
                if self.indices[value] in self._arrays:
                    self._arrays[self.indices[value]] = initial_content(value)

    def invoke(self) -> None:
        arrays, intermediates = self._arrays, self._intermediates
        try:
            if not self._is_allocated:
                raise InputError("the model is not ready: call allocate_tensors() first")
            if self._views:
                self._require_no_stale_view()
            if self._runs == 1:  # Not earlier: some programs resize for every run.
                self._pin_inputs()
            graph, inputs = intermediates.graph, [arrays[index] for index in self.inputs]
            self._on_device, self._context, intermediates.inputs = {}, None, None
            results, self._context = self._session.run_keeping(graph, inputs)
        except Error as error:
            raise also(RuntimeError, error) from error.__cause__
        self._runs += 1
        while self._recomputed:
            del arrays[self._recomputed.pop()]
        for position, result in enumerate(results):
            index = self.indices[graph.outputs[position]]
            arrays[index], self.shapes[index] = result, result.shape
            if result.nbytes >= _GIVE_AWAY_FROM:
                forks.copy_for_children(self)
                if self._context is not None and index not in self.inputs:
                    self._on_device[index] = position
        for index in self._variable_inputs:
            arrays[index] = self._variable(self.graph.tensors[index])
        if intermediates.preserves:
            intermediates.inputs = [array.copy() for array in inputs]
        elif not self._views:
            intermediates.inputs = inputs

    @raising(ValueError)
    def resize(self, index: int, size: Sequence[int], strict: bool) -> None:
        """Set a shape. As in LiteRT, `allocate` replaces that of any tensor except an input."""
        value, sizes = self.value(index), np.array(size, np.int32)
        if sizes.ndim != 1 or (sizes < 0).any():
            raise InputError(f"{size} is no shape")
        shape: Shape = tuple(sizes.tolist())
        current = dataclasses.replace(value, shape=self.shapes[index], has_rank=True)
        with raising(RuntimeError):
            if index not in self.inputs and (value.data is not None or value.is_variable):
                raise InputError(f"tensor {index} is a constant or a variable, of a fixed shape")
            if strict and not current.allows(shape):
                allowed = current.shape_signature or current.shape
                raise InputError(f"a strict resize changes only the sizes that are -1 in {allowed}")
        if shape != self.shapes[index]:
            self.shapes[index], self._is_allocated, self._runs = shape, False, 0
            self._arrays, self._on_device, self._recomputed, self._pinned = {}, {}, [], set()

    def get(self, index: int) -> NDArray[Any]:
        """Return an array that is the caller's own."""
        if (array := self._arrays.get(index)) is None:
            array = self._array(index)
        return self._arrays.pop(index) if index in self._on_device else array.copy()

    def set(self, index: int, given: Any) -> None:
        array = self._arrays.get(index) if index in self._plain_inputs else None
        if (
            array is not None
            and type(given) is np.ndarray
            and given.shape == array.shape
            and given.dtype == array.dtype
        ):
            array[...] = given
        else:
            self._set_checked(index, np.asarray(given))
        if not self._intermediates.preserves:
            self._intermediates.inputs = None

    def view(self, index: int) -> NDArray[Any]:
        """Return a writable view. `invoke` raises rather than leave it stale."""
        array = self._array(index)
        if index in self._pinned:  # A fork could not replace the memory under a view.
            array = self._arrays[index] = array.copy()
            self._pinned.remove(index)
        self._viewed.add(index)
        self._on_device.pop(index, None)
        if index in self.inputs and not self._intermediates.preserves:
            self._intermediates.inputs = None
        if array is self.graph.tensors[index].data or not array.size:
            return array
        # Over a memoryview, this array stays the base of every view that is made from it.
        flat = np.frombuffer(array.reshape(-1).view(np.uint8).data, array.dtype)
        self._views = [view for view in self._views if view[2]() is not None]
        self._views.append((index, array, weakref.ref(flat)))
        return flat.reshape(array.shape)

    def copy_for_fork(self) -> Callable[[], object]:
        copies = {index: array.copy() for index, array in self._arrays.copy().items()}

        def use_copies() -> None:
            viewed_inputs = self._viewed.intersection(self.inputs)
            self._arrays |= {i: array for i, array in copies.items() if i not in viewed_inputs}
            self._on_device = {i: p for i, p in self._on_device.items() if i not in copies}
            self._pinned = set()
            if self._intermediates.inputs is not None and not self._intermediates.preserves:
                self._intermediates.inputs = [self._arrays[index] for index in self.inputs]

        return use_copies

    def _pin_inputs(self) -> None:
        for index in self._plain_inputs - self._viewed - self._pinned - set(self.outputs):
            array = self._arrays[index]
            if array.nbytes >= PIN_FROM:
                pinned = self._session.pinned_copy(array)
                if pinned is not None:
                    self._arrays[index] = pinned
                    self._pinned.add(index)
                    forks.copy_for_children(self)

    def _require_no_stale_view(self) -> None:
        self._views = [view for view in self._views if view[2]() is not None]
        for index, array, _ in self._views:
            is_kept = index in self._plain_inputs and index not in self.outputs
            if not is_kept or array is not self._arrays[index]:
                raise InputError(
                    f"there is still a reference to a view of tensor {index}, which this run would "
                    "leave stale. Keep the function that tensor() returns and call it again, or "
                    "use get_tensor()."
                )

    @raising(ValueError)
    def _array(self, index: int) -> NDArray[Any]:
        value = self.value(index)
        if value.data is not None and index not in self.inputs:
            return value.data
        if not self._is_allocated:
            raise InputError(f"tensor {index} is unallocated: call allocate_tensors() first")
        if index in self._arrays:
            return self._arrays[index]
        if value.is_variable:
            return self._variable(value)
        if self._context is not None and index in self._on_device:
            results = self._session.download_again(self._context)
            self._arrays[index] = results[self._on_device[index]]
        elif not self._runs or index in self.outputs:
            return self._content_before_a_run(index)
        else:
            self._recompute(value)
        return self._arrays[index]

    def _content_before_a_run(self, index: int) -> NDArray[Any]:
        if self._runs:
            raise InputError(f"tensor {index} has no content, because the latest run failed")
        return self._zeros(index)

    def _recompute(self, wanted: Value) -> None:
        results = self._intermediates.compute(wanted)
        for value, result in results.items():
            index = self.indices[value]
            if index not in self._arrays and index not in self._on_device:
                self._arrays[index], self.shapes[index] = result, result.shape
                self._recomputed.append(index)
        forks.copy_for_children(self)

    @raising(ValueError)
    def _set_checked(self, index: int, data: NDArray[Any]) -> None:
        value = self.value(index)
        name = f"tensor {index} ({value.name!r})"
        if index not in (*self.inputs, *self.outputs) and not value.is_variable:
            raise InputError(f"{name} is a constant or an intermediate, which cannot be set")
        array = self._array(index)
        if (data.dtype.name, data.shape) != (array.dtype.name, array.shape):
            raise InputError(
                f"{name} is {array.dtype} of {array.shape}, not {data.dtype} of {data.shape}"
            )
        array[...] = data
        self._on_device.pop(index, None)
        if value.is_variable:
            self._session.state[value] = array.copy()

    def _variable(self, value: Value) -> NDArray[Any]:
        """Return a host copy of a variable, which itself stays on the device."""
        content = self._session.state.get(value)
        return initial_content(value) if content is None else np.array(content)

    def _zeros(self, index: int) -> NDArray[Any]:
        return np.zeros(self.shapes[index], self.graph.tensors[index].dtype)

    @raising(ValueError)
    def value(self, index: int) -> Value:
        if not 0 <= index < len(self.graph.tensors):
            raise InputError(f"there is no tensor {index}; the graph has {len(self.graph.tensors)}")
        return self.graph.tensors[index]
