"""A small graph for each operator of the registry, to show its kernels without a model."""

from typing import Any

import numpy as np

from cl_delegate.diagnostics import quantized_samples, stateful_samples
from cl_delegate.diagnostics.sample_data import sample_array
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.conv_problem import SEPARABLE

_IMAGE = (1, 8, 8, 8)
_STRIDES = {"stride_w": 2, "stride_h": 2}
_WINDOW = _STRIDES | {"filter_width": 2, "filter_height": 2}


def _weights(*shape: int) -> Value:
    return Value.constant(sample_array(shape, np.dtype(np.float32)))


def _ints(numbers: Any) -> Value:
    return Value.constant(np.array(numbers, np.int32))


def _recipes(x: Value) -> dict[str, tuple[list[Value], dict[str, Any]]]:
    """Inputs and options, for the operators that need more than copies of `x`."""
    kernel, bias = _weights(8, 3, 3, 8), _weights(8)
    reducers = ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
    pools = ("MAX_POOL_2D", "AVERAGE_POOL_2D", "MaxPoolingWithArgmax2D")
    return {
        "CONV_2D": ([x, kernel, bias], _STRIDES),
        "DEPTHWISE_CONV_2D": ([x, _weights(1, 3, 3, 8), bias], _STRIDES),
        "FULLY_CONNECTED": ([x, _weights(8, 8), bias], {}),
        "TRANSPOSE_CONV": ([_ints([1, 16, 16, 8]), kernel, x, bias], _STRIDES),
        "Convolution2DTransposeBias": ([x, kernel, bias], _STRIDES),
        "MaxUnpooling2D": ([x, x], _WINDOW),
        **dict.fromkeys(pools, ([x], _WINDOW)),
        **dict.fromkeys((*reducers, "ARG_MAX", "ARG_MIN", "EXPAND_DIMS"), ([x, _ints([1])], {})),
        **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), ([x, _ints([5, 12])], {})),
        **dict.fromkeys(("PAD", "PADV2"), ([x, _ints([[0, 0], [1, 1], [1, 1], [0, 0]])], {})),
        **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), ([x], {"block_size": 2})),
        "SOFTMAX": ([x], {"beta": 1.0}),
        "CONCATENATION": ([x, x], {"axis": 3}),
        "PACK": ([x, x], {"values_count": 2}),
        "UNPACK": ([x], {"num": 1}),
        "SPLIT": ([_ints(1), x], {"num_splits": 2}),
        "SPLIT_V": ([x, _ints([3, 5]), _ints(1)], {"num_splits": 2}),
        "RESHAPE": ([x, _ints([16, 32])], {}),
        "TRANSPOSE": ([x, _ints([0, 3, 1, 2])], {}),
        "BROADCAST_TO": ([x, _ints([2, 8, 8, 8])], {}),
        "SLICE": ([x, _ints([0, 1, 1, 0]), _ints([1, 4, 4, 8])], {}),
        "STRIDED_SLICE": ([x, _ints([0, 0]), _ints([1, 8]), _ints([1, 2])], {}),
        "SELECT_V2": ([Value("condition", _IMAGE, np.dtype(bool)), x, x], {}),
        "DEQUANTIZE": ([Value("x", _IMAGE, np.dtype(np.float16))], {}),
        "DENSIFY": ([_weights(8)], {}),
    }


def _sample_node(op: str, x: Value) -> Node:
    operator = REGISTRY[op]
    count = operator.inputs if isinstance(operator.inputs, int) else operator.inputs[0]
    inputs, fields = _recipes(x).get(op, ([x] * count, {}))
    results = 2 if op in ("SPLIT", "SPLIT_V", "MaxPoolingWithArgmax2D") else 1
    outputs = [Value(f"y{i}", (), np.dtype(operator.types[0])) for i in range(results)]
    return Node(
        op, list(inputs), outputs, operator.options(**fields) if operator.options else b"", 0
    )


def sample_graph(op: str, variant: str | None = None) -> Graph:
    if own := (quantized_samples.GRAPHS | stateful_samples.GRAPHS).get(op):
        return own()
    operator = REGISTRY[op]
    x = Value("x", _IMAGE, np.dtype("float32" if operator.converts else operator.types[0]))
    nodes = [_sample_node("DEPTHWISE_CONV_2D", x)] if op == SEPARABLE else []
    nodes.append(_sample_node("CONV_2D" if nodes else op, nodes[0].output if nodes else x))
    if op == SEPARABLE or (op, variant) == ("CONV_2D", "pointwise"):
        nodes[-1].inputs[1] = _weights(8, 1, 1, 8)
        nodes[-1].options = type(nodes[-1].options)(stride_w=1, stride_h=1)
    inputs = dict.fromkeys(value for value in nodes[0].operands if value.data is None)
    return Graph(nodes, list(inputs), nodes[-1].outputs)
