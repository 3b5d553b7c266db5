"""Bitwise and logical operators, comparisons, selects and casts."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.dtypes import CARRIED_TYPES, computed_type, stored_type, without_bfloat16
from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import Decomposition, decomposed_operator, typed_like
from cl_delegate.ops.definition import Expression, Operator, refuse_if, require, same_shape
from cl_delegate.ops.element_types import EVERY_TYPE, INTEGERS
from cl_delegate.ops.elementwise.expressions import (
    REAL_PART,
    broadcast_shape,
    expression_operator,
    narrowed,
    wrapping,
)

_FLOAT32 = np.dtype(np.float32)


@dataclasses.dataclass(frozen=True)
class CastOptions:
    """CAST's options. Like LiteRT, the kernel ignores them and uses the tensors' types."""

    in_data_type: str = "FLOAT32"
    out_data_type: str = "FLOAT32"


def _comparison(name: str, symbol: str, on_host: Callable[..., Any]) -> Operator:
    def infer(node: Node) -> list[Shape]:
        first, second = (value.dtype for value in node.operands)
        require(first == second, f"it compares {first} with {second}")
        refuse_if(first.kind == "c", "it compares complex numbers")
        return broadcast_shape(node)

    # A vector comparison gives -1 for true.
    code = f"convert_int4(-({{0}} {symbol} {{1}}))"
    operator = expression_operator(name, code, on_host, inputs=2, types=["bool"])
    return dataclasses.replace(operator, infer=infer, converts=True, limits="of any one real type")


def _infer_select(node: Node) -> list[Shape]:
    types = [value.dtype for value in node.operands]
    require(types[0] == np.bool_, f"its condition is {types[0]}, not bool")
    require(types[1] == types[2] == node.output.dtype, f"it mixes {types[1]} and {types[2]}")
    return broadcast_shape(node)


def _select(node: Node) -> Expression:
    mask = "long4" if node.output.dtype.itemsize == 8 else "int4"
    return Expression(f"select({{2}}, {{1}}, convert_{mask}({{0}} != 0))")


def _select_rows(node: Node, builder: Decomposition) -> Value:
    """Decompose SELECT. Unlike in SELECT_V2, a vector condition selects along the first axis."""
    condition, chosen, other = node.operands
    if any(value.size != 1 for value in node.operands):
        fits = chosen.shape == other.shape and condition.shape in (
            chosen.shape,
            chosen.shape[:1],
            (),
        )
        require(fits, f"{condition.shape} cannot choose between {chosen.shape} and {other.shape}")
    trailing = [1] * (len(chosen.shape) - len(condition.shape))
    return builder(
        "SELECT_V2", builder.reshape(condition, *condition.shape, *trailing), chosen, other
    )


def _shift(node: Node) -> str:
    """Return OpenCL C for a shift. As in numpy, a count out of range shifts out every bit."""
    dtype = node.output.dtype
    beyond = f"as_{{U}}({{1}}) >= ({{U}})({8 * dtype.itemsize})"
    if node.op == "SHIFT_RIGHT":
        sign = "{0} < 0" if dtype.kind == "i" else "({T})(0)"
        return f"select({{0}} >> {{1}}, {sign}, {beyond})"
    return f"select({wrapping('{0}', '<<', '{1}')}, ({{T}})(0), {beyond})"


def _clamped_shift(node: Node) -> str:
    return f"{{0}} >> clamp({{1}}, ({{T}})(0), ({{T}})({8 * node.output.dtype.itemsize - 1}))"


def _cast(node: Node) -> Expression:
    source, result = node.input(0).dtype, node.output.dtype
    is_carried = source.name in CARRIED_TYPES or result.name in CARRIED_TYPES
    return Expression(
        _converted("{0}", source, result), include="lib/float_bits.cl" if is_carried else None
    )


def _converted(value: str, source: np.dtype[Any], result: np.dtype[Any]) -> str:
    """Return OpenCL C for a cast. As in LiteRT, half and bfloat16 are reached through float32."""
    if source == result:
        return value
    if source.kind == "c":
        return _converted(REAL_PART.format(value), _FLOAT32, result)
    if source.name == "bfloat16":
        return _converted(f"bfloat16_to_float({value})", _FLOAT32, result)
    if result.name == "bfloat16":
        return f"float_to_bfloat16({_converted(value, source, _FLOAT32)})"
    if source == np.float64:
        return _from_float64(value, result)
    if result == np.float64:
        return _to_float64(value, source)
    if result == np.bool_:
        return f"convert_int4(-({value} != ({computed_type(source)})0))"
    if result.kind == "c":
        return f"convert_ulong4(as_uint4(convert_float4({value})))"
    if result.kind == "f":
        return narrowed(f"convert_float4({value})", result)
    if source.kind == "f":  # Some drivers do not convert NaN to zero when they saturate.
        finite = f"select({value}, (float4)(0.0f), isnan({value}))"
        return f"convert_{{T}}(convert_{stored_type(result)}4_sat({finite}))"
    return f"convert_{{T}}(convert_{stored_type(result)}4({value}))"


def _from_float64(bits: str, result: np.dtype[Any]) -> str:
    if result == np.bool_:
        return f"convert_int4(-({bits} << 1 != (ulong4)(0)))"
    if result.kind in "fc":
        return _converted(f"float64_to_float({bits})", _FLOAT32, result)
    limits = np.iinfo(result)
    whole = f"float64_to_integer({bits}, {-limits.min}UL, {limits.max}UL)"
    return f"convert_{{T}}({f'as_long4({whole})' if limits.min else whole})"


def _to_float64(value: str, source: np.dtype[Any]) -> str:
    if source.kind == "f":
        return f"float_to_float64({value})"
    if source == np.uint64:
        return f"magnitude_to_float64({value})"
    return f"long_to_float64(convert_long4({value}))"


def _cast_on_host(node: Node) -> NDArray[Any]:
    data, dtype = without_bfloat16(node.constant(0)), node.output.dtype
    data = data if dtype.kind == "c" else data.real
    with np.errstate(all="ignore"):
        if dtype.name in ("float16", "bfloat16"):
            data = data.astype(np.float32)  # The kernels round in these two steps too.
        if data.dtype.kind != "f" or dtype.kind not in "iu":
            return data.astype(dtype)
        limits, wide = np.iinfo(dtype), np.nan_to_num(data.astype(float))
        inside = np.maximum(wide, limits.min).astype(dtype)
        return np.asarray(np.where(wide >= limits.max, dtype.type(limits.max), inside))


def _binary(
    name: str, code: Any, on_host: Callable[..., Any], *types: str, **fields: Any
) -> Operator:
    operator = expression_operator(name, "", on_host, inputs=2, types=types, integer_code=code)
    return dataclasses.replace(operator, **fields)


OPERATORS = (
    _comparison("EQUAL", "==", np.equal),
    _comparison("NOT_EQUAL", "!=", np.not_equal),
    _comparison("LESS", "<", np.less),
    _comparison("LESS_EQUAL", "<=", np.less_equal),
    _comparison("GREATER", ">", np.greater),
    _comparison("GREATER_EQUAL", ">=", np.greater_equal),
    _binary("LOGICAL_AND", "-({0} && {1})", np.logical_and, "bool"),
    _binary("LOGICAL_OR", "-({0} || {1})", np.logical_or, "bool"),
    expression_operator("LOGICAL_NOT", "-({0} == 0)", np.logical_not, types=["bool"]),
    _binary("BITWISE_XOR", "{0} ^ {1}", np.bitwise_xor, *INTEGERS, "bool"),
    _binary("STABLEHLO_AND", "{0} & {1}", np.bitwise_and, *INTEGERS, "bool"),
    _binary(
        "STABLEHLO_SHIFT_LEFT",
        _shift,
        np.left_shift,
        *INTEGERS,
        limits="a negative count, or one beyond the width, gives zero",
    ),
    _binary(
        "RIGHT_SHIFT",
        _clamped_shift,
        lambda x, count: x >> np.clip(count, 0, 8 * x.itemsize - 1),
        *INTEGERS,
        limits="a count out of range counts as the nearest in range",
    ),
    # The schema has no such operators, so only eager calls make them.
    _binary("BITWISE_AND", "{0} & {1}", np.bitwise_and, *INTEGERS, "bool", internal=True),
    _binary("BITWISE_OR", "{0} | {1}", np.bitwise_or, *INTEGERS, "bool", internal=True),
    _binary("SHIFT_LEFT", _shift, np.left_shift, *INTEGERS, internal=True),
    _binary("SHIFT_RIGHT", _shift, np.right_shift, *INTEGERS, internal=True),
    dataclasses.replace(
        expression_operator("SELECT_V2", _select, np.where, inputs=3, types=EVERY_TYPE),
        infer=_infer_select,
        result_types=lambda node: [node.input(1).dtype],
        converts=True,
    ),
    decomposed_operator("SELECT", _select_rows, inputs=3, types=EVERY_TYPE, **typed_like(1)),
    Operator(
        name="CAST",
        infer=same_shape,
        options=CastOptions,
        types=EVERY_TYPE,
        converts=True,
        expression=_cast,
        evaluate=_cast_on_host,
        limits="a float is truncated, and saturates; an integer wraps; "
        "a complex number gives its real part",
    ),
)
