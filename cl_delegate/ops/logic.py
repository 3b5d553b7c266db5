"""Elementwise operators on integers and truth values, comparisons, and casts."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl._types import computed_type, stored_type
from cl_delegate.graph import Node, Shape
from cl_delegate.ops.definition import ANY_TYPE, Expression, Operator, require, same_shape
from cl_delegate.ops.elementwise import broadcast_shape, expression_operator

INTEGERS = ("int32", "int64", "int8", "uint8", "int16")
_CASTABLE = (*ANY_TYPE, "float16")


@dataclasses.dataclass(frozen=True)
class CastOptions:
    """The tensors' own types say the same, and LiteRT goes by those."""

    in_data_type: str = "FLOAT32"
    out_data_type: str = "FLOAT32"


def _comparison(name: str, symbol: str, on_host: Callable[..., Any]) -> Operator:
    def infer(node: Node) -> list[Shape]:
        first, second = (value.dtype for value in node.operands)
        require(first == second, f"it compares {first} with {second}")
        return broadcast_shape(node)

    # A vector comparison gives -1 for true.
    code = f"convert_int4(-({{0}} {symbol} {{1}}))"
    operator = expression_operator(name, code, on_host, inputs=2, types=["bool"])
    return dataclasses.replace(operator, infer=infer, converts=True, limits="of any one type")


def _infer_select(node: Node) -> list[Shape]:
    types = [value.dtype for value in node.operands]
    require(types[0] == np.bool_, f"its condition is {types[0]}, not bool")
    require(types[1] == types[2] == node.output.dtype, f"it mixes {types[1]} and {types[2]}")
    return broadcast_shape(node)


def _select(node: Node) -> Expression:
    mask = "long4" if node.output.dtype == np.int64 else "int4"
    return Expression(f"select({{2}}, {{1}}, convert_{mask}({{0}} != 0))")


def _shift(node: Node) -> Expression:
    """As in numpy, a negative count or one beyond the width shifts every bit out."""
    dtype = node.output.dtype
    beyond = f"({{1}} < 0) | ({{1}} >= {8 * dtype.itemsize})"
    if node.op == "SHIFT_RIGHT":
        return Expression(f"select({{0}} >> {{1}}, {{0}} < 0, {beyond})")
    shifted = f"select(as_{{T}}(as_u{{T}}({{0}}) << as_u{{T}}({{1}})), ({{T}})(0), {beyond})"
    return Expression(f"convert_{{T}}(convert_{stored_type(dtype)}4({shifted}))")


def _cast(node: Node) -> Expression:
    source, result = node.input(0).dtype, node.output.dtype
    if result == np.bool_:
        return Expression(f"convert_int4(-({{0}} != ({computed_type(source)})0))")
    if result.kind == "f":
        converted = "convert_float4({0})"
        return Expression(f"round_to_half({converted})" if result == np.float16 else converted)
    if source.kind == "f":  # Not every driver turns a NaN into zero as it saturates.
        finite = "select({0}, (float4)(0.0f), isnan({0}))"
        return Expression(f"convert_{{T}}(convert_{stored_type(result)}4_sat({finite}))")
    return Expression(f"convert_{{T}}(convert_{stored_type(result)}4({{0}}))")


def _cast_on_host(node: Node) -> NDArray[Any]:
    data, dtype = node.constant(0), node.output.dtype
    with np.errstate(all="ignore"):
        if data.dtype.kind != "f" or dtype.kind not in "iu":
            return data.astype(dtype)
        limits, wide = np.iinfo(dtype), np.nan_to_num(data.astype(float))
        inside = np.maximum(wide, limits.min).astype(dtype)
        return np.asarray(np.where(wide >= limits.max, dtype.type(limits.max), inside))


def _binary(
    name: str, code: Any, on_host: Callable[..., Any], *types: str, **fields: Any
) -> Operator:
    return dataclasses.replace(
        expression_operator(name, code, on_host, inputs=2, types=types), **fields
    )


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
    # The schema has no such operators, so only eager calls make them.
    _binary("BITWISE_AND", "{0} & {1}", np.bitwise_and, *INTEGERS, "bool", internal=True),
    _binary("BITWISE_OR", "{0} | {1}", np.bitwise_or, *INTEGERS, "bool", internal=True),
    _binary("SHIFT_LEFT", _shift, np.left_shift, *INTEGERS, internal=True),
    _binary("SHIFT_RIGHT", _shift, np.right_shift, *INTEGERS, internal=True),
    dataclasses.replace(
        expression_operator("SELECT_V2", _select, np.where, inputs=3, types=ANY_TYPE),
        infer=_infer_select,
        result_types=lambda node: [node.input(1).dtype],
        converts=True,
    ),
    Operator(
        name="CAST",
        infer=same_shape,
        options=CastOptions,
        types=_CASTABLE,
        converts=True,
        expression=_cast,
        evaluate=_cast_on_host,
        limits="a float is truncated, and saturates; an integer wraps",
    ),
)
