"""A replacement for LiteRT's Interpreter, which needs no LiteRT."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.compiler.passes.precision import require_named_nodes
from cl_delegate.delegate.op_resolver import OpResolverType
from cl_delegate.delegate.standalone.delegates import options_of
from cl_delegate.delegate.standalone.details import node_details, tensor_details
from cl_delegate.delegate.standalone.litert_errors import raising
from cl_delegate.delegate.standalone.subgraph import Subgraph
from cl_delegate.errors import InputError, one_of
from cl_delegate.graph import Signature
from cl_delegate.options import options_for_model
from cl_delegate.runtime.model import find_signature
from cl_delegate.runtime.session import Session
from cl_delegate.tflite.reader import read_network

_Details = dict[str, Any]


class SignatureRunner:
    """A callable that takes inputs by name, in any valid shape, and returns outputs by name."""

    def __init__(
        self, subgraph: Subgraph, signature: Signature, details: Callable[[int], _Details]
    ) -> None:
        self._subgraph, self._details = subgraph, details
        self._inputs, self._outputs = _tensors_of(signature, subgraph).values()

    def __call__(self, /, **inputs: Any) -> dict[str, NDArray[Any]]:
        subgraph = self._subgraph
        if inputs.keys() != self._inputs.keys():
            with raising(ValueError):
                raise InputError(
                    f"the signature takes {one_of(self._inputs)}, not {one_of(inputs)}"
                )
        for name, array in inputs.items():
            if np.shape(array) != subgraph.shapes[self._inputs[name]]:
                subgraph.resize(self._inputs[name], np.shape(array), strict=False)
        subgraph.allocate()
        for name, array in inputs.items():
            subgraph.set(self._inputs[name], array)
        subgraph.invoke()
        return {name: subgraph.get(index) for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, _Details]:
        return {name: self._details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, _Details]:
        return {name: self._details(index) for name, index in self._outputs.items()}


def _tensors_of(signature: Signature, subgraph: Subgraph) -> dict[str, dict[str, int]]:
    return {
        "inputs": {name: subgraph.inputs[i] for name, i in sorted(signature.inputs.items())},
        "outputs": {name: subgraph.outputs[i] for name, i in sorted(signature.outputs.items())},
    }


class Interpreter:
    """An interpreter that runs a whole model on the device. It takes the arguments of LiteRT's.

    The arguments that choose among LiteRT's CPU kernels and delegates find nothing to change here.
    `experimental_delegates` may hold one delegate of this package, whose options then apply.
    Further keywords are the `Options` of `load`.
    """

    def __init__(
        self,
        model_path: Any = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: Any = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        **options: Any,
    ) -> None:
        with raising(ValueError):
            if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
                raise InputError(f"num_threads must be an int of at least 1, not {num_threads!r}")
            resolver = experimental_op_resolver_type  # It may be of LiteRT's own enum.
            if getattr(resolver, "name", None) not in OpResolverType.__members__:
                raise InputError(f"{resolver!r} is no OpResolverType")
            if bool(model_path) == bool(model_content):
                raise InputError("give either model_path or model_content")
            chosen = options_of(experimental_delegates or (), options)
            chosen = options_for_model(chosen, is_file=bool(model_path))
            self._network = read_network(model_content or model_path)
            require_named_nodes(self._network.graphs[0], chosen)
        with raising(RuntimeError):
            self._session = Session(chosen)
        self._compresses_zero_points = experimental_compress_quantization_zero_points
        self._subgraphs = [
            Subgraph(graph, self._session, experimental_preserve_all_tensors)
            for graph in self._network.graphs
        ]
        self._main = self._subgraphs[0]

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return self._compresses_zero_points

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
        """Return a copy of a tensor. The first read of an intermediate one builds a new plan."""
        return (self._subgraph(subgraph_index) if subgraph_index else self._main).get(tensor_index)

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """Return a function that gives a view. As in LiteRT, call it again after each `invoke`."""
        return lambda: self._main.view(tensor_index)

    def get_input_details(self) -> list[_Details]:
        return [self._get_tensor_details(index) for index in self._main.inputs]

    def get_output_details(self) -> list[_Details]:
        return [self._get_tensor_details(index) for index in self._main.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[_Details]:
        count = len(self._subgraph(subgraph_index).shapes)
        return [self._get_tensor_details(index, subgraph_index) for index in range(count)]

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {side: list(names) for side, names in signature.items()}
            for key, signature in self._get_full_signature_list().items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        with raising(ValueError):
            signature = find_signature(self._network, signature_key)
        return SignatureRunner(
            self._subgraphs[signature.graph],
            signature,
            lambda index: self._get_tensor_details(index, signature.graph),
        )

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def reset_all_variables(self) -> None:
        """Reset recurrent layers' state. As in LiteRT, resource variables keep their values."""
        self._main.reset_variables()

    # LiteRT has the next four as private methods, which scripts call all the same.

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> _Details:
        subgraph, index = self._subgraph(subgraph_index), int(tensor_index)
        value = subgraph.value(index)
        return tensor_details(value, index, subgraph.shapes[index], self._compresses_zero_points)

    def _get_op_details(self, op_index: int) -> _Details:
        nodes = self._main.graph.nodes
        if not 0 <= op_index < len(nodes):
            with raising(ValueError):
                raise InputError(f"there is no node {op_index}; the graph has {len(nodes)}")
        return node_details(nodes[op_index], self._main.indices)

    def _get_ops_details(self) -> list[_Details]:
        return [node_details(node, self._main.indices) for node in self._main.graph.nodes]

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            key: _tensors_of(signature, self._subgraphs[signature.graph])
            for key, signature in self._network.signatures.items()
        }

    def _subgraph(self, index: int) -> Subgraph:
        if not 0 <= index < len(self._subgraphs):
            with raising(ValueError):
                raise InputError(
                    f"there is no subgraph {index}; the model has {len(self._subgraphs)}"
                )
        return self._subgraphs[index]
