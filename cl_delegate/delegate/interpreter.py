"""A replacement for LiteRT's Interpreter, which needs no LiteRT."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.compiler.passes.precision import require_named_nodes
from cl_delegate.errors import Error, InputError, one_of
from cl_delegate.graph import BlockQuantization, Graph, Shape, Signature, Value
from cl_delegate.options import make_options, options_for_model
from cl_delegate.runtime.executor.inference_context import InferenceContext
from cl_delegate.runtime.model import find_signature
from cl_delegate.runtime.plans.padded_run import PaddedRun
from cl_delegate.runtime.session import Session
from cl_delegate.runtime.staged_run import initial_content
from cl_delegate.tflite.reader import read_network


@functools.cache
def _also(ours: Any, builtin: Any) -> type[Error]:
    """Make a subclass of both errors. Pickle cannot find it by name, so it stores the bases."""

    def reduce(error: Error) -> tuple[Any, ...]:
        return _combined_error, (ours, builtin, error.args), vars(error)

    members = {"__module__": ours.__module__, "__reduce__": reduce}
    return type(ours.__name__, (ours, builtin), members)


def _combined_error(ours: Any, builtin: Any, arguments: tuple[Any, ...]) -> Error:
    return _also(ours, builtin)(*arguments)


@contextlib.contextmanager
def _raising(builtin: type[Exception]) -> Iterator[None]:
    """Re-raise each `Error` as one that is also `builtin`, the type that LiteRT would raise."""
    try:
        yield
    except Error as error:
        if isinstance(error, ValueError | RuntimeError):
            raise
        raise _combined_error(type(error), builtin, error.args) from error.__cause__


def _block_parameters(blocks: BlockQuantization) -> dict[str, Any]:
    """Describe blockwise quantization with LiteRT's keys. The arrays are flat."""
    zero_points = np.zeros(0, np.int32) if blocks.zero_points is None else blocks.zero_points
    return {
        "scales": blocks.scales.astype(np.float32).ravel(),
        "zero_points": zero_points.flatten(),
        "quantized_dimension": 0,
        "block_size": math.prod(blocks.shape),
    }


class _Subgraph:
    """The host arrays of one graph's inputs and outputs, by tensor index."""

    def __init__(self, graph: Graph, session: Session) -> None:
        self.graph, self._session = graph, session
        positions = {value: index for index, value in enumerate(graph.tensors)}
        self.inputs = [positions[value] for value in graph.inputs]
        self.outputs = [positions[value] for value in graph.outputs]
        self._shapes = [value.shape for value in graph.tensors]
        self._arrays: dict[int, NDArray[Any]] | None = None

    @_raising(RuntimeError)
    def allocate(self) -> None:
        if self._arrays is not None:
            return
        with self._session.lock:
            context = self._session.context_for(self.graph, [self._shapes[i] for i in self.inputs])
            if isinstance(context, InferenceContext | PaddedRun):
                self._shapes = list(context.tensor_shapes)
            for index, shape in zip(self.outputs, context.output_shapes, strict=True):
                self._shapes[index] = self._shapes[index] if shape is None else shape
        self._arrays = {
            index: np.zeros(self._shapes[index], self.graph.tensors[index].dtype)
            for index in (*self.inputs, *self.outputs)
        }
        self.reset_variables()

    def reset_variables(self) -> None:
        with self._session.lock:
            for index, value in enumerate(self.graph.tensors):
                if value.is_variable:
                    self._session.state.pop(value, None)
                    if self._arrays is not None and index in self._arrays:
                        self._arrays[index] = initial_content(value)

    @_raising(RuntimeError)
    def invoke(self) -> None:
        if (arrays := self._arrays) is None:
            raise InputError("the model is not ready: call allocate_tensors() first")
        results = self._session.run(self.graph, [arrays[index] for index in self.inputs])
        for index, result in zip(self.outputs, results, strict=True):
            arrays[index], self._shapes[index] = result, result.shape
        for index, value in zip(self.inputs, self.graph.inputs, strict=True):
            if value.is_variable:
                arrays[index] = self._variable(value)

    @_raising(ValueError)
    def resize(self, index: int, size: Sequence[int], strict: bool) -> None:
        value, sizes = self.graph.tensors[self._checked(index)], np.array(size, np.int32)
        if index not in self.inputs or sizes.ndim != 1 or (sizes < 0).any():
            raise InputError(f"tensor {index} is no input, or {size} is no shape")
        shape: Shape = tuple(sizes.tolist())
        current = dataclasses.replace(value, shape=self._shapes[index], has_rank=True)
        with _raising(RuntimeError):
            if strict and not current.allows(shape):
                allowed = current.shape_signature or current.shape
                raise InputError(f"a strict resize changes only the sizes that are -1 in {allowed}")
        if shape != self._shapes[index]:
            self._shapes[index], self._arrays = shape, None

    @_raising(ValueError)
    def array(self, index: int) -> NDArray[Any]:
        value = self.graph.tensors[self._checked(index)]
        if value.data is not None and index not in self.inputs:
            return value.data
        if self._arrays is None:
            raise InputError(f"tensor {index} is unallocated: call allocate_tensors() first")
        if value.is_variable and index not in self._arrays:
            return self._variable(value)
        if index not in self._arrays:
            raise InputError(f"tensor {index} is an intermediate, which exists only on the device")
        return self._arrays[index]

    @_raising(ValueError)
    def set(self, index: int, given: Any) -> None:
        array, data = self.array(index), np.asarray(given)
        name = f"tensor {index} ({self.graph.tensors[index].name!r})"
        value = self.graph.tensors[index]
        if index not in (*self.inputs, *self.outputs) and not value.is_variable:
            raise InputError(f"{name} is a constant, which cannot be set")
        if (data.dtype.name, data.shape) != (array.dtype.name, array.shape):
            raise InputError(
                f"{name} is {array.dtype} of {array.shape}, not {data.dtype} of {data.shape}"
            )
        array[...] = data
        if value.is_variable:
            self._session.state[value] = array.copy()

    def _variable(self, value: Value) -> NDArray[Any]:
        """Return a host copy of a variable, which itself stays on the device."""
        content = self._session.state.get(value)
        return initial_content(value) if content is None else np.array(content)

    def details(self, index: int) -> dict[str, Any]:
        value, shape = self.graph.tensors[index], self._shapes[index]
        quantization = value.quantization
        scales = np.array(quantization.scales if quantization else (), np.float32)
        zero_points = np.array(quantization.zero_points if quantization else (), np.int32)
        return {
            "name": value.name,
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(value.shape_signature or shape, np.int32),
            "dtype": value.dtype.type,
            "quantization": (scales.item(), zero_points.item()) if scales.size == 1 else (0.0, 0),
            "quantization_parameters": _block_parameters(value.blocks)
            if value.blocks
            else {
                "scales": scales,
                "zero_points": zero_points,
                "quantized_dimension": quantization.axis if quantization else 0,
                "block_size": 0,
            },
            "sparsity_parameters": copy.deepcopy(value.sparsity or {}),
        }

    def _checked(self, index: int) -> int:
        if not 0 <= index < len(self.graph.tensors):
            raise InputError(f"there is no tensor {index}; the graph has {len(self.graph.tensors)}")
        return index


class SignatureRunner:
    """A callable that takes inputs by name, in any valid shape, and returns outputs by name."""

    def __init__(self, subgraph: _Subgraph, signature: Signature) -> None:
        self._subgraph = subgraph
        self._inputs = {name: subgraph.inputs[i] for name, i in sorted(signature.inputs.items())}
        self._outputs = {name: subgraph.outputs[i] for name, i in sorted(signature.outputs.items())}

    def __call__(self, /, **inputs: Any) -> dict[str, NDArray[Any]]:
        with _raising(ValueError):
            if inputs.keys() != self._inputs.keys():
                raise InputError(
                    f"the signature takes {one_of(self._inputs)}, not {one_of(inputs)}"
                )
        for name, array in inputs.items():
            self._subgraph.resize(self._inputs[name], np.shape(array), strict=False)
        self._subgraph.allocate()
        for name, array in inputs.items():
            self._subgraph.set(self._inputs[name], array)
        self._subgraph.invoke()
        return {name: self._subgraph.array(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(index) for name, index in self._outputs.items()}


class Interpreter:
    """An interpreter that runs a whole model on the device.

    `num_threads` is checked as LiteRT checks it, and has no effect. The other keywords are the
    `Options` of `load`.
    """

    def __init__(
        self,
        model_path: Any = None,
        model_content: bytes | None = None,
        *,
        num_threads: int | None = None,
        **options: Any,
    ) -> None:
        with _raising(ValueError):
            if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
                raise InputError(f"num_threads must be an int of at least 1, not {num_threads!r}")
            if bool(model_path) == bool(model_content):
                raise InputError("give either model_path or model_content")
            chosen = options_for_model(make_options(**options), is_file=bool(model_path))
            self._network = read_network(model_content or model_path)
            require_named_nodes(self._network.graphs[0], chosen)
        with _raising(RuntimeError):
            session = Session(chosen)
        self._subgraphs = [_Subgraph(graph, session) for graph in self._network.graphs]
        self._main = self._subgraphs[0]

    def allocate_tensors(self) -> None:
        """Compile the model and build its kernels for the current input shapes."""
        self._main.allocate()

    def invoke(self) -> None:
        self._main.invoke()

    def resize_tensor_input(
        self, input_index: int, tensor_size: Sequence[int], strict: bool = False
    ) -> None:
        self._main.resize(input_index, tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> NDArray[Any]:
        """Return a copy of an input, an output, a variable tensor or a constant."""
        return self._subgraph(subgraph_index).array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """Return a function that gives a view. As in LiteRT, call it again after each `invoke`."""
        return lambda: self._main.array(tensor_index)

    def get_input_details(self) -> list[dict[str, Any]]:
        return list(map(self._main.details, self._main.inputs))

    def get_output_details(self) -> list[dict[str, Any]]:
        return list(map(self._main.details, self._main.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        subgraph = self._subgraph(subgraph_index)
        return list(map(subgraph.details, range(len(subgraph.graph.tensors))))

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for key, signature in self._network.signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        with _raising(ValueError):
            signature = find_signature(self._network, signature_key)
        return SignatureRunner(self._subgraphs[signature.graph], signature)

    def reset_all_variables(self) -> None:
        """Reset recurrent layers' state. As in LiteRT, resource variables keep their values."""
        self._main.reset_variables()

    def _subgraph(self, index: int) -> _Subgraph:
        with _raising(ValueError):
            if not 0 <= index < len(self._subgraphs):
                raise InputError(
                    f"there is no subgraph {index}; the model has {len(self._subgraphs)}"
                )
        return self._subgraphs[index]
