"""The extraction of nodes from a .tflite file as a model of their own.

This uses LiteRT's schema classes, so that an option that this package misreads still reaches the
oracle and bug reports as the file has it.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from numpy.typing import NDArray

from cl_delegate.errors import InputError, ModelError
from cl_delegate.graph import Network, Node, Shape, Value
from cl_delegate.ops.quantized.scales import dequantized
from cl_delegate.tflite import schema


def litert_schema() -> Any:
    try:
        from ai_edge_litert import schema_py_generated
    except ImportError:
        raise InputError(
            "verify compares with LiteRT, which is not installed: `pip install ai-edge-litert` "
            "(the `litert` extra)"
        ) from None
    return schema_py_generated


class Excerpts:
    """A model from which nodes can be extracted.

    With `dequantize`, the quantized weights of float operators become float. LiteRT would otherwise
    quantize such an operator's input too, and be less accurate than the device.
    """

    def __init__(self, content: bytes, network: Network, dequantize: bool) -> None:
        self._schema = litert_schema()
        try:
            self._model = self._schema.ModelT.InitFromPackedBuf(content, 0)
        except Exception as error:  # LiteRT also parses tables that inference does not need.
            raise ModelError(f"LiteRT cannot read the model: {error!r}") from None
        self._positions = {value: i for i, value in enumerate(network.graphs[0].tensors)}
        for buffer in self._model.buffers or ():
            if buffer.offset > 1:
                stored = content[buffer.offset : buffer.offset + buffer.size]
                buffer.data, buffer.offset, buffer.size = np.frombuffer(stored, np.uint8), 0, 0
        self.has_dequantized = False
        if dequantize:
            for graph, subgraph in zip(network.graphs, self._model.subgraphs, strict=True):
                for node in graph.nodes:
                    self._dequantize_weights(node, subgraph)

    def cut(
        self, nodes: Sequence[Node], inputs: Mapping[Value, Shape], outputs: Sequence[Value]
    ) -> bytes:
        """Return a model of those nodes of the main graph, with only the tensors that they use."""
        source, main = self._model, self._schema.SubGraphT()
        kept: dict[int, int] = {}

        def renumbered(indices: Any) -> list[int]:
            given = [] if indices is None else map(int, indices)
            return [-1 if i < 0 else kept.setdefault(i, len(kept)) for i in given]

        main.inputs = renumbered([self._positions[value] for value in inputs])
        main.outputs = renumbered([self._positions[value] for value in outputs])
        main.operators = [copy.copy(source.subgraphs[0].operators[node.index]) for node in nodes]
        for operator in main.operators:
            for role in ("inputs", "outputs", "intermediates"):
                setattr(operator, role, renumbered(getattr(operator, role)))
        tensors = {index: copy.copy(source.subgraphs[0].tensors[index]) for index in kept}
        for tensor in tensors.values():
            if getattr(tensor.quantization, "detailsType", 0) == schema.BLOCKWISE_DETAILS:
                tensor.quantization = copy.deepcopy(tensor.quantization)
                blocks = tensor.quantization.details
                blocks.scales, blocks.zeroPoints = renumbered([blocks.scales, blocks.zeroPoints])
        main.tensors = [tensors.get(i) or copy.copy(source.subgraphs[0].tensors[i]) for i in kept]
        for index, shape in zip(main.inputs, inputs.values(), strict=True):
            main.tensors[index].shape, main.tensors[index].buffer = list(shape), 0
        calls = any(node.callees for node in nodes)
        return self._packed([main, *(map(_copied, source.subgraphs[1:]) if calls else ())])

    def _packed(self, subgraphs: list[Any]) -> bytes:
        buffers, codes = {0: 0}, dict[int, int]()
        for subgraph in subgraphs:
            for tensor in subgraph.tensors:
                tensor.buffer = buffers.setdefault(tensor.buffer, len(buffers))
            for operator in subgraph.operators:
                operator.opcodeIndex = codes.setdefault(operator.opcodeIndex, len(codes))
        model = self._schema.ModelT()
        model.version, model.subgraphs = schema.VERSION, subgraphs
        model.operatorCodes = [self._model.operatorCodes[index] for index in codes]
        model.buffers = [self._schema.BufferT(), *(self._model.buffers[i] for i in buffers if i)]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), schema.IDENTIFIER)
        return bytes(builder.Output())

    def _dequantize_weights(self, node: Node, subgraph: Any) -> None:
        if node.op == "DEQUANTIZE" or not node.outputs or node.output.dtype != np.float32:
            return
        if node.callees or any(
            value.quantization and value.data is None for value in node.operands
        ):
            return
        operator = subgraph.operators[node.index]
        operator.inputs = list(operator.inputs if operator.inputs is not None else ())
        for position, value in enumerate(node.inputs):
            if value is None or value.data is None:
                continue
            if value.blocks or (value.quantization and value.data.itemsize == 1):
                tensor, buffer = self._schema.TensorT(), self._schema.BufferT()
                tensor.shape, tensor.buffer = list(value.shape), len(self._model.buffers)
                buffer.data = _as_floats(value).reshape(-1).view(np.uint8)
                operator.inputs[position] = len(subgraph.tensors)
                subgraph.tensors.append(tensor)
                self._model.buffers.append(buffer)
                self.has_dequantized = True


def _as_floats(weights: Value) -> NDArray[np.float32]:
    """Dequantize weights. As in LiteRT, read uint8 without a zero point as int8."""
    assert weights.data is not None
    if weights.quantization and not any(weights.quantization.zero_points):
        weights = dataclasses.replace(weights, data=weights.data.view(np.int8))
    return dequantized(weights)


def _copied(subgraph: Any) -> Any:
    other = copy.copy(subgraph)
    other.tensors = [copy.copy(tensor) for tensor in subgraph.tensors or ()]
    other.operators = [copy.copy(operator) for operator in subgraph.operators or ()]
    return other
