"""NumericVerify, which TensorFlow's quantization debugger adds after each layer."""

import dataclasses

import numpy as np

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.definition import Operator, refuse_if, require
from cl_delegate.ops.elementwise.expressions import ArithmeticOptions

# LiteRT ignores tolerances below this one.
_LEAST_ENFORCED_TOLERANCE = 0.1


@dataclasses.dataclass(frozen=True)
class VerifyOptions:
    tolerance: float = 0.0
    log_if_failed: bool = False


def _infer(node: Node) -> list[Shape]:
    (stored, reference), options = node.operands, node.options
    require(reference.dtype == np.float32, f"its reference is {reference.dtype}, not float32")
    require(stored.shape == reference.shape, f"it compares {stored.shape} with {reference.shape}")
    is_enforced = options.log_if_failed and options.tolerance >= _LEAST_ENFORCED_TOLERANCE
    refuse_if(is_enforced, "its log_if_failed asks for a run to fail, which a kernel cannot do")
    return [stored.shape]


def _expand(node: Node) -> list[Node]:
    (shape,), (stored, reference) = _infer(node), node.operands
    real = Value(f"{stored.name}/float", shape, np.dtype(np.float32), keep_float=True)
    return [
        node.derive("DEQUANTIZE", [stored], real),
        node.derive("SUB", [real, reference], node.output, ArithmeticOptions()),
    ]


OPERATORS = (
    Operator(
        name="NumericVerify",
        infer=_infer,
        inputs=2,
        options=VerifyOptions,
        converts=True,
        expand=_expand,
        custom=True,
        limits="gives the differences, and logs nothing; a tolerance that can fail is refused",
    ),
)
