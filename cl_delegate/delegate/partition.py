"""Runs one partition on LiteRT's tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.delegate import abi
from cl_delegate.delegate.abi import ffi
from cl_delegate.graph import Graph, Shape
from cl_delegate.options import Options
from cl_delegate.runtime.session import Session

# From this size, an output of a whole graph is handed over in place instead of being copied.
_HAND_OVER_FROM = 128 << 10


class PartitionKernel:
    """Keeps tensor indices, never addresses: LiteRT moves its tensors when it resizes."""

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[int],
        outputs: Sequence[int],
        options: Options,
        whole: bool,
    ) -> None:
        self._graph, self._inputs, self._outputs, self._whole = graph, inputs, outputs, whole
        self._session = Session(options)
        self._shapes: list[Shape] = []
        self._views: dict[int, tuple[int, NDArray[Any]]] = {}
        self._handed_over: dict[int, NDArray[Any]] = {}

    def prepare(self, context: Any) -> None:
        self._shapes = [abi.integers(context.tensors[index].dims) for index in self._inputs]
        self._views.clear()
        with self._session.lock:
            shapes = self._session.context_for(self._graph, self._shapes).output_shapes
        for index, shape in zip(self._outputs, shapes, strict=True):
            abi.resize(context, index, shape)

    def invoke(self, context: Any) -> None:
        tensors = context.tensors
        inputs = [
            self._view(tensors[index], index, shape, value.dtype)
            for index, shape, value in zip(
                self._inputs, self._shapes, self._graph.inputs, strict=True
            )
        ]
        for index, result in zip(
            self._outputs, self._session.run(self._graph, inputs), strict=True
        ):
            tensor = tensors[index]
            if (
                self._whole
                and result.nbytes >= _HAND_OVER_FROM
                and tensor.allocation_type == abi.ARENA
            ):
                # No other kernel knows this tensor's address, and LiteRT sets it anew when it
                # plans its arena again.
                tensor.data = ffi.from_buffer(result)
                self._handed_over[index] = result
            else:
                self._view(tensor, index, result.shape, result.dtype)[...] = result

    def _view(self, tensor: Any, index: int, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
        address = abi.address_of(tensor.data)
        known_address, view = self._views.get(index, (0, None))
        if view is None or address != known_address or view.nbytes != tensor.bytes:
            memory = ffi.buffer(tensor.data, tensor.bytes) if address else b""
            view = np.frombuffer(memory or bytearray(), dtype).reshape(shape)
            self._views[index] = address, view
        return view
