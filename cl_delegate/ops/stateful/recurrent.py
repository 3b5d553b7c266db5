"""The schema's LSTMs and RNNs. Each expands into layer nodes that overwrite its variables."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import Decomposition, decomposed_operator
from cl_delegate.ops.definition import Operator, refuse_if, require
from cl_delegate.ops.movement.concatenation import ConcatenationOptions
from cl_delegate.ops.quantized.compact_weights import expand_weights
from cl_delegate.ops.stateful.layer import LAYER, Gates, Layer, LayerOptions, present

_BASIC_CELL = "BASIC_LSTM_CELL"
_NO_GATES: Gates = [None] * 4


@dataclasses.dataclass(frozen=True)
class RecurrentOptions:
    fused_activation_function: str = "NONE"
    cell_clip: float = 0.0
    proj_clip: float = 0.0
    kernel_type: str = "FULL"
    time_major: bool = False
    merge_outputs: bool = False
    diagonal_recurrent_tensors: bool = False  # As in LiteRT, the weights' rank decides instead.
    asymmetric_quantize_inputs: bool = False  # Ignored, because inputs stay in float.


@dataclasses.dataclass(frozen=True)
class BidirectionalLstmOptions(RecurrentOptions):
    time_major: bool = True


def in_float(node: Node) -> list[Value | None]:
    """Return the node's inputs, with dynamic-range weights dequantized."""
    node = dataclasses.replace(node, inputs=list(node.inputs))
    for position in range(1, len(node.inputs)):
        expand_weights(node, position)
    return node.inputs


def state_variable(value: Value | None) -> Value:
    require(value is not None and value.is_variable, "its state is not a variable tensor")
    assert value is not None
    return value


def _gates(inputs: Sequence[Value | None]) -> Gates:
    """Reorder gates from the schema's (input, forget, candidate, output) to `Gates` order."""
    return [inputs[2], inputs[1], inputs[3], inputs[0]]


def _lstm(source: Value, tensors: Sequence[Value | None], states: Sequence[Value | None]) -> Layer:
    """Build an LSTM layer from its 17 `tensors`, from input weights to projection bias."""
    return Layer(
        source=source,
        state=state_variable(states[0]),
        cell=state_variable(states[1]),
        second_source=None,
        projection=tensors[15],
        projection_bias=tensors[16],
        weights=_gates(tensors[0:4]),
        second_weights=_NO_GATES,
        recurrent=_gates(tensors[4:8]),
        biases=_gates(tensors[11:15]),
        peepholes=_gates([tensors[8], tensors[9], None, tensors[10]]),
        gains=_NO_GATES,
    )


def _rnn(source: Value, tensors: Sequence[Value | None]) -> Layer:
    weights, recurrent, biases = ([value, None, None, None] for value in tensors[:3])
    state = state_variable(tensors[3])
    return Layer(
        source,
        state,
        None,
        None,
        None,
        None,
        weights,
        _NO_GATES,
        recurrent,
        biases,
        _NO_GATES,
        _NO_GATES,
    )


def _layer_node(node: Node, layer: Layer, result: Value, backwards: bool = False) -> Node:
    given, is_sequence = node.options, "SEQUENCE" in node.op
    require(given.cell_clip >= 0 and given.proj_clip >= 0, "a clip is negative")
    options = LayerOptions(
        activation=given.fused_activation_function,
        cell_clip=given.cell_clip,
        proj_clip=given.proj_clip,
        time_major=given.time_major or not is_sequence,
        backwards=backwards,
        diagonal=any(len(value.shape) == 1 for value in present(layer.recurrent)),
        intermediates=tuple(value.quantization for value in node.intermediates),
    )
    part = node.derive(LAYER, layer.inputs, result, options)
    part.outputs += present([layer.state, layer.cell])
    return part


def _expand_unidirectional(node: Node) -> list[Node]:
    inputs, source = in_float(node), node.input(0)
    if node.options.kernel_type == "BASIC":
        return _expand_basic(node)
    require(len(node.outputs) == 1, f"it has {len(node.outputs)} outputs")
    if "RNN" in node.op:
        return [_layer_node(node, _rnn(source, inputs[1:]), node.output)]
    require(len(inputs) in (20, 24), f"it has {len(inputs)} inputs")
    layer = _lstm(source, inputs[1:18], inputs[18:20])
    layer.gains = _gates(inputs[20:] or _NO_GATES)
    return [_layer_node(node, layer, node.output)]


def _expand_bidirectional(node: Node) -> list[Node]:
    inputs, source = in_float(node), node.input(0)
    if "RNN" in node.op:
        layers = [_rnn(source, inputs[1:5]), _rnn(source, inputs[5:9])]
        second, weights = inputs[9], [[value, None, None, None] for value in inputs[10:]]
    else:
        layers = [
            _lstm(source, inputs[1:18], inputs[35:37]),
            _lstm(source, inputs[18:35], inputs[37:39]),
        ]
        second, weights = inputs[39], [_gates(inputs[40:44]), _gates(inputs[44:48])]
    if any(weights[0]):
        require(second, "it has weights for a second input, and no such input")
        for layer, own in zip(layers, weights, strict=True):
            layer.second_source, layer.second_weights = second, own
    elif second is not None:  # The second input is the previous layer's backward output.
        # LiteRT then reads the first input instead, which the model cannot have meant.
        is_ambiguous = "RNN" in node.op and not node.options.time_major
        refuse_if(is_ambiguous, "its backward half has an input of its own, and is not time-major")
        layers[1].source = second
    merged = node.options.merge_outputs
    require(len(node.outputs) == 2 - merged, f"it has {len(node.outputs)} outputs")
    halves = (
        [node.output.intermediate(way) for way in ("forward", "backward")]
        if merged
        else node.outputs
    )
    nodes = [_layer_node(node, *part) for part in zip(layers, halves, (False, True), strict=True)]
    join = node.derive("CONCATENATION", list(halves), node.output, ConcatenationOptions(axis=-1))
    return [*nodes, join] if merged else nodes


def _expand_basic(node: Node) -> list[Node]:
    """Expand a BASIC LSTM, whose new state is an output and is copied back to any variables."""
    require(len(node.operands) == len(node.inputs) == 5, f"it has {len(node.operands)} inputs")
    require(len(node.outputs) == 4, f"it has {len(node.outputs)} outputs")
    options = node.options
    is_plain = (
        options.fused_activation_function == "TANH"
        and not options.cell_clip
        and not options.proj_clip
    )
    refuse_if(not is_plain, "its basic kernel has a clip, or another activation than TANH")
    refuse_if(node.input(0).dtype != np.float32, f"its basic kernel is in {node.input(0).dtype}")
    nodes = [dataclasses.replace(node, op=_BASIC_CELL, options=None)]
    for state, result in ((node.input(1), node.outputs[0]), (node.input(4), node.outputs[1])):
        nodes += [node.derive("COPY", [result], state)] * state.is_variable
    return nodes


def _basic_cell(node: Node, builder: Decomposition) -> list[Value]:
    source, state, weights, bias, cell = node.operands
    require(len(source.shape) == 2 and state.shape == cell.shape, "its state does not fit")
    joined = builder("CONCATENATION", source, state, axis=1)
    sums = builder("FULLY_CONNECTED", joined, weights, bias, keep_num_dims=True)
    require(sums.channels == 4 * cell.channels, f"its weights {weights.shape} do not fit its state")
    entry, candidate, forget, output = (
        builder(
            "TANH" if gate == 1 else "LOGISTIC",
            builder.cut(sums, 1, gate * cell.channels, cell.channels),
        )
        for gate in range(4)
    )
    cell = builder("ADD", builder("MUL", entry, candidate), builder("MUL", forget, cell))
    return [builder("MUL", output, builder("TANH", cell)), cell, joined, sums]


def with_state(name: str, expand: Callable[[Node], list[Node]], **fields: Any) -> Operator:
    def infer(node: Node) -> list[Shape]:
        from cl_delegate.ops import REGISTRY  # At module level, this import would be circular.

        trial = dataclasses.replace(node, outputs=[dataclasses.replace(v) for v in node.outputs])
        for part in expand(trial):
            for value, shape in zip(part.outputs, REGISTRY[part.op].infer(part), strict=True):
                value.shape = shape
        return [value.shape for value in trial.outputs]

    return Operator(name=name, infer=infer, expand=expand, **fields)


def _operator(name: str, inputs: int | range, limits: str = "") -> Operator:
    is_bidirectional = name.startswith("BI")

    def result_types(node: Node) -> list[np.dtype[Any]]:
        is_split = is_bidirectional and not node.options.merge_outputs
        return [node.input(0).dtype] * (4 if node.options.kernel_type == "BASIC" else 1 + is_split)

    is_lstm = "LSTM" in name
    return with_state(
        name,
        _expand_bidirectional if is_bidirectional else _expand_unidirectional,
        inputs=inputs,
        optional_inputs=range(1, 48),
        options=BidirectionalLstmOptions if is_bidirectional and is_lstm else RecurrentOptions,
        types=("float32", "int8") if is_lstm and not is_bidirectional else ("float32",),
        result_types=result_types,
        limits=f"{limits}dynamic-range weights are expanded to float",
    )


_INTEGER = "int8 needs an int16 cell and 16-bit gates, and is exact; "

OPERATORS = (
    _operator("LSTM", range(5, 25), f"{_INTEGER}the basic kernel is float only; "),
    _operator("UNIDIRECTIONAL_SEQUENCE_LSTM", range(20, 25), _INTEGER),
    _operator("BIDIRECTIONAL_SEQUENCE_LSTM", 48),
    _operator("RNN", 5),
    _operator("UNIDIRECTIONAL_SEQUENCE_RNN", 5),
    _operator("BIDIRECTIONAL_SEQUENCE_RNN", 12),
    decomposed_operator(
        _BASIC_CELL,
        _basic_cell,
        folds=False,
        inputs=5,
        result_types=lambda node: [node.input(0).dtype] * 4,
        internal=True,
    ),
)
