"""The kernel that runs one partition on LiteRT's tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.delegate import abi
from cl_delegate.delegate.abi import ffi
from cl_delegate.driver import forks
from cl_delegate.errors import ModelError
from cl_delegate.graph import Graph, Shape, Value
from cl_delegate.options import Options
from cl_delegate.runtime.session import PIN_FROM, Session
from cl_delegate.runtime.state import State

# From this many bytes, an output of a fully delegated graph is passed to LiteRT without a copy.
_ZERO_COPY_BYTES = 128 << 10


class _Port:
    """An input or output of a partition. It keeps an index, as a resize moves LiteRT's tensors."""

    def __init__(self, index: int, value: Value) -> None:
        self.index = index
        self.shape: Shape | None = None  # None for an output whose shape depends on data.
        self.is_dynamic = False
        self.lent: NDArray[Any] | None = None  # The array that the tensor was last pointed at.
        self._array: NDArray[Any] = np.empty(0, value.dtype)
        self._pointer: Any = None

    def array_of(self, tensor: Any, shape: Any) -> NDArray[Any]:
        array = self._array
        if tensor.data != self._pointer or shape != array.shape or tensor.bytes != array.nbytes:
            memory = ffi.buffer(tensor.data, tensor.bytes) if tensor.data else b""
            array = self._array = np.frombuffer(memory or bytearray(), array.dtype).reshape(shape)
            self._pointer = tensor.data
        return array

    def lend(self, tensor: Any, array: NDArray[Any]) -> None:
        """Point LiteRT's tensor at an array. LiteRT sets it anew when it plans its arena again."""
        tensor.data = ffi.from_buffer(array)
        self._pointer, self._array, self.lent = tensor.data, array, array

    def is_lent_to(self, tensor: Any) -> bool:
        return self.lent is not None and tensor.data == ffi.from_buffer(self.lent)


class PartitionKernel:
    """One partition's kernel.

    With `moves_tensors` it points LiteRT's inputs and outputs at pinned memory, which saves a copy
    of each. That is safe only if no other kernel, and no C program, knows their addresses.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[int],
        outputs: Sequence[int],
        options: Options,
        moves_tensors: bool,
        state: State,
    ) -> None:
        self._graph, self._moves_tensors = graph, moves_tensors
        self._inputs = [_Port(*pair) for pair in zip(inputs, graph.inputs, strict=True)]
        self._outputs = [_Port(*pair) for pair in zip(outputs, graph.outputs, strict=True)]
        self._session = Session(options, state)
        # LiteRT resets variable tensors in its own memory without notice, so they must live there.
        self._variables = [i for i, value in enumerate(graph.inputs) if value.is_variable]
        self._context: Any = None
        self._runs = 0  # Since `prepare`.

    def prepare(self, context: Any) -> None:
        given = [abi.integers(context.tensors[port.index].dims) for port in self._inputs]
        for port, size in zip(self._inputs, given, strict=True):
            port.shape = size
        shapes, _ = self._session.shapes_for(self._graph, given)
        for port, shape in zip(self._outputs, shapes, strict=True):
            tensor = context.tensors[port.index]
            if shape is not None:
                abi.resize(context, port.index, shape)
            elif tensor.allocation_type != abi.DYNAMIC:
                tensor.allocation_type, tensor.data = abi.DYNAMIC, ffi.NULL
            port.shape = shape
            port.is_dynamic = context.tensors[port.index].allocation_type == abi.DYNAMIC
        self._context, self._runs = context, 0
        if self._moves_tensors:
            forks.copy_for_children(self)

    def invoke(self, context: Any) -> None:
        tensors = context.tensors
        self._runs += 1
        if self._runs == 2 and self._moves_tensors:  # Some programs resize for every run.
            self._pin_inputs(tensors)
        inputs = [port.array_of(tensors[port.index], port.shape) for port in self._inputs]
        results = self._session.run(self._graph, inputs)
        for position in self._variables:
            inputs[position][...] = self._session.state.pop(self._graph.inputs[position])
        for port, result in zip(self._outputs, results, strict=True):
            shape = result.shape
            if port.is_dynamic:
                abi.resize(context, port.index, shape)
            elif shape != port.shape:
                raise ModelError(
                    f"tensor {port.index} is declared as {port.shape}, and became {shape}"
                )
            tensor = tensors[port.index]
            if (
                result.nbytes >= _ZERO_COPY_BYTES
                and self._moves_tensors
                and tensor.allocation_type == abi.ARENA
            ):
                port.lend(tensor, result)
            else:
                port.array_of(tensor, shape)[...] = result

    def detach(self) -> None:
        self._context = None

    def copy_for_fork(self) -> Callable[[], object]:
        ports = [] if self._context is None else [*self._inputs, *self._outputs]
        copies = [(port, port.lent.copy()) for port in ports if port.lent is not None]

        def use_copies() -> None:
            for port, copy in copies if self._context is not None else ():
                tensor = self._context.tensors[port.index]
                if port.is_lent_to(tensor) and tensor.bytes == copy.nbytes:
                    port.lend(tensor, copy)

        return use_copies

    def _pin_inputs(self, tensors: Any) -> None:
        for port in self._inputs:
            tensor = tensors[port.index]
            if tensor.allocation_type == abi.ARENA and tensor.bytes >= PIN_FROM:
                pinned = self._session.pinned_copy(port.array_of(tensor, port.shape))
                if pinned is not None:
                    port.lend(tensor, pinned)
