"""ModelBuilder, which builds a .tflite model from Python."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cl_delegate.errors import Error, InputError
from cl_delegate.graph import Graph, Network, Node, Quantization, Signature, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.checks import can_evaluate, check_arity, infer_shapes
from cl_delegate.ops.definition import CUSTOM_PREFIX
from cl_delegate.ops.quantized.compact_weights import expand_weights
from cl_delegate.ops.stateful import control
from cl_delegate.tflite import declaring
from cl_delegate.tflite.writer import write_network

_DEFAULT_SIGNATURE = "serving_default"


class Symbol:
    """A tensor of the model being built."""

    def __init__(self, builder: ModelBuilder, value: Value) -> None:
        self._builder = builder
        self._value = value
        self.shape = value.shape
        self.dtype = value.dtype


Outputs = Symbol | Sequence[Symbol] | Mapping[str, Symbol]


class ModelBuilder:
    """A builder that collects operators, and writes a model for this package and for LiteRT."""

    def __init__(self) -> None:
        self._graph = Graph([], [], [])
        # Constant-folded copies of integer tensors, so that shapes computed by operators are known.
        self._known: dict[Value, Value] = {}
        # The list is shared with the builders of subgraphs. This builder's graph is at `_index`.
        self._graphs, self._index = [self._graph], 0
        self._signatures: dict[str, Signature] = {}

    def input(
        self,
        shape: Sequence[int | None],
        dtype: DTypeLike = "float32",
        name: str | None = None,
        *,
        quantization: Quantization | None = None,
    ) -> Symbol:
        """Add an input. A size of None may change from run to run, and is declared as 1."""
        name = name or f"input{len(self._graph.inputs)}"
        value = declaring.set_shape(Value(name, (), declaring.checked_type(dtype)), shape)
        self._graph.inputs.append(declaring.quantized(value, quantization))
        return Symbol(self, value)

    def constant(
        self,
        data: ArrayLike,
        quantization: Quantization | None = None,
        *,
        int4: bool = False,
        bits: int | None = None,
    ) -> Symbol:
        """Add a constant, which may have scales.

        `bits` packs int8 data as INT4 or INT2, and uint8 data as UINT4. `int4` means `bits=4`.
        """
        if int4 and (bits not in (None, 4) or np.asarray(data).dtype != np.int8):
            raise InputError("int4 takes int8 data from -8 to 7, and no other number of bits")
        value = declaring.quantized(self._value_of(data), quantization)
        return Symbol(self, declaring.packed(value, 4 if int4 else bits))

    def blockwise_constant(
        self,
        data: ArrayLike,
        block_shape: Sequence[int],
        scales: ArrayLike,
        zero_points: ArrayLike | None = None,
        *,
        bits: int | None = None,
    ) -> Symbol:
        """Add a constant of integers with a scale, and perhaps a zero point, for each block.

        `scales` and `zero_points` have the rank of `data`, and along each axis an entry for each
        block or one for all. `bits` is as for `constant`.
        """
        value = declaring.packed(self._value_of(data), bits)
        return Symbol(self, declaring.quantized_in_blocks(value, block_shape, scales, zero_points))

    def variable(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = "float32",
        *,
        quantization: Quantization | None = None,
    ) -> Symbol:
        """Add a recurrent operator's state, which starts at zero and lasts between runs."""
        value = Value("state", tuple(shape), declaring.checked_type(dtype), is_variable=True)
        return Symbol(self, declaring.quantized(value, quantization))

    def handle(self) -> Symbol:
        """Add an input through which a subgraph receives a resource variable."""
        self._graph.inputs.append(declaring.handle())
        return Symbol(self, self._graph.inputs[-1])

    def subgraph(self) -> ModelBuilder:
        """Return a builder for another graph of this model: a branch, loop body or signature."""
        builder = ModelBuilder()
        builder._graphs, builder._signatures = self._graphs, self._signatures
        builder._index = len(self._graphs)
        self._graphs.append(builder._graph)
        return builder

    def finish(self, outputs: Outputs, signature: str | None = None) -> int:
        """Set this graph's outputs, and return its index for options that name a subgraph.

        With `signature`, outputs are given by name, and the graph can be run under that key.
        """
        if isinstance(outputs, Mapping) != (signature is not None):
            raise InputError("a signature and outputs by name need each other")
        if isinstance(outputs, Mapping) and signature is not None:
            inputs = {value.name: i for i, value in enumerate(self._graph.inputs)}
            named = {name: position for position, name in enumerate(outputs)}
            self._signatures[signature] = Signature(self._index, inputs, named)
            outputs = list(outputs.values())
        symbols = [outputs] if isinstance(outputs, Symbol) else outputs
        self._graph.outputs = [self._value_of(symbol) for symbol in symbols]
        return self._index

    def op(
        self,
        name: str,
        /,
        *inputs: Symbol | ArrayLike | None,
        result_dtype: DTypeLike | None = None,
        result_quantization: Quantization | None = None,
        result_shape: Sequence[int | None] | None = None,
        intermediates: Sequence[Quantization | None] = (),
        **options: Any,
    ) -> Any:
        """Add an operator, and return its output, or a list if it has several.

        Inputs that are not symbols become constants; Python numbers become float32 or int32.
        Options have the names of the schema's fields, and enumerations are given by name. A
        registered operator takes its bytes as `custom_options`. A result has the type and scale of
        the input unless they are given. `result_shape` is needed where a size is computed at run
        time, and by READ_VARIABLE. `intermediates` are the inner scales of an integer LSTM.
        """
        name = CUSTOM_PREFIX + name if CUSTOM_PREFIX + name in REGISTRY else name
        operator = REGISTRY.get(name)
        if operator is None or operator.internal:
            raise InputError(f"{name} is not a supported operator; see docs/operators.md")
        values = [None if item is None else self._value_of(item) for item in inputs]
        node = Node(name, values, [], declaring.options_of(name, options), len(self._graph.nodes))
        node.intermediates = [
            declaring.quantized(Value("intermediate", (0,), np.dtype(np.int16)), q)
            for q in intermediates
        ]
        try:
            check_arity(node)
            if name in control.NAMES:
                node.outputs = self._results_of_call(node)
            elif name in ("VAR_HANDLE", "ASSIGN_VARIABLE"):
                node.outputs = [declaring.handle()] if name == "VAR_HANDLE" else []
            else:
                node.outputs = declaring.results_of(node, result_dtype, result_quantization)
                self._declare_shapes(node, result_shape)
                for value in node.outputs:
                    declaring.quantized(value, value.quantization)
        except Error as error:
            raise InputError(f"{name}: {error}") from None
        self._graph.nodes.append(node)
        symbols = [Symbol(self, value) for value in node.outputs]
        return symbols if len(symbols) != 1 or name.startswith(("SPLIT", "UNPACK")) else symbols[0]

    def build(self, outputs: Outputs) -> bytes:
        """Return the model file's bytes. Named outputs also make a signature, "serving_default"."""
        if self._index:
            raise InputError("a subgraph ends with finish(); only the main graph's builder builds")
        self._signatures.pop(_DEFAULT_SIGNATURE, None)
        self.finish(outputs, _DEFAULT_SIGNATURE if isinstance(outputs, Mapping) else None)
        return write_network(Network(self._graphs, self._signatures))

    def _results_of_call(self, node: Node) -> list[Value]:
        indices = node.options.callees
        if not all(0 < index < len(self._graphs) for index in indices):
            raise InputError(f"{indices} are not all indices that finish() returned")
        node.callees = [self._graphs[index] for index in indices]
        node.outputs = [
            dataclasses.replace(value, name=f"{node.op.lower()}{node.index}:{i}", data=None)
            for callee in node.callees[-1:]
            for i, value in enumerate(callee.outputs)
        ]
        control.check_call(node)
        return node.outputs

    def _declare_shapes(self, node: Node, given: Sequence[int | None] | None) -> None:
        if given is not None:
            for value in node.outputs:
                declaring.set_shape(value, given)
            return
        operator = REGISTRY[node.op]
        planned = dataclasses.replace(
            node, inputs=[v and self._known.get(v, v) for v in node.inputs]
        )
        if operator.weights_input is not None:
            expand_weights(planned, operator.weights_input)
        shapes = operator.infer(planned) if operator.expand else infer_shapes(planned)
        for value, shape in zip(node.outputs, shapes, strict=True):
            value.shape = shape
        if operator.evaluate and can_evaluate(planned) and node.output.dtype.kind == "i":
            data = np.asarray(operator.evaluate(planned), node.output.dtype)
            self._known[node.output] = dataclasses.replace(node.output, data=data)

    def _value_of(self, item: Symbol | ArrayLike) -> Value:
        if isinstance(item, Symbol):
            if item._builder is not self:
                raise InputError("that symbol belongs to another ModelBuilder")
            return item._value
        array = np.array(item)
        if not isinstance(item, np.ndarray | np.generic) and array.dtype.kind in "if":
            array = array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int32)
        return Value.constant(array.astype(declaring.checked_type(array.dtype), copy=False))
