"""The import of a LiteRT subgraph as a Graph, which keeps no pointer into LiteRT."""

from typing import Any

import numpy as np

from cl_delegate.delegate import abi
from cl_delegate.delegate.abi import ffi
from cl_delegate.errors import ModelError
from cl_delegate.graph import Graph, Node, Quantization, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.tflite import decoding, schema
from cl_delegate.tflite.blockwise import BlockFields, attach_blocks
from cl_delegate.tflite.c_structs import C_TENSOR_TYPES
from cl_delegate.tflite.option_table import c_struct_fields
from cl_delegate.tflite.sparse import densify

_BLOCKWISE_KINDS = (abi.BLOCKWISE, abi.BLOCKWISE_WITH_SHAPE)


def import_subgraph(context: Any, number: int = 0) -> Graph:
    """Import a subgraph. Its inputs and outputs stay empty, as a context does not list them."""
    tensors = [_value(context.tensors[index]) for index in range(context.tensors_size)]
    for index, value in enumerate(tensors):
        if context.tensors[index].quantization_type in _BLOCKWISE_KINDS:
            try:
                attach_blocks(value, _block_fields(context.tensors[index]), tensors)
            except ModelError as error:
                value.refusal = f"is damaged: {error}"
    nodes = [_node(context, index, tensors) for index in abi.execution_plan(context)]
    for node in nodes:
        node.subgraph = number
    return Graph(nodes, [], [], tensors)


def _node(context: Any, index: int, tensors: list[Value]) -> Node:
    live, registration = abi.node_and_registration(context, index)
    op = decoding.name_of(schema.BUILTIN_OPERATORS, registration.builtin_code, "BUILTIN")
    node = Node(
        decoding.custom_name(abi.text(registration.custom_name)) if op == "CUSTOM" else op,
        [None if i < 0 else tensors[i] for i in abi.integers(live.inputs)],
        [tensors[i] for i in abi.integers(live.outputs) if i >= 0],
        index=index,
        intermediates=[tensors[i] for i in abi.integers(live.intermediates) if i >= 0],
    )
    if op == "CUSTOM":
        decoding.set_custom_options(node, _copy(live.custom_data, live.custom_data_size))
    elif op in REGISTRY:
        data = live.builtin_data
        decoding.set_options(
            node, lambda: c_struct_fields(op, lambda n: _copy(data, n), _text_at) if data else {}
        )
    return node


def _text_at(address: int) -> str:
    return abi.text(ffi.cast("char*", address))


def _copy(pointer: Any, size: int) -> bytes:
    return bytes(ffi.buffer(pointer, size)) if pointer else b""


def _value(tensor: Any) -> Value:
    type_name = decoding.name_of(C_TENSOR_TYPES, tensor.type, "TYPE") if tensor.type else "NONE"
    value = decoding.declared_value(
        abi.text(tensor.name), abi.integers(tensor.dims), type_name, bool(tensor.is_variable)
    )
    value.shape_signature = abi.integers(tensor.dims_signature) or None
    if value.refusal:
        return value
    if tensor.quantization_type not in (0, abi.AFFINE, *_BLOCKWISE_KINDS):
        value.refusal = "has multi-axis or custom quantization"
    else:
        try:
            _fill(value, tensor)
        except (ModelError, ValueError) as error:
            value.refusal = f"is damaged: {error}"
    # LiteRT's tensor does not distinguish a scalar from an unknown rank.
    value.has_rank = bool(value.shape) or value.data is not None
    decoding.refuse_packed_activation(value)
    return value


def _fill(value: Value, tensor: Any) -> None:
    if tensor.quantization_type == abi.AFFINE and tensor.quantization and value.dtype.kind in "iu":
        value.quantization = _quantization(tensor.quantization, value)
    # Only the model's own constants have data yet. Tensors computed from constants do not.
    if tensor.allocation_type != abi.MODEL_CONSTANT or not tensor.data:
        return
    content = np.frombuffer(_copy(tensor.data, tensor.bytes), np.uint8)
    stored = decoding.elements_of(value, content, bool(tensor.sparsity))
    if tensor.sparsity:
        value.data = densify(_sparsity(tensor.sparsity), stored, value.shape)
    else:
        value.data = stored.reshape(value.shape)


def _quantization(affine: Any, value: Value) -> Quantization | None:
    scales = (
        ffi.unpack(ffi.cast("float*", affine.scale) + 1, affine.scale.size) if affine.scale else []
    )
    zero_points = list(abi.integers(affine.zero_point))
    return decoding.checked_quantization(scales, zero_points, affine.quantized_dimension, value)


def _block_fields(tensor: Any) -> BlockFields:
    live = ffi.cast("Blockwise*", tensor.quantization)
    has_shape = tensor.quantization_type == abi.BLOCKWISE_WITH_SHAPE
    block_shape = abi.integers(live.block_shape) if has_shape else ()
    return BlockFields(live.scale, live.zero_point, live.blocksize, block_shape)


def _sparsity(sparsity: Any) -> dict[str, Any]:
    def array(pointer: Any) -> np.typing.NDArray[np.int32]:
        return np.array(abi.integers(pointer), np.int32)

    levels = [
        {
            "format": level.format,
            "dense_size": level.dense_size,
            "array_segments": array(level.segments),
            "array_indices": array(level.indices),
        }
        for level in (sparsity.levels[i] for i in range(sparsity.count))
    ]
    return {
        "traversal_order": array(sparsity.traversal_order),
        "block_map": array(sparsity.block_map),
        "dim_metadata": levels,
    }
