"""The kernel that runs one partition on LiteRT's tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.delegate import abi
from cl_delegate.delegate.abi import ffi
from cl_delegate.errors import ModelError
from cl_delegate.graph import Graph, Shape
from cl_delegate.options import Options
from cl_delegate.runtime.session import Session
from cl_delegate.runtime.state import State

# From this many bytes, an output of a fully delegated graph is passed to LiteRT without a copy.
_ZERO_COPY_BYTES = 128 << 10


class PartitionKernel:
    """One partition's kernel. It keeps tensor indices, since a resize moves LiteRT's tensors."""

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[int],
        outputs: Sequence[int],
        options: Options,
        whole: bool,
        state: State,
    ) -> None:
        self._graph, self._inputs, self._outputs, self._whole = graph, inputs, outputs, whole
        self._session = Session(options, state)
        self._shapes: list[Shape] = []
        self._output_shapes: Sequence[Shape | None] = []
        self._views: dict[int, tuple[int, NDArray[Any]]] = {}
        # LiteRT resets variable tensors in its own memory without notice, so they must live there.
        self._variables = [i for i, value in enumerate(graph.inputs) if value.is_variable]
        self._dynamic: set[int] = set()
        self._zero_copy_outputs: dict[int, NDArray[Any]] = {}

    def prepare(self, context: Any) -> None:
        self._shapes = [abi.integers(context.tensors[index].dims) for index in self._inputs]
        self._views.clear()
        with self._session.lock:
            shapes = self._session.context_for(self._graph, self._shapes).output_shapes
        for index, shape in zip(self._outputs, shapes, strict=True):
            tensor = context.tensors[index]
            if shape is not None:
                abi.resize(context, index, shape)
            elif tensor.allocation_type != abi.DYNAMIC:
                tensor.allocation_type, tensor.data = abi.DYNAMIC, ffi.NULL
        self._dynamic = {
            i for i in self._outputs if context.tensors[i].allocation_type == abi.DYNAMIC
        }
        self._output_shapes = shapes

    def invoke(self, context: Any) -> None:
        tensors = context.tensors
        inputs = [
            self._view(tensors[index], index, shape, value.dtype)
            for index, shape, value in zip(
                self._inputs, self._shapes, self._graph.inputs, strict=True
            )
        ]
        results = self._session.run(self._graph, inputs)
        for position in self._variables:
            inputs[position][...] = self._session.state.pop(self._graph.inputs[position]).numpy()
        for index, shape, result in zip(self._outputs, self._output_shapes, results, strict=True):
            if index in self._dynamic:
                abi.resize(context, index, result.shape)
            elif result.shape != shape:
                raise ModelError(
                    f"tensor {index} is declared as {shape}, and became {result.shape}"
                )
            tensor = tensors[index]
            if (
                self._whole
                and result.nbytes >= _ZERO_COPY_BYTES
                and tensor.allocation_type == abi.ARENA
            ):
                # No other kernel knows this tensor's address, and LiteRT sets it anew when it
                # plans its arena again.
                tensor.data = ffi.from_buffer(result)
                self._zero_copy_outputs[index] = result
            else:
                self._view(tensor, index, result.shape, result.dtype)[...] = result

    def _view(self, tensor: Any, index: int, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
        address = abi.address_of(tensor.data)
        known_address, view = self._views.get(index, (0, None))
        if view is None or (address, shape, tensor.bytes) != (
            known_address,
            view.shape,
            view.nbytes,
        ):
            memory = ffi.buffer(tensor.data, tensor.bytes) if address else b""
            view = np.frombuffer(memory or bytearray(), dtype).reshape(shape)
            self._views[index] = address, view
        return view
