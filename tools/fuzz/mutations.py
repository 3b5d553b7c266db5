"""Mutations of a model's bytes, and of its structure, which random bytes seldom reach."""

import contextlib
import dataclasses
import math
import random
import struct

import numpy as np

import cl_delegate as cld
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.tflite.option_table import BUILTIN_ROWS, CUSTOM_STRUCTS
from cl_delegate.tflite.reader import read_network
from cl_delegate.tflite.writer import write_network

# Marks text from a model, which must reach neither kernel source nor a terminal unescaped.
MARK = "untrusted"
_HOSTILE_NAME = f'{MARK}*/"\n\x1b[2J/../'
_SMALL = (0, 0, 1, 1, -1, -1, 2, 2, -2, 3, 4, 5, 7, 8, 9, 16, -9, 33)
_LARGE = (255, 1000, 1 << 15, 1 << 16, 1 << 20, 1 << 28, 1 << 30, 2**31 - 1, -(2**31), -(1 << 16))
_FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, 1e-45, 1e-20, 1e20, 3e38, math.inf, -math.inf, math.nan)
_TYPES = ("float32", "float16", "int8", "uint8", "int16", "int32", "uint32", "int64", "bool")
_MAX_CONSTANT = 1 << 16


def mutated(model: bytes, chance: random.Random) -> bytes:
    if chance.random() < 0.25:
        return _with_damaged_bytes(model, chance)
    network = read_network(model)
    for graph in network.graphs:
        for value in graph.tensors:
            value.name = _HOSTILE_NAME
    for _ in range(chance.choice((1, 1, 1, 2, 2, 3, 5))):
        graph = chance.choice([graph for graph in network.graphs if graph.nodes] or network.graphs)
        edit = chance.choices(list(_EDITS), list(_EDITS.values()))[0]
        with contextlib.suppress(IndexError):  # The graph has nothing of that kind.
            edit(graph, chance)
    try:
        return write_network(network)
    except (cld.Error, ValueError, TypeError, KeyError, IndexError, OverflowError):
        return _with_damaged_bytes(model, chance)  # The file format cannot express the edit.


def _with_damaged_bytes(model: bytes, chance: random.Random) -> bytes:
    content = bytearray(model)
    for _ in range(chance.choice((1, 1, 2, 4, 16))):
        at, kind = chance.randrange(len(content) - 8), chance.random()
        if kind < 0.4:
            content[at] ^= 1 << chance.randrange(8)
        elif kind < 0.8:
            struct.pack_into("<i", content, at & ~3, _integer(chance))
        else:
            source = chance.randrange(len(content) - 8) & ~3
            content[at & ~3 : (at & ~3) + 4] = model[source : source + 4]
    return bytes(content[: chance.randrange(len(content)) if chance.random() < 0.03 else None])


def _integer(chance: random.Random) -> int:
    return chance.choice(_SMALL if chance.random() < 0.7 else _LARGE)


def _edited(items, chance: random.Random, new) -> list:
    items, kind = list(items), chance.random()
    if not items or kind < 0.12:
        items.insert(chance.randint(0, len(items)), new())
    elif kind < 0.24:
        del items[chance.randrange(len(items))]
    elif kind < 0.28:
        items.clear()
    elif kind < 0.36:
        chance.shuffle(items)
    else:
        items[chance.randrange(len(items))] = new()
    return items


def _operand(graph: Graph, chance: random.Random) -> Value:
    return chance.choice(chance.choice(graph.nodes).operands)


def _set_shape(value: Value, shape) -> None:
    if value.data is not None:
        if min(shape, default=0) < 0 or math.prod(max(size, 1) for size in shape) > _MAX_CONSTANT:
            return
        value.data = np.resize(value.data, shape)
    value.shape, value.shape_signature = tuple(shape), None


def _reshape(graph: Graph, chance: random.Random) -> None:
    value = _operand(graph, chance) if chance.random() < 0.9 else chance.choice(graph.tensors)
    _set_shape(value, _edited(value.shape, chance, lambda: abs(_integer(chance)) % 2**31))


def _resize_everywhere(graph: Graph, chance: random.Random) -> None:
    """Change one size in all tensors, so that shapes that must agree still do."""
    old, new = chance.choice(_operand(graph, chance).shape), abs(_integer(chance)) % 2**31
    axis = chance.choice((None, -1, -2, -3))
    for value in graph.tensors:
        sizes = enumerate(value.shape, -len(value.shape))
        _set_shape(value, [new if size == old and axis in (i, None) else size for i, size in sizes])


def _retype(graph: Graph, chance: random.Random) -> None:
    """Change the type of one tensor, or of all tensors of its type."""
    chosen, dtype = chance.choice(graph.tensors), np.dtype(chance.choice(_TYPES))
    alike = [value for value in graph.tensors if value.dtype == chosen.dtype]
    scaled = dtype.kind in "iu" and dtype.itemsize < 4 and chance.random() < 0.7
    for value in alike if chance.random() < 0.6 else [chosen]:
        value.dtype, value.packed_bits = dtype, None
        value.quantization = cld.Quantization((0.1,), (0,)) if scaled else None
        with np.errstate(all="ignore"):
            value.data = None if value.data is None else value.data.real.astype(dtype)


def _rescale(graph: Graph, chance: random.Random) -> None:
    value = chance.choice([v for v in graph.tensors if v.dtype.kind in "iu"])
    axis = chance.randrange(len(value.shape)) if value.shape else 0
    count = min(value.shape[axis], 64) if value.shape and chance.random() < 0.3 else 1
    old = value.quantization or cld.Quantization((0.1,), (0,))
    scale = chance.choice(_FLOATS) if chance.random() < 0.6 else old.scales[0]
    zero = chance.choice((_integer(chance), 1 << 62, old.zero_points[0], old.zero_points[0]))
    value.quantization = cld.Quantization((scale,) * count, (zero,) * count, axis)


def _change_data(graph: Graph, chance: random.Random) -> None:
    constants = [value for value in graph.tensors if value.data is not None and value.size]
    value = chance.choice([value for value in constants if value.size <= 16] or constants)
    number = chance.choice(_FLOATS) if value.dtype.kind == "f" else _integer(chance)
    if value.dtype == np.int64 and chance.random() < 0.2:
        number = chance.choice((2**63 - 1, -(2**63), 1 << 32))
    value.data = value.data.copy()
    where = chance.randrange(value.size) if chance.random() < 0.8 else slice(None)
    with np.errstate(all="ignore"):
        value.data.reshape(-1)[where] = np.array(number).astype(value.dtype)


def _swap_constant_and_input(graph: Graph, chance: random.Random) -> None:
    """Turn a constant into an input, or inputs into constants that the compiler may then fold."""
    value = _operand(graph, chance)
    if value.data is not None:
        value.data = None
        graph.inputs.append(value)
        return
    for item in list(graph.inputs) if chance.random() < 0.6 else [value]:
        if item in graph.inputs and min(item.shape, default=0) >= 0 and 0 < item.size <= 4096:
            item.data = np.full(item.shape, chance.choice((0, 1, 3))).astype(item.dtype)
            graph.inputs.remove(item)


def _change_option(graph: Graph, chance: random.Random) -> None:
    node = chance.choice([node for node in graph.nodes if dataclasses.is_dataclass(node.options)])
    name = chance.choice(dataclasses.fields(node.options)).name
    old = getattr(node.options, name)
    row = BUILTIN_ROWS[node.op].fields if node.op in BUILTIN_ROWS else CUSTOM_STRUCTS.get(node.op)
    if members := next((field.members for field in row or () if field.name == name), ()):
        new = chance.choice([member for member in members if member])
    elif isinstance(old, tuple):
        new = tuple(_edited(old, chance, lambda: _integer(chance)))
    else:
        by_type = {bool: not old, float: chance.choice(_FLOATS), str: _HOSTILE_NAME}
        new = by_type.get(type(old), _integer(chance))
    node.options = dataclasses.replace(node.options, **{name: new})


def _rewire(graph: Graph, chance: random.Random) -> None:
    def any_tensor() -> Value:
        value = chance.choice(graph.tensors)
        return value if chance.random() < 0.7 else dataclasses.replace(value)

    node = chance.choice(graph.nodes)
    owner, side = chance.choice([node, node, node, graph]), chance.choice(["inputs", "outputs"])
    omits = owner is node and side == "inputs" and chance.random() < 0.3
    setattr(
        owner, side, _edited(getattr(owner, side), chance, lambda: None if omits else any_tensor())
    )


def _reorder(graph: Graph, chance: random.Random) -> None:
    nodes = list(graph.nodes)
    graph.nodes = _edited(nodes, chance, lambda: dataclasses.replace(chance.choice(nodes)))


def _append_reader(graph: Graph, chance: random.Random) -> None:
    """Append a node to an output, which can then be fused, stored in half or made a view."""
    value = chance.choice(graph.outputs)
    result = dataclasses.replace(value, data=None)
    op = chance.choice(("RELU", "NEG", "SQUEEZE", "CAST", f"CUSTOM:{_HOSTILE_NAME}"))
    graph.nodes.append(Node(op, [value], [result]))
    graph.outputs[graph.outputs.index(value)] = result


def _make_variable(graph: Graph, chance: random.Random) -> None:
    value = chance.choice(graph.tensors)
    value.is_variable = not value.is_variable


_EDITS = {
    _reshape: 6,
    _resize_everywhere: 4,
    _retype: 3,
    _rescale: 2,
    _change_data: 6,
    _swap_constant_and_input: 3,
    _change_option: 6,
    _rewire: 3,
    _reorder: 1,
    _append_reader: 2,
    _make_variable: 0.5,
}
