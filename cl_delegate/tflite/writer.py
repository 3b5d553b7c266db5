"""The writer of .tflite files."""

from __future__ import annotations

import dataclasses
from array import array as typed_vector
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers
from numpy.typing import NDArray

from cl_delegate.graph import (
    BlockQuantization,
    Graph,
    Network,
    Node,
    Quantization,
    Signature,
    Value,
)
from cl_delegate.ops.definition import CUSTOM_PREFIX
from cl_delegate.tflite import schema
from cl_delegate.tflite.blockwise import NO_TENSOR
from cl_delegate.tflite.decoding import type_name_of
from cl_delegate.tflite.option_fields import VECTOR_KINDS
from cl_delegate.tflite.option_table import BUILTIN_ROWS, CUSTOM_STRUCTS, LEAST_VERSIONS
from cl_delegate.tflite.packing import pack_bits
from cl_delegate.tflite.stateful_options import CUSTOM_MAPS

# Slot -> (format character of `struct`, or "offset"; value).
_Fields = Mapping[int, tuple[str, Any]]
_PREPEND = {
    "b": "Int8",
    "B": "Uint8",
    "?": "Bool",
    "i": "Int32",
    "I": "Uint32",
    "q": "Int64",
    "f": "Float32",
    "offset": "UOffsetTRelative",
}


def write_network(network: Network) -> bytes:
    return _Writer().write(network)


class _Writer:
    def __init__(self) -> None:
        self._builder = flatbuffers.Builder()
        self._buffers = [self._table({})]
        self._operator_codes: dict[str, int] = {}

    def write(self, network: Network) -> bytes:
        indices = [_tensor_indices(graph) for graph in network.graphs]
        subgraphs = [self._subgraph(*pair) for pair in zip(network.graphs, indices, strict=True)]
        signatures = [
            self._signature(key, entry, network.graphs[entry.graph], indices[entry.graph])
            for key, entry in network.signatures.items()
        ]
        codes = [self._operator_code(op) for op in self._operator_codes]
        model = self._table(
            {
                schema.Model.VERSION: ("I", schema.VERSION),
                schema.Model.OPERATOR_CODES: self._tables(codes),
                schema.Model.SUBGRAPHS: self._tables(subgraphs),
                schema.Model.BUFFERS: self._tables(self._buffers),
                schema.Model.SIGNATURES: self._tables(signatures),
            }
        )
        self._builder.Finish(model, schema.IDENTIFIER)
        return bytes(self._builder.Output())

    def _subgraph(self, graph: Graph, indices: dict[Value, int]) -> int:
        slots = schema.SubGraph
        tensors = list(indices)
        tables = [self._tensor(value, tensors) for value in indices]
        tables += [self._tensor(value, tensors) for value in tensors[len(indices) :]]
        return self._table(
            {
                slots.TENSORS: self._tables(tables),
                slots.INPUTS: self._ints([indices[value] for value in graph.inputs]),
                slots.OUTPUTS: self._ints([indices[value] for value in graph.outputs]),
                slots.OPERATORS: self._tables([self._operator(n, indices) for n in graph.nodes]),
            }
        )

    def _tensor(self, value: Value, tensors: list[Value]) -> int:
        """Write a tensor. Append the constants that its blocks need to `tensors`."""
        slots = schema.Tensor
        fields: dict[int, tuple[str, Any]] = {
            slots.SHAPE: self._ints(value.shape),
            slots.TYPE: ("b", schema.TENSOR_TYPES.index(type_name_of(value))),
            slots.NAME: self._string(value.name),
            slots.HAS_RANK: ("?", value.has_rank),
        }
        if value.is_variable:
            fields[slots.IS_VARIABLE] = ("?", True)
        if value.shape_signature is not None:
            fields[slots.SHAPE_SIGNATURE] = self._ints(value.shape_signature)
        if value.quantization is not None:
            fields[slots.QUANTIZATION] = ("offset", self._quantization(value.quantization))
        if value.blocks is not None:
            fields[slots.QUANTIZATION] = ("offset", self._blocks(value, value.blocks, tensors))
        if value.data is not None:
            fields[slots.BUFFER] = ("I", len(self._buffers))
            stored = np.ascontiguousarray(value.data).reshape(-1).view(np.uint8)
            if value.packed_bits:
                stored = pack_bits(stored, value.packed_bits)
            self._builder.Prep(16, stored.size)  # Runtimes read weights in place, as vectors.
            self._buffers.append(self._table({schema.Buffer.DATA: self._vector(stored)}))
        return self._table(fields)

    def _quantization(self, quantization: Quantization) -> int:
        slots = schema.Quantization
        return self._table(
            {
                slots.SCALE: self._vector(np.array(quantization.scales, np.float32)),
                slots.ZERO_POINT: self._vector(np.array(quantization.zero_points, np.int64)),
                slots.AXIS: ("i", quantization.axis),
            }
        )

    def _blocks(self, value: Value, blocks: BlockQuantization, tensors: list[Value]) -> int:
        def index_of(numbers: NDArray[Any] | None, role: str) -> tuple[str, int]:
            if numbers is None:
                return "i", NO_TENSOR
            tensors.append(Value.constant(numbers, f"{value.name}/{role}"))
            return "i", len(tensors) - 1

        slots = schema.Blockwise
        details: dict[int, tuple[str, Any]] = {
            slots.SCALES: index_of(blocks.scales, "scales"),
            slots.ZERO_POINTS: index_of(blocks.zero_points, "zero_points"),
            slots.BLOCK_SHAPE: self._ints(blocks.shape),
        }
        return self._table(
            {
                schema.Quantization.DETAILS_TYPE: ("B", schema.BLOCKWISE_DETAILS),
                schema.Quantization.DETAILS: ("offset", self._table(details)),
            }
        )

    def _operator(self, node: Node, indices: dict[Value, int]) -> int:
        slots = schema.Operator
        code = self._operator_codes.setdefault(node.op, len(self._operator_codes))
        fields: dict[int, tuple[str, Any]] = {
            slots.OPCODE_INDEX: ("I", code),
            slots.INPUTS: self._ints([-1 if v is None else indices[v] for v in node.inputs]),
            slots.OUTPUTS: self._ints([indices[value] for value in node.outputs]),
        }
        if node.intermediates:
            fields[slots.INTERMEDIATES] = self._ints([indices[v] for v in node.intermediates])
        if node.op in CUSTOM_MAPS:
            entries = flexbuffers.Dumps(
                {  # MediaPipe reads only typed vectors.
                    name: typed_vector("i", value) if isinstance(value, tuple) else value
                    for name, value in dataclasses.asdict(node.options).items()
                }
            )
            fields[slots.CUSTOM_OPTIONS] = self._vector(np.frombuffer(entries, np.uint8))
        elif node.op in CUSTOM_STRUCTS:
            struct = [f.encode(getattr(node.options, f.name, 0)) for f in CUSTOM_STRUCTS[node.op]]
            fields[slots.CUSTOM_OPTIONS] = self._vector(np.array(struct, "<i4").view(np.uint8))
        elif isinstance(node.options, bytes):
            fields[slots.CUSTOM_OPTIONS] = self._vector(np.frombuffer(node.options, np.uint8))
        elif node.options is not None:
            row = BUILTIN_ROWS[node.op]
            type_slot = slots.SECOND_OPTIONS_TYPE if row.second_union else slots.OPTIONS_TYPE
            fields[type_slot] = ("B", row.union_type)
            fields[slots.SECOND_OPTIONS if row.second_union else slots.OPTIONS] = (
                "offset",
                self._options(node),
            )
        return self._table(fields)

    def _options(self, node: Node) -> int:
        fields = {}
        for slot, field in enumerate(BUILTIN_ROWS[node.op].fields):
            if field.name == "composite_attributes":  # LiteRT insists on the field.
                fields[slot] = self._vector(np.zeros(0, np.uint8))
            if field.kind == "unused":
                continue
            value = field.encode(getattr(node.options, field.name))
            if field.kind in VECTOR_KINDS:
                fields[slot] = self._vector(np.array(value, VECTOR_KINDS[field.kind]))
            else:
                fields[slot] = self._string(value) if field.kind == "text" else (field.kind, value)
        return self._table(fields)

    def _operator_code(self, op: str) -> int:
        slots = schema.OperatorCode
        is_custom = op not in schema.BUILTIN_OPERATORS
        code = schema.BUILTIN_OPERATORS.index("CUSTOM" if is_custom else op)
        fields: dict[int, tuple[str, Any]] = {
            slots.NARROW_CODE: ("b", min(code, schema.FIRST_WIDE_CODE)),
            slots.CODE: ("i", code),
        }
        if is_custom:
            fields[slots.CUSTOM_CODE] = self._string(op.removeprefix(CUSTOM_PREFIX))
        elif op in LEAST_VERSIONS:
            fields[slots.VERSION] = ("i", LEAST_VERSIONS[op])
        return self._table(fields)

    def _signature(
        self, key: str, entry: Signature, graph: Graph, indices: dict[Value, int]
    ) -> int:
        def tensor_maps(positions: dict[str, int], values: list[Value]) -> tuple[str, int]:
            slots = schema.TensorMap
            maps = [
                {slots.NAME: self._string(name), slots.TENSOR: ("I", indices[values[position]])}
                for name, position in positions.items()
            ]
            return self._tables([self._table(dict(fields.items())) for fields in maps])

        return self._table(
            {
                schema.Signature.INPUTS: tensor_maps(entry.inputs, graph.inputs),
                schema.Signature.OUTPUTS: tensor_maps(entry.outputs, graph.outputs),
                schema.Signature.KEY: self._string(key),
                schema.Signature.SUBGRAPH: ("I", entry.graph),
            }
        )

    def _table(self, fields: _Fields) -> int:
        self._builder.StartObject(max(fields, default=-1) + 1)
        for slot, (kind, value) in fields.items():
            getattr(self._builder, f"Prepend{_PREPEND[kind]}")(value)
            self._builder.Slot(slot)
        return int(self._builder.EndObject())

    def _tables(self, offsets: Sequence[int]) -> tuple[str, int]:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return "offset", self._builder.EndVector()

    def _vector(self, array: NDArray[Any]) -> tuple[str, int]:
        return "offset", self._builder.CreateNumpyVector(array)

    def _ints(self, numbers: Sequence[int]) -> tuple[str, int]:
        return self._vector(np.array(numbers, np.int32))

    def _string(self, text: str) -> tuple[str, int]:
        return "offset", self._builder.CreateString(text)


def _tensor_indices(graph: Graph) -> dict[Value, int]:
    used = [
        value
        for node in graph.nodes
        for value in (*node.operands, *node.outputs, *node.intermediates)
    ]
    return {
        value: i for i, value in enumerate(dict.fromkeys([*graph.inputs, *used, *graph.outputs]))
    }
