"""Sample graphs for the internal quantized operators: a model's node that lowers to each."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cl_delegate.diagnostics.sample_data import sample_array
from cl_delegate.graph import Graph, Node, Quantization, Shape, Value
from cl_delegate.ops import REGISTRY

_IMAGE = (1, 8, 8, 8)


def _tensor(dtype: str, shape: Shape = _IMAGE) -> Value:
    """Create a tensor with the quantization that SOFTMAX requires of its output."""
    scales = {"int8": Quantization((2.0**-8,), (-128,)), "int16": Quantization((2.0**-15,), (0,))}
    return Value("x", shape, np.dtype(dtype), quantization=scales.get(dtype))


def _weights(*shape: int, packed_bits: int | None = None) -> Value:
    data = sample_array(shape, np.dtype(np.int8))
    return Value("w", shape, data.dtype, data, Quantization((0.02,), (0,)), packed_bits=packed_bits)


def _ints(*numbers: int) -> Value:
    return Value.constant(np.array(numbers, np.int32))


def _graph(op: str, dtype: str, *inputs: Value, **fields: Any) -> Graph:
    options = REGISTRY[op].options
    node = Node(op, list(inputs), [_tensor(dtype, ())], options and options(**fields), 0)
    return Graph([node], [value for value in inputs if value.data is None], node.outputs)


def _on(op: str, *constants: Value, dtype: str = "int8", **fields: Any) -> Graph:
    return _graph(op, dtype, _tensor(dtype), *constants, **fields)


def _binary(op: str, dtype: str = "int8") -> Graph:
    return _graph(op, dtype, _tensor("int8"), _tensor("int8"))


def _pool(op: str, size: int) -> Graph:
    window: dict[str, Any] = dict.fromkeys(
        ("filter_width", "filter_height", "stride_w", "stride_h"), size
    )
    return _on(op, **window)


def _lookup() -> Graph:
    table = _weights(8, 8, packed_bits=4)
    return _graph("EMBEDDING_LOOKUP", "float32", _tensor("int32", (8,)), table)


def _convolution(dtype: str) -> Graph:
    return _on("CONV_2D", _weights(8, 3, 3, 8), dtype=dtype, stride_w=1, stride_h=1)


GRAPHS: dict[str, Callable[[], Graph]] = {
    "QUANTIZE": lambda: _graph("QUANTIZE", "int8", _tensor("float32")),
    "REQUANTIZE": lambda: _convolution("int8"),
    "REQUANTIZE_WIDE": lambda: _convolution("int16"),
    "REQUANTIZE_AS_DOUBLE": lambda: _on("FULLY_CONNECTED", _weights(8, 8)),
    "SCALE_SUMS": lambda: _convolution("float32"),
    "NIBBLE": _lookup,
    **{
        f"QUANTIZED_{op}": functools.partial(_binary, op)
        for op in ("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "PRELU")
    },
    "COMPARABLE": lambda: _binary("LESS", "bool"),
    "LOOK_UP": lambda: _on("LOGISTIC"),
    "SOFTMAX_SHARE": lambda: _on("SOFTMAX", beta=1.0),
    **dict.fromkeys(
        ("SOFTMAX16_POSITION", "SOFTMAX16_SHARE"), lambda: _on("SOFTMAX", dtype="int16", beta=1.0)
    ),
    "INTEGER_AVERAGE_POOL_2D": lambda: _pool("AVERAGE_POOL_2D", 2),
    "INTEGER_MAX_POOL_2D": lambda: _pool("MAX_POOL_2D", 2),
    "ROUNDING_DIVIDE": lambda: _pool("AVERAGE_POOL_2D", 8),
    "CLAMP": lambda: _graph(
        "CONCATENATION",
        "int16",
        _tensor("int16"),
        _tensor("int16"),
        fused_activation_function="RELU",
    ),
    "INTEGER_PRODUCT": lambda: _on("REDUCE_PROD", _ints(1)),
    "INTEGER_RESIZE_BILINEAR": lambda: _on("RESIZE_BILINEAR", _ints(5, 12)),
}
