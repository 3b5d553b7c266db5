"""Elementwise division, power and rounding operators, and ADD_N."""

import dataclasses
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import Decomposition, decomposed_operator
from cl_delegate.ops.definition import Expression, require, same_shape
from cl_delegate.ops.element_types import FLOATS, REAL, SIGNED_INTEGERS
from cl_delegate.ops.elementwise.expressions import ArithmeticOptions, expression_operator

_BY_ZERO = "an integer divided by zero gives zero"
# True where fmod's remainder differs from that of floor division.
_FLOAT_CROSSES = "((fmod({0}, {1}) != 0.0f) & (({0} < 0.0f) != ({1} < 0.0f)))"
# A device's division may be off by an ulp or two, so floor(6 / 3) could be 1. fmod is exact.
_FLOAT_FLOOR_DIV = (
    "select(floor({0} / {1}), "
    f"rint(({{0}} - fmod({{0}}, {{1}})) / {{1}}) + convert_float4({_FLOAT_CROSSES}), "
    "isfinite({0} / {1}) & isfinite({1}))"
)
_FLOAT_FLOOR_MOD = f"select(fmod({{0}}, {{1}}), fmod({{0}}, {{1}}) + {{1}}, {_FLOAT_CROSSES})"


@dataclasses.dataclass(frozen=True)
class FakeQuantOptions:
    min: float = 0.0
    max: float = 0.0
    num_bits: int = 0
    narrow_range: bool = False


def _integer_division(node: Node) -> str:
    """Return OpenCL C for an integer quotient or remainder.

    A divisor that would trap is replaced by 1, so the lowest integer divided by -1 wraps around.
    """
    dtype, is_zero = node.output.dtype, "({1} == ({T})(0))"
    lowest = "LONG_MIN" if dtype.itemsize == 8 else "INT_MIN"
    overflows = f" | (({{0}} == {lowest}) & ({{1}} == -1))" * (dtype.kind == "i")
    divisor = f"select({{1}}, ({{T}})(1), {is_zero}{overflows})"
    quotient, remainder = (
        f"select({{0}} / {divisor}, ({{T}})(0), {is_zero})",
        f"({{0}} % {divisor})",
    )
    if node.op.startswith("FLOOR") and dtype.kind == "i":
        crosses = f"(({remainder} != 0) & (({{0}} ^ {{1}}) < 0))"  # All bits set, or none.
        quotient, remainder = f"{quotient} + {crosses}", f"{remainder} + ({{1}} & {crosses})"
    return quotient if node.op.endswith("DIV") else remainder


def _divide(a: NDArray[Any], b: NDArray[Any]) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _floor_divide(a: NDArray[Any], b: NDArray[Any]) -> Any:
    return np.floor(a.astype(float) / b) if a.dtype.kind == "f" else a // b


def _power(node: Node) -> Expression:
    if node.output.dtype.kind == "f":
        return Expression("pow({0}, {1})")
    return Expression("power_int4(PASS_ARGS, {0}, {1})", include="lib/integer_power.cl")


def _power_on_host(base: NDArray[Any], exponent: NDArray[Any]) -> Any:
    if base.dtype.kind == "f":
        return np.power(base, exponent)
    result = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, result)


def _add_n(node: Node, builder: Decomposition) -> Value:
    require(len({value.shape for value in node.operands}) == 1, "its inputs differ in shape")
    return functools.reduce(lambda total, term: builder("ADD", total, term), node.operands)


def _clamp(node: Node, builder: Decomposition) -> Value:
    low, value, high = node.operands
    return builder("MINIMUM", builder("MAXIMUM", value, low), high)


def _infer_fake_quant(node: Node) -> list[Shape]:
    low, high, bits = node.options.min, node.options.max, node.options.num_bits
    require(low <= 0 <= high and 0 < high - low < np.inf, f"its range is {low} to {high}")
    require(2 <= bits <= 16, f"it has {bits} bits")
    return same_shape(node)


def _fake_quant(node: Node) -> Expression:
    """Return the FAKE_QUANT expression, with the range nudged so that zero is representable."""
    options = node.options
    first, last = np.float32(options.narrow_range), np.float32(2**options.num_bits - 1)
    with np.errstate(all="ignore"):
        scale = (np.float32(options.max) - np.float32(options.min)) / (last - first)
        zero = np.float32(np.floor(float(np.clip(first - options.min / scale, first, last)) + 0.5))
        numbers = {"low": (first - zero) * scale, "high": (last - zero) * scale}
        numbers |= {"scale": scale, "inverse": 1 / scale}
    return Expression(
        "round((fmin(fmax({0}, {low}), {high}) - {low}) * {inverse}) * {scale} + {low}",
        {name: float(number) for name, number in numbers.items()},
    )


_division = functools.partial(
    expression_operator, inputs=2, types=REAL, integer_code=_integer_division, limits=_BY_ZERO
)

OPERATORS = (
    _division("DIV", "{0} / {1}", _divide, options=ArithmeticOptions),
    _division("FLOOR_DIV", _FLOAT_FLOOR_DIV, _floor_divide),
    _division("FLOOR_MOD", _FLOAT_FLOOR_MOD, np.mod),
    _division("STABLEHLO_REMAINDER", "fmod({0}, {1})", np.fmod),
    expression_operator(
        "POW",
        _power,
        _power_on_host,
        inputs=2,
        types=(*FLOATS, "int32"),
        limits="a negative power of an integer is truncated, and that of zero is zero",
    ),
    expression_operator(
        "SIGN",
        "select(sign({0}), {0}, isnan({0}))",
        np.sign,
        types=(*FLOATS, *SIGNED_INTEGERS),
        integer_code="clamp({0}, ({T})(-1), ({T})(1))",
    ),
    expression_operator("ATAN2", "atan2({0}, {1})", np.arctan2, inputs=2),
    expression_operator("STABLEHLO_CBRT", "cbrt({0})", np.cbrt),
    dataclasses.replace(
        expression_operator("FAKE_QUANT", _fake_quant, options=FakeQuantOptions),
        infer=_infer_fake_quant,
    ),
    decomposed_operator("ADD_N", _add_n, inputs=range(1, 1 << 16), types=REAL),
    decomposed_operator("STABLEHLO_CLAMP", _clamp, inputs=3, types=REAL),
)
