"""Elementwise operators as fusable OpenCL C expressions, with numpy's broadcasting."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cl_delegate.dtypes import ALL_TYPES, stored_type
from cl_delegate.graph import Node, Shape
from cl_delegate.ops.definition import (
    Expression,
    KernelCall,
    Operator,
    Target,
    only_variant,
    refuse_if,
    require,
    same_shape,
    tiles_of_slices,
)
from cl_delegate.ops.element_types import FLOATS, REAL

# A complex number is stored as 64 bits, with its real part in the low half.
REAL_PART = "as_float4(convert_uint4({0}))"
IMAGINARY_PART = "as_float4(convert_uint4({0} >> 32))"

# The operator that each fused activation becomes.
ACTIVATIONS = {
    "RELU": "RELU",
    "RELU_N1_TO_1": "RELU_N1_TO_1",
    "RELU6": "RELU6",
    "TANH": "TANH",
    "SIGMOID": "LOGISTIC",
}


@dataclasses.dataclass(frozen=True)
class ArithmeticOptions:
    fused_activation_function: str = "NONE"
    pot_scale_int16: bool = True  # Concerns only quantized int16 tensors.


@dataclasses.dataclass(frozen=True)
class LeakyReluOptions:
    alpha: float = 0.0


@dataclasses.dataclass(frozen=True)
class GeluOptions:
    approximate: bool = False


def broadcast(*shapes: Shape) -> Shape:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    sizes = [set(column) - {1} or {1} for column in columns]
    listing = " and ".join(map(str, shapes))
    require(all(len(size) == 1 for size in sizes), f"the shapes {listing} do not broadcast")
    return tuple(size.pop() for size in reversed(sizes))


def broadcast_shape(node: Node) -> list[Shape]:
    activation = getattr(node.options, "fused_activation_function", "NONE")
    kinds = "f" if activation == "TANH" else "fiu"
    fits = activation == "NONE" or node.output.dtype.kind in kinds or node.output.quantization
    refuse_if(not fits, f"it has no {activation} for {node.output.dtype}")
    return [broadcast(*(value.shape for value in node.operands))]


def narrowed(template: str, dtype: np.dtype[Any]) -> str:
    """Wrap an expression so that it rounds or overflows as if it were stored in `dtype`.

    Kernels compute half and narrow integers in 32 bits.
    """
    if dtype == np.float16:
        return f"round_to_half({template})"
    if dtype.kind in "iu" and dtype.itemsize < 4:
        return f"convert_int4(convert_{stored_type(dtype)}4({template}))"
    return template


def wrapping(first: str, symbol: str, second: str) -> str:
    """Return OpenCL C for wrapping arithmetic, done unsigned as signed overflow is undefined."""
    return f"as_{{T}}(as_{{U}}({first}) {symbol} as_{{U}}({second}))"


def expression_operator(
    name: str,
    code: str | Callable[[Node], Expression],
    on_host: Callable[..., Any] | None = None,
    *,
    inputs: int = 1,
    types: Sequence[str] = FLOATS,
    options: type | None = None,
    integer_code: str | Callable[[Node], str] | None = None,
    limits: str = "",
) -> Operator:
    """Define an elementwise operator by its OpenCL C expression.

    `integer_code` replaces `code` for all types except floats, and may use {U} for the unsigned
    form of {T}. `on_host` is the numpy function for constant folding.
    """

    def expression(node: Node) -> Expression:
        dtype = node.output.dtype
        if integer_code is not None and dtype.kind != "f":
            template = integer_code if isinstance(integer_code, str) else integer_code(node)
            unsigned = "ulong4" if dtype.itemsize == 8 else "uint4"
            return Expression(narrowed(template.replace("{U}", unsigned), dtype))
        found = Expression(code) if isinstance(code, str) else code(node)
        if dtype.kind == "f":
            return dataclasses.replace(found, template=narrowed(found.template, dtype))
        return found

    def evaluate(node: Node) -> Any:
        assert on_host is not None
        with np.errstate(all="ignore"):
            return on_host(*(node.constant(position) for position in range(inputs)))

    return Operator(
        name=name,
        infer=same_shape if inputs == 1 else broadcast_shape,
        inputs=inputs,
        types=types,
        options=options,
        expression=expression,
        evaluate=evaluate if on_host else None,
        limits=limits,
    )


def _complex_product() -> str:
    a, b = (part.format("{0}") for part in (REAL_PART, IMAGINARY_PART))
    c, d = (part.format("{1}") for part in (REAL_PART, IMAGINARY_PART))
    return f"upsample(as_uint4({a} * {d} + {b} * {c}), as_uint4({a} * {c} - {b} * {d}))"


def _arithmetic(name: str, symbol: str, on_host: Callable[..., Any], *more_types: str) -> Operator:
    def integer_code(node: Node) -> str:
        if node.output.dtype.kind == "b":
            return "{0} | {1}" if symbol == "+" else "{0} & {1}"
        return (
            _complex_product() if node.output.dtype.kind == "c" else wrapping("{0}", symbol, "{1}")
        )

    return expression_operator(
        name,
        f"{{0}} {symbol} {{1}}",
        on_host,
        inputs=2,
        types=(*REAL, *more_types),
        options=None if name.startswith("STABLEHLO") else ArithmeticOptions,
        integer_code=integer_code,
    )


def _opaque(integer_code: str) -> str:
    """Keep the compiler from merging an integer min or max with a later comparison.

    See HIDDEN_ZERO in kernels/lib/common.cl for the driver fault that this avoids.
    """
    return f"({integer_code} ^ ({{T}})(HIDDEN_ZERO))"


def _min_or_max(name: str, function: str, on_host: Callable[..., Any]) -> Operator:
    call = f"{function}({{0}}, {{1}})"
    types = (*REAL, "bool")
    return expression_operator(
        name, f"f{call}", on_host, inputs=2, types=types, integer_code=_opaque(call)
    )


def _clamp(name: str, low: int, high: int | None) -> Operator:
    def least(dtype: np.dtype[Any]) -> int:
        return 0 if dtype.kind == "u" else low

    def integer_code(node: Node) -> str:
        code = f"max({{0}}, ({{T}})({least(node.output.dtype)}))"
        return _opaque(code if high is None else f"min({code}, ({{T}})({high}))")

    def on_host(x: Any) -> Any:
        return np.clip(x, least(x.dtype), high)

    code = f"at_least({{0}}, {low}.0f)"
    code = code if high is None else f"at_most({code}, {high}.0f)"
    return expression_operator(name, code, on_host, types=REAL, integer_code=integer_code)


def _leaky_relu(node: Node) -> Expression:
    return Expression("select({0} * {alpha}, {0}, {0} > 0.0f)", {"alpha": node.options.alpha})


def _gelu(node: Node) -> Expression:
    if node.options.approximate:
        # 0.5 (1 + tanh(u)) equals logistic(2u), which overflows on no driver.
        return Expression(
            "{0} / (1.0f + exp(-1.5957691216f * {0} * (1.0f + 0.044715f * {0} * {0})))"
        )
    return Expression("gelu({0})", include="lib/gelu.cl")


def standalone_call(node: Node, target: Target) -> KernelCall:
    """Return the kernel call for elementwise nodes that have no producer to fuse into."""
    tiles = tiles_of_slices(node.output, target)
    return KernelCall(
        file="elementwise/elementwise.cl", tiles=tiles, reads={}, writes={"dst": node.output}
    )


_DIFFERENCE = wrapping("{0}", "-", "{1}")

VARIANTS = only_variant("elementwise", standalone_call)

OPERATORS = (
    _arithmetic("ADD", "+", np.add),
    _arithmetic("SUB", "-", np.subtract),
    _arithmetic("MUL", "*", np.multiply, "complex64"),
    _arithmetic("STABLEHLO_ADD", "+", np.add, "bool"),
    _arithmetic("STABLEHLO_MULTIPLY", "*", np.multiply, "bool"),
    *(_min_or_max(f"{prefix}MAXIMUM", "max", np.fmax) for prefix in ("", "STABLEHLO_")),
    *(_min_or_max(f"{prefix}MINIMUM", "min", np.fmin) for prefix in ("", "STABLEHLO_")),
    expression_operator(
        "SQUARED_DIFFERENCE",
        "({0} - {1}) * ({0} - {1})",
        lambda a, b: np.square(a - b),
        inputs=2,
        types=REAL,
        integer_code=wrapping(_DIFFERENCE, "*", _DIFFERENCE),
    ),
    expression_operator("PRELU", "select({0} * {1}, {0}, {0} >= 0.0f)", inputs=2),
    _clamp("RELU", 0, None),
    _clamp("RELU6", 0, 6),
    _clamp("RELU_0_TO_1", 0, 1),
    _clamp("RELU_N1_TO_1", -1, 1),
    expression_operator("LEAKY_RELU", _leaky_relu, options=LeakyReluOptions),
    expression_operator("GELU", _gelu, options=GeluOptions),
    expression_operator("ELU", "select({0}, expm1({0}), {0} < 0.0f)"),
    expression_operator("HARD_SWISH", "{0} * fmin(fmax({0} + 3.0f, 0.0f), 6.0f) * (1.0f / 6.0f)"),
    expression_operator("LOGISTIC", "1.0f / (1.0f + exp(-{0}))"),
    expression_operator("TANH", "tanh({0})", np.tanh),
    expression_operator("ABS", "fabs({0})", np.abs, types=REAL, integer_code="as_{T}(abs({0}))"),
    expression_operator(
        "NEG", "-{0}", np.negative, types=REAL, integer_code=wrapping("({T})(0)", "-", "{0}")
    ),
    expression_operator(
        "SQUARE", "{0} * {0}", np.square, types=REAL, integer_code=wrapping("{0}", "*", "{0}")
    ),
    expression_operator("SQRT", "sqrt({0})", np.sqrt),
    expression_operator("RSQRT", "rsqrt({0})", lambda x: 1 / np.sqrt(x)),
    expression_operator("EXP", "exp({0})", np.exp),
    expression_operator("LOG", "log({0})", np.log),
    expression_operator("SIN", "sin({0})", np.sin),
    expression_operator("COS", "cos({0})", np.cos),
    expression_operator("FLOOR", "floor({0})", np.floor),
    expression_operator("CEIL", "ceil({0})", np.ceil),
    expression_operator("ROUND", "rint({0})", np.rint),
    # COPY moves a tensor into or out of the model. It is never fused.
    dataclasses.replace(expression_operator("COPY", "{0}", types=ALL_TYPES), internal=True),
)
