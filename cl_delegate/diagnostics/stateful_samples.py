"""Sample graphs for the operators with state, subgraphs or boxes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cl_delegate.diagnostics.sample_data import sample_array
from cl_delegate.graph import Graph, Quantization
from cl_delegate.tflite.builder import ModelBuilder, Symbol
from cl_delegate.tflite.reader import read_network

_Describe = Callable[[ModelBuilder, Symbol], Any]


def _graph(describe: _Describe) -> Graph:
    builder = ModelBuilder()
    return read_network(builder.build(describe(builder, builder.input((1, 8))))).graphs[0]


def _unary(builder: ModelBuilder, op: str) -> int:
    body = builder.subgraph()
    return body.finish(body.op(op, body.input((1, 8))))


def _is_small(builder: ModelBuilder, x: Symbol) -> Any:
    return builder.op("LESS", builder.op("SUM", x, [0, 1]), 100.0)


def _if(builder: ModelBuilder, x: Symbol) -> Any:
    branches: dict[str, Any] = {
        "then_subgraph_index": _unary(builder, "EXP"),
        "else_subgraph_index": _unary(builder, "NEG"),
    }
    return builder.op("IF", _is_small(builder, x), x, **branches)


def _case(builder: ModelBuilder, x: Symbol) -> Any:
    branches = [_unary(builder, "EXP"), _unary(builder, "NEG")]
    index = builder.input((), np.int32)
    return builder.op("STABLEHLO_CASE", index, x, branch_subgraph_indices=branches)


def _while(builder: ModelBuilder, x: Symbol) -> Any:
    test = builder.subgraph()
    index = test.finish(_is_small(test, test.input(x.shape)))
    return builder.op(
        "WHILE", x, cond_subgraph_index=index, body_subgraph_index=_unary(builder, "EXP")
    )


def _composite(builder: ModelBuilder, x: Symbol) -> Any:
    return builder.op("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=_unary(builder, "EXP"))


def _running_total(builder: ModelBuilder, x: Symbol) -> Any:
    start = builder.subgraph()
    start.op("ASSIGN_VARIABLE", start.op("VAR_HANDLE"), np.zeros(x.shape, np.float32))
    builder.op("CALL_ONCE", init_subgraph_index=start.finish([]))
    handle = builder.op("VAR_HANDLE")
    total = builder.op("ADD", x, builder.op("READ_VARIABLE", handle, result_shape=x.shape))
    builder.op("ASSIGN_VARIABLE", handle, total)
    return total


def _weights(*shape: int) -> Any:
    return sample_array(shape, np.dtype(np.float32))


def _direction(builder: ModelBuilder, op: str) -> tuple[list[Any], list[Symbol]]:
    """Return the weights and the states of a recurrent layer of eight units."""
    matrix, bias = _weights(8, 8), _weights(8)
    if "RNN" in op:
        return [matrix, matrix, bias], [builder.variable((1, 8))]
    tensors = [*[matrix] * 8, *[None] * 3, *[bias] * 4, None, None]
    return tensors, [builder.variable((1, 8)) for _ in range(2)]


def _recurrent(op: str, builder: ModelBuilder, x: Symbol) -> Any:
    tensors, states = _direction(builder, op)
    inputs = tensors + states
    if op.startswith("BI"):
        more_states = _direction(builder, op)[1]
        inputs = (
            [*inputs, *tensors, *more_states, *[None] * 3]
            if "RNN" in op
            else [*tensors, *inputs, *more_states, *[None] * 9]
        )
    x = builder.op("RESHAPE", x, [1, 1, 8]) if "SEQUENCE" in op else x
    return builder.op(op, x, *inputs, fused_activation_function="TANH")


def _float_and_integer_lstm(builder: ModelBuilder, x: Symbol) -> Any:
    scale = Quantization((2**-11,), (0,))
    matrix, bias = builder.constant(np.ones((8, 8), np.int8), scale), np.ones(8, np.int32)
    inputs: list[Any] = [builder.input((1, 8), np.int8, quantization=scale)]
    inputs += [*[matrix] * 8, *[None] * 3, *[bias] * 4, None, None]
    inputs += [builder.variable((1, 8), dtype, quantization=scale) for dtype in ("int8", "int16")]
    integer = builder.op(
        "LSTM", *inputs, fused_activation_function="TANH", intermediates=[scale] * 5
    )
    return [_recurrent("LSTM", builder, x), integer]


def _basic_lstm(builder: ModelBuilder, x: Symbol) -> Any:
    options: dict[str, Any] = {"kernel_type": "BASIC", "fused_activation_function": "TANH"}
    return builder.op("LSTM", x, x, _weights(32, 16), _weights(32), x, **options)


def _svdf(builder: ModelBuilder, x: Symbol) -> Any:
    return builder.op(
        "SVDF", x, _weights(8, 8), _weights(8, 4), None, builder.variable((1, 32)), rank=2
    )


def _suppression(version: int, builder: ModelBuilder, x: Symbol) -> Any:
    inputs: list[Any] = [builder.input((8, 4)), builder.input((8,)), 4, *[0.5] * (version - 2)]
    return builder.op(f"NON_MAX_SUPPRESSION_V{version}", *inputs)


def _detections(builder: ModelBuilder, x: Symbol) -> Any:
    options: dict[str, Any] = {f"{axis}_scale": 5.0 for axis in "yxhw"} | {"nms_iou_threshold": 0.5}
    options |= {"max_detections": 4, "max_classes_per_detection": 1, "num_classes": 4}
    inputs = builder.input((1, 8, 4)), builder.input((1, 8, 4)), np.abs(_weights(8, 4))
    return builder.op("TFLite_Detection_PostProcess", *inputs, **options)


def _where(builder: ModelBuilder, x: Symbol) -> Any:
    return builder.op("WHERE", x, result_shape=(None, 2))


def _unique(builder: ModelBuilder, x: Symbol) -> Any:
    return builder.op("UNIQUE", builder.op("RESHAPE", x, [8]), result_shape=(None,))


def _random_floats(op: str, builder: ModelBuilder, x: Symbol) -> Any:
    return builder.op("ADD", x, builder.op(op, list(x.shape), seed=1))


def _multinomial(builder: ModelBuilder, x: Symbol) -> Any:
    return builder.op("MULTINOMIAL", x, 8, seed=1, result_dtype=np.int32)


_LAYERS = [
    f"{form}{kind}"
    for kind in ("LSTM", "RNN")
    for form in ("", "UNIDIRECTIONAL_SEQUENCE_", "BIDIRECTIONAL_SEQUENCE_")
]
_DESCRIPTIONS: dict[str, _Describe] = {
    **{op: functools.partial(_recurrent, op) for op in _LAYERS},
    **dict.fromkeys(("RECURRENT_LAYER", "RECURRENCE"), _float_and_integer_lstm),
    "BASIC_LSTM_CELL": _basic_lstm,
    **dict.fromkeys(("SVDF", "SVDF_STEP"), _svdf),
    **{f"NON_MAX_SUPPRESSION_V{v}": functools.partial(_suppression, v) for v in (4, 5)},
    **dict.fromkeys(("TFLite_Detection_PostProcess", "DETECTIONS", "SELECT_BOXES"), _detections),
    **dict.fromkeys(("WHERE", "MARK_NONZERO", "MARKED_COORDINATES"), _where),
    **dict.fromkeys(("UNIQUE", "MARK_FIRSTS", "MARKED_ELEMENTS"), _unique),
    **{
        name: functools.partial(_random_floats, op)
        for op in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
        for name in (op, f"PURE_{op}")
    },
    "RANDOM_NUMBERS": functools.partial(_random_floats, "RANDOM_UNIFORM"),
    **dict.fromkeys(
        ("MULTINOMIAL", "PURE_MULTINOMIAL", "DRAW_CLASSES", "ADVANCE_STREAM"), _multinomial
    ),
    "IF": _if,
    "STABLEHLO_CASE": _case,
    "WHILE": _while,
    "STABLEHLO_COMPOSITE": _composite,
    **dict.fromkeys(
        ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"), _running_total
    ),
}
GRAPHS: dict[str, Callable[[], Graph]] = {
    op: functools.partial(_graph, describe) for op, describe in _DESCRIPTIONS.items()
}
