"""Builds a .tflite model from Python."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cl_delegate.errors import Error, InputError, one_of
from cl_delegate.graph import Graph, Network, Node, Signature, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.checks import check_arity, infer_shapes
from cl_delegate.ops.definition import CUSTOM_PREFIX
from cl_delegate.tflite import schema
from cl_delegate.tflite.option_table import BUILTIN_ROWS, CUSTOM_STRUCTS
from cl_delegate.tflite.writer import write_network

# The schema's defaults for these are zeros, which no model can use.
_USABLE_DEFAULTS: dict[str, Any] = {"stride_w": 1, "stride_h": 1, "beta": 1.0}
_OUTPUT_TYPE_FIELDS = ("out_type", "out_data_type", "output_type")


class Symbol:
    """A tensor of the model being built."""

    def __init__(self, builder: ModelBuilder, value: Value) -> None:
        self._builder = builder
        self._value = value
        self.shape = value.shape
        self.dtype = value.dtype


class ModelBuilder:
    """Collects operators, and writes a model that this package and LiteRT can both run."""

    def __init__(self) -> None:
        self._graph = Graph([], [], [])
        # The same tensors as planning sees them: with the data of shape arithmetic.
        self._known: dict[Value, Value] = {}

    def input(
        self, shape: Sequence[int | None], dtype: DTypeLike = "float32", name: str | None = None
    ) -> Symbol:
        """Adds an input. A size of None may change from run to run, and is declared as 1."""
        value = Value(
            name or f"input{len(self._graph.inputs)}",
            tuple(1 if size is None else size for size in shape),
            _checked_type(np.dtype(dtype)),
        )
        if None in shape:
            value.shape_signature = tuple(-1 if size is None else size for size in shape)
        self._graph.inputs.append(value)
        return Symbol(self, value)

    def op(self, name: str, /, *inputs: Symbol | ArrayLike | None, **options: Any) -> Any:
        """Adds an operator, and returns its output, or a list if it has several.

        Inputs that are no symbols become constants; Python numbers become float32 or int32.
        Options have the names of the schema's fields, and enumerations are given by name.
        A registered operator takes its bytes as `custom_options`.
        """
        name = CUSTOM_PREFIX + name if CUSTOM_PREFIX + name in REGISTRY else name
        operator = REGISTRY.get(name)
        if operator is None or operator.internal:
            raise InputError(f"{name} is not a supported operator; see docs/operators.md")
        values = [None if item is None else self._value_of(item) for item in inputs]
        node = Node(name, values, [], _options_of(name, options), len(self._graph.nodes))
        try:
            check_arity(node)
            count = options.get("num_splits", options.get("num", 1))
            dtype = _output_type(node)
            node.outputs = [Value("", (), dtype) for _ in range(count)]
            planned = dataclasses.replace(
                node, inputs=[v and self._known.get(v, v) for v in values]
            )
            shapes = infer_shapes(planned)
        except Error as error:
            raise InputError(f"{name}: {error}") from None
        prefix = f"{name.lower()}{node.index}"
        node.outputs = [Value(f"{prefix}:{i}", shape, dtype) for i, shape in enumerate(shapes)]
        planned.outputs = node.outputs
        has_data = all(v.data is not None for v in planned.operands) or not operator.reads_data
        if dtype.kind == "i" and has_data and operator.evaluate:
            self._known[node.output] = Value.constant(operator.evaluate(planned).astype(dtype))
        self._graph.nodes.append(node)
        symbols = [Symbol(self, value) for value in node.outputs]
        return symbols if len(symbols) > 1 or name.startswith(("SPLIT", "UNPACK")) else symbols[0]

    def build(self, outputs: Symbol | Sequence[Symbol] | Mapping[str, Symbol]) -> bytes:
        """The file's content. Outputs given by name also make a signature, "serving_default"."""
        signatures = {}
        if isinstance(outputs, Mapping):
            inputs = {value.name: i for i, value in enumerate(self._graph.inputs)}
            named = {name: position for position, name in enumerate(outputs)}
            signatures["serving_default"] = Signature(0, inputs, named)
            outputs = list(outputs.values())
        symbols = [outputs] if isinstance(outputs, Symbol) else outputs
        graph = dataclasses.replace(self._graph, outputs=[self._value_of(s) for s in symbols])
        return write_network(Network([graph], signatures))

    def _value_of(self, item: Symbol | ArrayLike) -> Value:
        if isinstance(item, Symbol):
            if item._builder is not self:
                raise InputError("that symbol belongs to another ModelBuilder")
            return item._value
        array = np.array(item)
        if not isinstance(item, np.ndarray | np.generic) and array.dtype.kind in "if":
            array = array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int32)
        return Value.constant(array.astype(_checked_type(array.dtype), copy=False))


def _checked_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.name.upper() not in schema.READABLE_TYPES:
        raise InputError(f"a model cannot hold {dtype}; floats must be float32 or float16")
    return np.dtype(dtype.name)


def _options_of(op: str, given: dict[str, Any]) -> Any:
    if op.startswith(CUSTOM_PREFIX) and given.keys() <= {"custom_options"}:
        return bytes(given.get("custom_options", b""))
    stored = BUILTIN_ROWS[op].fields if op in BUILTIN_ROWS else CUSTOM_STRUCTS.get(op, ())
    fields = {field.name: field for field in stored if field.kind != "unused"}
    if unknown := given.keys() - fields.keys():
        raise InputError(
            f"{op} has no option {one_of(unknown)}; it has: {one_of(fields) or 'none'}"
        )
    for name, value in given.items():
        fields[name].encode(value)
    chosen = {name: value for name, value in _USABLE_DEFAULTS.items() if name in fields} | given
    chosen = {name: tuple(v) if fields[name].kind == "ints" else v for name, v in chosen.items()}
    option_type = REGISTRY[op].options
    return option_type(**chosen) if option_type else None


def _output_type(node: Node) -> np.dtype[Any]:
    operator = REGISTRY[node.op]
    if node.op == "SELECT_V2":
        return node.input(1).dtype
    if operator.converts:
        named = (getattr(node.options, field, None) for field in _OUTPUT_TYPE_FIELDS)
        return np.dtype(next(filter(None, named), operator.types[0]).lower())
    return next(
        value.dtype
        for position, value in enumerate(node.inputs)
        if value is not None and position not in (*operator.static_inputs, operator.weights_input)
    )
