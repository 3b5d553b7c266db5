"""The rules by which each operator's quantized nodes are checked and lowered to integers."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from cl_delegate.graph import Node, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.definition import Operator, refuse_if
from cl_delegate.ops.elementwise import carried_floats
from cl_delegate.ops.quantized import (
    arithmetic,
    compact_weights,
    conversion,
    movement,
    products,
    reductions,
    resizing,
    scales,
    softmax,
    tables,
)
from cl_delegate.ops.quantized.scales import QUANTIZED_TYPES, is_quantized


@dataclasses.dataclass(frozen=True)
class _Rule:
    treatment: str  # For the operator table of the docs.
    # Checks types and scales, and returns the node on which the operator's own checks run.
    stand_in: Callable[[Node], Node]
    lower: Callable[[Node], list[Node]] | None = None  # None: the node runs as it is.
    # The rule also applies to 8-bit and 16-bit tensors without scales.
    without_scales: bool = False


def _tensors(node: Node) -> list[Value]:
    static = REGISTRY[node.op].static_inputs
    return [v for i, v in enumerate(node.inputs) if v and i not in static] + node.outputs


def _check_activation(node: Node) -> None:
    activation = scales.activation_of(node)
    if activation != "NONE" and node.output.dtype.kind != "f":
        refuse_if(activation not in scales.CLAMPS, f"it is quantized, and fuses {activation}")
        scales.require_one_scale(node.output)


def _as_stored(node: Node) -> Node:
    for value in filter(is_quantized, _tensors(node)):
        scales.require_valid_scales(value)
    return node


def _as_floats(node: Node, need_scales: bool = True, mixes: tuple[str, ...] = ()) -> Node:
    """Check a quantized node, and return a copy of it on floats.

    All tensors must have the type of the first quantized one, or a type in `mixes`.
    """
    numbers = [value for value in _tensors(node) if value.dtype.name in QUANTIZED_TYPES]
    for value in _tensors(node):
        differs = value.dtype != numbers[0].dtype and value.dtype.name not in mixes
        is_number = value in numbers or value.dtype.kind == "f"
        refuse_if(differs and is_number, f"it mixes {numbers[0].dtype} and {value.dtype}")
    for value in numbers:
        if need_scales or value.quantization:
            scales.require_one_scale(value)
    return conversion.with_real_values(node, numbers)[0]


def _exact(
    describe: Callable[[Node, Decomposition], Value],
    stand_in: Callable[[Node], Node] = _as_floats,
    treatment: str = "exact",
    without_scales: bool = False,
) -> _Rule:
    def checked(node: Node) -> Node:
        _check_activation(node)
        return stand_in(node)

    def lower(node: Node) -> list[Node]:
        builder = Decomposition(
            node, -math.inf
        )  # Host evaluation cannot handle mixed types, so fold nothing.
        with np.errstate(all="ignore"):  # Extreme scales give infinite factors, which saturate.
            return builder.finish([describe(node, builder)])

    return _Rule(treatment, checked, lower, without_scales)


def _with_float_fallback(rule: _Rule, applies: Callable[[Node], bool]) -> _Rule:
    """Return a rule that uses `rule` where LiteRT has an integer kernel, and float elsewhere."""

    def lower(node: Node) -> list[Node]:
        return rule.lower(node) if rule.lower and applies(node) else conversion.through_float(node)

    return dataclasses.replace(rule, lower=lower)


def _float_rule(lower: Callable[[Node], list[Node]]) -> _Rule:
    """Make a rule from a lowering that wraps the node's own operator in conversions."""
    return _Rule("", lambda node: next(n for n in lower(node) if n.op == node.op), lower)


def _has_8_bits(node: Node) -> bool:
    return node.output.dtype.itemsize == 1


def _prelu_stand_in(node: Node) -> Node:
    return _as_floats(node, mixes=("int8",) if node.output.dtype == np.int16 else ())


def _softmax_stand_in(node: Node) -> Node:
    return _as_floats(node, mixes=("int16",))


def _mul_stand_in(node: Node) -> Node:
    narrows = all(value.dtype == np.int16 for value in node.operands)
    return _as_floats(node, mixes=QUANTIZED_TYPES if narrows else ())


def _is_plain_concatenation(node: Node) -> bool:
    same = all(value.quantization == node.output.quantization for value in node.operands)
    return same and scales.activation_of(node) == "NONE"


_STORED = _Rule("stored integers", _as_stored)
_IN_FLOAT = _Rule("through float", _as_floats, conversion.through_float)
_COMPUTED_WEIGHTS = _Rule(
    "",
    lambda node: compact_weights.dequantize_weights_first(node)[-1],
    compact_weights.dequantize_weights_first,
)
_CARRIED_IN_FLOAT = _float_rule(
    lambda node: conversion.through_float(node, filter(carried_floats.is_carried, _tensors(node)))
)
_BLOCKS_IN_FLOAT = _float_rule(compact_weights.multiply_blocks_in_float)
_TABLE = _exact(tables.tabulate, treatment="table")

# LiteRT ignores these operators' scales, even where they differ between tensors.
_ON_STORED_INTEGERS = """
    ARG_MAX ARG_MIN BATCH_TO_SPACE_ND BITCAST BITWISE_XOR BROADCAST_TO CAST DENSIFY DEPTH_TO_SPACE
    DILATE DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP EXPAND_DIMS FILL FLOOR_DIV FLOOR_MOD GATHER
    GATHER_ND MATRIX_DIAG MATRIX_SET_DIAG MAXIMUM MINIMUM MIRROR_PAD NEG ONE_HOT PACK REDUCE_MAX
    REDUCE_MIN REDUCE_WINDOW RESHAPE RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 RIGHT_SHIFT
    SCATTER_ND SELECT SELECT_V2 SLICE SPACE_TO_DEPTH SPARSE_TO_DENSE SPLIT SPLIT_V SQUEEZE
    STRIDED_SLICE TILE TOPK_V2 TRANSPOSE UNIQUE UNPACK WHERE HASHTABLE_LOOKUP LSH_PROJECTION
"""
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")

_RULES = {
    **dict.fromkeys(_ON_STORED_INTEGERS.split(), _STORED),
    **dict.fromkeys(tables.FUNCTIONS, _TABLE),
    **dict.fromkeys(products.NAMES, _exact(products.lower, products.stand_in, without_scales=True)),
    **dict.fromkeys(("ADD", "SUB"), _exact(arithmetic.add_or_subtract)),
    **dict.fromkeys(scales.CLAMPS.keys() - {"NONE"}, _exact(arithmetic.clamp)),
    **dict.fromkeys(_COMPARISONS, _exact(arithmetic.compare)),
    **dict.fromkeys(("MEAN", "SUM"), _exact(reductions.mean_or_sum)),
    **dict.fromkeys(("PAD", "PADV2"), _exact(movement.pad, _as_stored)),
    **{
        name: _exact(lower, lambda node: _as_floats(node, need_scales=False), without_scales=True)
        for name, lower in (
            ("AVERAGE_POOL_2D", reductions.pool),
            ("MAX_POOL_2D", reductions.pool),
            ("RESIZE_BILINEAR", resizing.bilinear),
        )
    },
    "CONCATENATION": _exact(movement.concatenate),
    "DEQUANTIZE": _Rule("exact", lambda node: node, conversion.lower_dequantize),
    "LOG_SOFTMAX": _with_float_fallback(
        _exact(softmax.log_softmax, treatment="through float"), _has_8_bits
    ),
    "MUL": _exact(arithmetic.multiply, _mul_stand_in),
    "PRELU": _exact(arithmetic.prelu, _prelu_stand_in),
    "QUANTIZE": _Rule("exact", lambda node: node, conversion.lower_quantize),
    "REDUCE_PROD": _exact(reductions.product),
    "SOFTMAX": _with_float_fallback(
        _exact(softmax.softmax, _softmax_stand_in), softmax.has_fixed_point_form
    ),
    "SPACE_TO_BATCH_ND": _exact(movement.space_to_batch, _as_stored),
    "SQUARED_DIFFERENCE": _with_float_fallback(_exact(arithmetic.squared_difference), _has_8_bits),
    "ZEROS_LIKE": _exact(movement.zeros_like, _as_stored),
}


def treatment(operator: Operator) -> str:
    """Return how the operator treats quantized tensors, in docs/quantization.md's terms, or ""."""
    rule = _rule_of_operator(operator)
    return rule.treatment if rule else ""


def _needs_no_rule(operator: Operator) -> bool:
    """Return whether the operator is internal, is expanded early, or computes nothing."""
    computes = operator.expression or operator.variants or operator.decompose
    return bool(operator.internal or operator.expand or not operator.reads_data or not computes)


def _rule_of_operator(operator: Operator) -> _Rule | None:
    if operator.name in _RULES:
        return _RULES[operator.name]
    if _needs_no_rule(operator):
        return None
    if operator.name.startswith("STABLEHLO_"):
        return _STORED
    return _IN_FLOAT if "float32" in operator.types and not operator.custom else None


def _rule(node: Node) -> _Rule | None:
    """Return the node's rule, or None if quantization does not affect the node."""
    operator = REGISTRY[node.op]
    rule, tensors = _rule_of_operator(operator), _tensors(node)
    for value in tensors:
        if value.blocks is not None and operator.reads_data:
            is_expanded = node.op == "DEQUANTIZE" and value is node.input(0)
            refuse_if(not is_expanded, f"its tensor {value.name!r} has blockwise quantization")
            return rule
    if compact_weights.multiplies_blocks_in_other_type(node):
        return _BLOCKS_IN_FLOAT
    if carried_floats.needs_float32(node, tensors):
        return _CARRIED_IN_FLOAT
    if node.op == "QUANTIZE":
        return rule
    if not any(map(is_quantized, tensors)):
        is_narrow = any(value.dtype.name in QUANTIZED_TYPES for value in tensors)
        return rule if rule and rule.without_scales and is_narrow else None
    is_unable = rule is None and not _needs_no_rule(operator)
    refuse_if(is_unable, "it has no kernel for quantized tensors")
    if operator.weights_input == 1 and compact_weights.has_computed_weights(node):
        return _COMPUTED_WEIGHTS
    if node.op == "CONCATENATION" and _is_plain_concatenation(node):
        return _STORED
    return rule


def stand_in(node: Node) -> Node:
    """Check the node's quantization, and return the node on which the operator's own checks run."""
    rule = _rule(node)
    return node if rule is None else rule.stand_in(node)


def allows_evaluation(node: Node) -> bool:
    """Return whether the operator's `evaluate`, which ignores scales, is right for this node."""
    rule = _rule(node)
    return rule is None or rule.lower is None or rule is _RULES["DEQUANTIZE"]


def lower(node: Node) -> list[Node]:
    rule = _rule(node)
    if rule is None or rule.lower is None:
        return [node]
    if not any(value.size for value in node.outputs):
        return []
    return rule.lower(node)
