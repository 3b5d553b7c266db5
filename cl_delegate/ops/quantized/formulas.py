"""The fusable elementwise operators to which quantized operators are lowered.

Every parameter is an operand, so it may be a scalar or have one entry per channel.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.definition import Expression, Operator, same_shape
from cl_delegate.ops.elementwise.expressions import broadcast_shape
from cl_delegate.ops.quantized.fixed_point import quantize_multiplier
from cl_delegate.ops.quantized.scales import (
    QUANTIZED_TYPES,
    activation_of,
    limits_of,
    stored_range,
    zero_point_of,
)

INCLUDE = "lib/fixed_point.cl"


def integers(*numbers: ArrayLike) -> list[NDArray[np.int32]]:
    return [np.asarray(number, np.int32) for number in numbers]


def result_range(node: Node, activation: str | None = None) -> list[NDArray[np.int32]]:
    """Return a formula's last operands: the output's lowest and highest step, and zero point."""
    zero_point, limits = zero_point_of(node.output), np.iinfo(np.int32)
    bounds = np.array(stored_range(activation or activation_of(node), node.output)) - zero_point
    return integers(*np.clip(bounds, limits.min, limits.max), zero_point)


def centered(builder: Decomposition, value: Value, zero_point: int) -> Value:
    """Subtract the zero point from a tensor of stored integers."""
    return builder("SUB", value, np.int32(zero_point), dtype=np.int32) if zero_point else value


def requantize(
    node: Node,
    builder: Decomposition,
    steps: Value,
    factors: ArrayLike,
    op: str = "REQUANTIZE",
    activation: str | None = None,
) -> Value:
    """Requantize `steps` times `factors` to the node's output. `op` selects the rounding."""
    if op == "REQUANTIZE_AS_DOUBLE":
        fraction, exponent = np.frexp(np.asarray(factors, np.float64))
        shift = np.asarray(np.where(fraction > 0, 63 - exponent, 1000), np.int32)
        multiplier: NDArray[Any] = np.asarray(fraction * 2.0**63, np.int64)
    else:
        multiplier, shift = quantize_multiplier(factors)
        shift = shift.astype(np.int8)
    limits = result_range(node, activation)
    return builder(op, steps, multiplier, shift, *limits, dtype=node.output.dtype)


def clamped(node: Node, builder: Decomposition, value: Value) -> Value:
    """Apply the node's fused activation to a value that is quantized like the node's output."""
    bounds = stored_range(activation_of(node), node.output)
    return value if bounds == limits_of(value) else builder("CLAMP", value, *integers(*bounds))


def look_up(builder: Decomposition, value: Value, table: NDArray[Any]) -> Value:
    """Index a table of 256 or 65,536 entries with the low 8 or 16 bits of each element."""
    return builder("LOOK_UP", value, table, dtype=table.dtype)


def _stored(steps: str, first: int) -> str:
    """Return OpenCL C that clamps `steps` and adds the zero point.

    The three operands from `result_range` start at position `first`.
    """
    return f"clamp({steps}, {{{first}}}, {{{first + 1}}}) + {{{first + 2}}}"


def _requantize(node: Node) -> Expression:
    function = "rescale" if (node.constant(2) > 0).any() else "scale_down"
    steps = "convert_int4_sat({0})" if node.input(0).dtype == np.int64 else "{0}"
    return Expression(_stored(f"{function}({steps}, {{1}}, {{2}})", 3), include=INCLUDE)


def _look_up(node: Node) -> Expression:
    mask = node.input(1).size - 1
    lanes = ", ".join(f"{{1}}.ReadFlat({{0}}.{lane} & {mask})" for lane in "xyzw")
    return Expression(f"({{T}})({lanes})", tables=(1,))


def _formula(
    name: str,
    code: str | Callable[[Node], Expression],
    infer: Callable[[Node], list[Shape]] = broadcast_shape,
    types: Sequence[str] = (*QUANTIZED_TYPES, "int32"),
) -> Operator:
    def fixed(node: Node) -> Expression:
        return Expression(str(code), include=INCLUDE)

    return Operator(
        name=name,
        infer=infer,
        types=types,
        converts=True,
        expression=fixed if isinstance(code, str) else code,
        internal=True,
    )


# The rescaled inputs {0} and {1}. Each has a zero point, a multiplier and a shift; {8} is the gain.
_FIRST = "scale_down(({0} - {2}) * {8}, {3}, {4})"
_SECOND = "scale_down(({1} - {5}) * {8}, {6}, {7})"
_DIFFERENCE = f"({_FIRST} - {_SECOND})"

OPERATORS = (
    _formula("REQUANTIZE", _requantize),
    _formula("REQUANTIZE_WIDE", _stored("rescale_wide(convert_long4({0}), {1}, {2})", 3)),
    _formula("REQUANTIZE_AS_DOUBLE", _stored("rescale_as_double(convert_long4({0}), {1}, {2})", 3)),
    *(
        _formula(name, _stored(f"rescale({combined}, {{9}}, {{10}})", 11))
        for name, combined in (
            ("QUANTIZED_ADD", f"{_FIRST} + {_SECOND}"),
            ("QUANTIZED_SUB", _DIFFERENCE),
            ("QUANTIZED_SQUARED_DIFFERENCE", f"{_DIFFERENCE} * {_DIFFERENCE}"),
        )
    ),
    _formula(
        "QUANTIZED_MUL",
        _stored("rescale(as_int4(as_uint4({0} - {2}) * as_uint4({1} - {3})), {4}, {5})", 6),
    ),
    _formula(
        "QUANTIZED_PRELU",
        _stored(
            "select(rescale({0} - {2}, {4}, {5}), "
            "rescale(as_int4(as_uint4({0} - {2}) * as_uint4({1} - {3})), {6}, {7}), {0} < {2})",
            8,
        ),
    ),
    _formula("COMPARABLE", "rescale(({0} - {1}) * 256, {2}, {3})"),
    _formula("CLAMP", "clamp({0}, {1}, {2})"),
    _formula("ROUNDING_DIVIDE", "rounding_divide({0}, {1})"),
    _formula("LOOK_UP", _look_up, infer=same_shape),
    _formula("SOFTMAX_SHARE", _stored("softmax_share({0}, convert_int4_sat({1}), {2})", 3)),
    _formula("SOFTMAX16_POSITION", "softmax16_position(convert_int4_sat({0}))"),
    _formula("SOFTMAX16_SHARE", "softmax16_share({0}, {1}, convert_int4_sat({2}))"),
    _formula("SCALE_SUMS", lambda node: Expression("{0} * {1} + {2}"), types=["float32"]),
    _formula("NIBBLE", lambda node: Expression("((({0} >> {1}) & 15) ^ 8) - 8")),
)
