"""The reader of .tflite files."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from cl_delegate.errors import ModelError, UnsupportedError
from cl_delegate.graph import Graph, Network, Node, Quantization, Signature, Value
from cl_delegate.tflite import decoding, limits, schema
from cl_delegate.tflite.blockwise import BlockFields, attach_blocks
from cl_delegate.tflite.option_fields import VECTOR_KINDS, Field
from cl_delegate.tflite.option_table import BUILTIN_ROWS
from cl_delegate.tflite.source import ModelSource, content_of
from cl_delegate.tflite.sparse import densify, read_sparsity
from cl_delegate.tflite.table import Table, file_range

_Item = TypeVar("_Item")
_IO_TENSORS = "inputs or outputs of a node or a graph"


def read_network(
    source: ModelSource, origin: str | None = None, member: str | None = None
) -> Network:
    """Read a model. Error messages call the model `origin`, or by default its path."""
    content, origin = content_of(source, origin, member)
    try:
        return _Reader(content).network()
    except ModelError as error:
        raise ModelError(f"{origin}: {error}") from None


def read_section(content: memoryview, origin: str) -> Network:
    """Read a model that is a part of a larger file. Its constants stay views of that file.

    Matrices of 2 or 4 bits have only their `packed_data`, until `decoding.unpack_deferred`.
    """
    try:
        if content[4:8] != schema.IDENTIFIER:
            raise ModelError("it is damaged: it lacks the TFL3 identifier")
        return _Reader(content, keeps_matrices_packed=True).network()
    except ModelError as error:
        raise ModelError(f"{origin}: {error}") from None


def _pick(items: Sequence[_Item], index: int, what: str) -> _Item:
    if not 0 <= index < len(items):
        raise ModelError(f"it refers to {what} {index}, and has {len(items)}")
    return items[index]


def _tensors(table: Table, slot: int, values: list[Value]) -> list[Value]:
    return [_pick(values, index, "tensor") for index in table.integers(slot, _IO_TENSORS)]


@contextlib.contextmanager
def _naming(value: Value) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"tensor {value.name!r}: {error}") from None


class _Reader:
    def __init__(self, content: bytes | memoryview, keeps_matrices_packed: bool = False) -> None:
        self._content, self._keeps_matrices_packed = content, keeps_matrices_packed
        self._model = Table.root(content)
        self._expansion = limits.expansion_budget(len(content))
        self._buffers = self._model.tables(schema.Model.BUFFERS)
        self._operators = [
            self._operator_name(code) for code in self._model.tables(schema.Model.OPERATOR_CODES)
        ]

    def network(self) -> Network:
        if (version := self._model.scalar(schema.Model.VERSION, "I")) != schema.VERSION:
            raise ModelError(f"its schema version is {version}, not {schema.VERSION}")
        self._model.require_length(schema.Model.SUBGRAPHS, limits.MAX_SUBGRAPHS, "subgraphs")
        subgraphs = self._model.tables(schema.Model.SUBGRAPHS)
        for slot, budget in (
            (schema.SubGraph.OPERATORS, limits.Budget(limits.MAX_NODES, "nodes")),
            (schema.SubGraph.TENSORS, limits.Budget(limits.MAX_TENSORS, "tensors")),
        ):
            budget.spend(sum(subgraph.length(slot) for subgraph in subgraphs))
        if not subgraphs:
            raise ModelError("it holds no graph")
        signatures = {
            entry.string(schema.Signature.KEY): self._signature(entry, subgraphs)
            for entry in self._model.tables(schema.Model.SIGNATURES)
        }
        network = Network([self._graph(subgraph) for subgraph in subgraphs], signatures)
        limits.require_bounded_inlining(network)
        return network

    @staticmethod
    def _operator_name(entry: Table) -> str:
        slots = schema.OperatorCode
        code = max(entry.scalar(slots.NARROW_CODE, "b"), entry.scalar(slots.CODE, "i"))
        name = decoding.name_of(schema.BUILTIN_OPERATORS, code, "BUILTIN")
        return decoding.custom_name(entry.string(slots.CUSTOM_CODE)) if name == "CUSTOM" else name

    @staticmethod
    def _signature(entry: Table, subgraphs: list[Table]) -> Signature:
        index = entry.scalar(schema.Signature.SUBGRAPH, "I")
        subgraph = _pick(subgraphs, index, "subgraph")

        def positions(names_slot: int, tensors_slot: int) -> dict[str, int]:
            listed = reversed(list(enumerate(subgraph.integers(tensors_slot, _IO_TENSORS))))
            tensors = {tensor: position for position, tensor in listed}
            named = {
                item.string(schema.TensorMap.NAME): item.scalar(schema.TensorMap.TENSOR, "I")
                for item in entry.tables(names_slot)
            }
            if not set(named.values()) <= set(tensors):
                raise ModelError("a signature names a tensor that is no input or output")
            return {name: tensors[tensor] for name, tensor in named.items()}

        inputs = positions(schema.Signature.INPUTS, schema.SubGraph.INPUTS)
        return Signature(
            index, inputs, positions(schema.Signature.OUTPUTS, schema.SubGraph.OUTPUTS)
        )

    def _graph(self, subgraph: Table) -> Graph:
        blockwise: dict[Value, BlockFields] = {}
        tensors = subgraph.tables(schema.SubGraph.TENSORS)
        values = [self._value(tensor, blockwise) for tensor in tensors]
        for value, fields in blockwise.items():
            with _naming(value):
                attach_blocks(value, fields, values)
        operators = subgraph.tables(schema.SubGraph.OPERATORS)
        return Graph(
            [self._node(operator, index, values) for index, operator in enumerate(operators)],
            _tensors(subgraph, schema.SubGraph.INPUTS, values),
            _tensors(subgraph, schema.SubGraph.OUTPUTS, values),
            values,
        )

    def _value(self, tensor: Table, blockwise: dict[Value, BlockFields]) -> Value:
        """Read a tensor. Add it to `blockwise` if its scales are in other tensors."""
        slots = schema.Tensor
        type_name = decoding.name_of(schema.TENSOR_TYPES, tensor.scalar(slots.TYPE, "b"), "TYPE")
        value = decoding.declared_value(
            tensor.string(slots.NAME),
            tensor.integers(slots.SHAPE),
            type_name,
            tensor.scalar(slots.IS_VARIABLE, "?", False),
        )
        value.shape_signature = tensor.integers(slots.SHAPE_SIGNATURE) or None
        parameters = tensor.table(slots.QUANTIZATION)
        if value.refusal:
            return value
        details = parameters.scalar(schema.Quantization.DETAILS_TYPE, "B") if parameters else 0
        if tensor.scalar(slots.EXTERNAL_BUFFER, "I"):
            value.refusal = "is stored in another file"
        elif details not in (0, schema.BLOCKWISE_DETAILS):
            value.refusal = "has multi-axis or custom quantization"
        else:
            with _naming(value):
                self._fill(value, tensor, None if details else parameters)
                if parameters and details:
                    blockwise[value] = _block_fields(parameters)
        if not value.shape and value.data is None:
            value.has_rank = tensor.scalar(slots.HAS_RANK, "?", False)
        decoding.refuse_packed_activation(value)
        return value

    def _fill(self, value: Value, tensor: Table, parameters: Table | None) -> None:
        if min(value.shape, default=0) < 0:
            raise ModelError(f"its shape is {value.shape}")
        is_kept = self._keeps_matrices_packed and len(value.shape) == 2
        # The kernels for such matrices count slices, and Gemma's per-layer table needs that.
        if reason := decoding.size_refusal(value, 4 if is_kept else 1):
            value.refusal = reason
            return
        if value.shape_signature and len(value.shape_signature) != len(value.shape):
            raise ModelError(f"its signature {value.shape_signature} does not fit its shape")
        if parameters is not None and value.dtype.kind in "iu":
            value.quantization = _quantization(parameters, value)
        stored = self._buffer(tensor.scalar(schema.Tensor.BUFFER, "I"))
        sparsity = tensor.table(schema.Tensor.SPARSITY)
        if not stored.size and sparsity is None:
            return
        if is_kept and value.packed_bits and sparsity is None:
            self._expansion.spend(value.size)
            value.packed_data = decoding.used_bytes(value, stored, is_sparse=False)
            return
        data = decoding.elements_of(value, stored, sparsity is not None)
        if not np.may_share_memory(data, stored):
            self._expansion.spend(data.nbytes)
        if sparsity is None:
            value.data = data.reshape(value.shape)
        else:
            self._expansion.spend(value.size * value.dtype.itemsize)
            value.sparsity = read_sparsity(sparsity, self._expansion)
            value.data = densify(value.sparsity, data, value.shape)

    def _buffer(self, index: int) -> np.typing.NDArray[np.uint8]:
        if index == 0:  # The schema keeps buffer 0 empty, for tensors without data.
            return np.zeros(0, np.uint8)
        buffer = _pick(self._buffers, index, "buffer")
        return self._bytes(buffer, schema.Buffer.DATA, schema.Buffer.OFFSET, schema.Buffer.SIZE)

    def _bytes(
        self, table: Table, inline_slot: int, offset_slot: int, size_slot: int
    ) -> np.typing.NDArray[np.uint8]:
        """Return data from inside the flatbuffer or after it. An offset of 1 is a placeholder."""
        if (offset := table.scalar(offset_slot, "Q")) > 1:
            stored = file_range(self._content, offset, table.scalar(size_slot, "Q"))
            return np.frombuffer(stored, np.uint8)
        return table.data(inline_slot)

    def _node(self, operator: Table, index: int, values: list[Value]) -> Node:
        slots = schema.Operator
        node = Node(
            _pick(self._operators, operator.scalar(slots.OPCODE_INDEX, "I"), "operator code"),
            [
                None if i == -1 else _pick(values, i, "tensor")
                for i in operator.integers(slots.INPUTS, _IO_TENSORS)
            ],
            _tensors(operator, slots.OUTPUTS, values),
            index=index,
            intermediates=_tensors(operator, slots.INTERMEDIATES, values),
        )
        if decoding.is_custom(node.op):
            places = slots.CUSTOM_OPTIONS, slots.LARGE_CUSTOM_OFFSET, slots.LARGE_CUSTOM_SIZE
            stored = self._bytes(operator, *places)
            self._expansion.spend(stored.size)
            decoding.set_custom_options(node, stored.tobytes())
        else:
            decoding.set_options(node, lambda: _builtin_fields(node.op, operator))
        return node


def _builtin_fields(op: str, operator: Table) -> dict[str, Any]:
    row, slots = BUILTIN_ROWS[op], schema.Operator
    table = operator.table(slots.SECOND_OPTIONS if row.second_union else slots.OPTIONS)
    type_slot = slots.SECOND_OPTIONS_TYPE if row.second_union else slots.OPTIONS_TYPE
    union_type = operator.scalar(type_slot, "B")
    if table is None or union_type != row.union_type:
        # LiteRT then fills its struct with zeros, even where the schema has another default.
        return {field.name: type(field.default)() for field in row.fields if field.default}
    if unknown := [slot for slot in table.slots_in_use if slot >= len(row.fields)]:
        raise UnsupportedError(f"its options have a field that is not known (slot {unknown[0]})")
    return {
        field.name: _field_value(table, slot, field)
        for slot, field in enumerate(row.fields)
        if field.kind != "unused"
    }


def _field_value(table: Table, slot: int, field: Field) -> Any:
    if field.kind in VECTOR_KINDS:
        return tuple(table.vector(slot, VECTOR_KINDS[field.kind]).tolist())
    if field.kind == "text":
        return table.string(slot)
    return field.decode(table.scalar(slot, field.kind, field.default))


def _block_fields(parameters: Table) -> BlockFields:
    slots, details = schema.Blockwise, parameters.table(schema.Quantization.DETAILS)
    if details is None:
        raise ModelError("the details of its blockwise quantization are missing")
    return BlockFields(
        scales=details.scalar(slots.SCALES, "i"),
        zero_points=details.scalar(slots.ZERO_POINTS, "i"),
        block_size=details.scalar(slots.BLOCK_SIZE, "i"),
        block_shape=details.integers(slots.BLOCK_SHAPE),
    )


def _quantization(parameters: Table, value: Value) -> Quantization | None:
    scales = parameters.vector(schema.Quantization.SCALE, "f").tolist()
    zero_points = parameters.vector(schema.Quantization.ZERO_POINT, "q").tolist()
    return decoding.checked_quantization(
        scales, zero_points, parameters.scalar(schema.Quantization.AXIS, "i"), value
    )
