"""Static estimation of each tensor's largest magnitude.

Inputs, and the outputs of layers with trained weights, are assumed to be ORDINARY, because a strict
bound would exceed half's range after a few layers of any network. The estimate tracks how the other
operators and the constants scale those.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.dtypes import is_float
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops import REGISTRY

HALF_MAX = 65504.0
ORDINARY = 256.0
# A factor up to this size is treated like a trained weight, such as a batch norm's scale or a gate.
_MODEST_FACTOR = 32.0
# Trained layers bring a large input, such as pixels times 255, back to an ordinary scale.
_DECAY_PER_LAYER = 4.0
# If a tensor's max-abs is below these, most of its elements would be subnormal in half.
_TINY, TINY_WEIGHTS = ORDINARY / 2**13, 2.0**-12

_BOUNDS = {
    **dict.fromkeys(("LOGISTIC", "TANH", "SOFTMAX", "L2_NORMALIZATION", "SIN", "COS"), 1.0),
    **dict.fromkeys(("SIGN", "RELU_0_TO_1", "RELU_N1_TO_1"), 1.0),
    "ATAN2": math.pi,
    "RELU6": 6.0,
    "LOG": ORDINARY,
}
_UNBOUNDED = {"EXP", "POW", "RSQRT", "REDUCE_PROD", "UNSORTED_SEGMENT_PROD", "RANGE", "BITCAST"}
_UNBOUNDED |= {"AudioSpectrogram"}
_SUMS = {"SUM", "CUMSUM", "SEGMENT_SUM", "UNSORTED_SEGMENT_SUM", "SCATTER_ND", "RFFT2D", "ADD_N"}
_SUMS |= {"EMBEDDING_LOOKUP_SPARSE", "REDUCE_WINDOW", "REDUCE", "SCATTER"}
_STATISTICS = {"SUM", "MEAN", "REDUCE_MAX"}
_SQUARES = {"SQUARE", "SQUARED_DIFFERENCE"}
_LAYER_WORDS = ("CONV", "FULLY_CONNECTED", "MATMUL", "DOT_GENERAL", "LSTM", "RNN", "SVDF")
_SYNONYMS = {"MULTIPLY": "MUL", "DIVIDE": "DIV", "EXPONENTIAL": "EXP", "POWER": "POW"}
_SYNONYMS |= {"CONVERT": "CAST", "REMAINDER": "FLOOR_MOD"}


@dataclasses.dataclass(frozen=True)
class Range:
    """A tensor's estimated largest magnitude, and flags that track the steps of a normalization."""

    max_abs: float = ORDINARY
    statistic: bool = False  # The tensor comes from a reduction, as a variance does.
    reciprocal: bool = False  # The tensor is the reciprocal of a statistic.
    # The tensor was divided by a statistic. What reaches the next layer is moderate, but terms on
    # the way there, such as x / deviation and mean / deviation, may not be.
    normalized: bool = False

    @property
    def fits_half(self) -> bool:
        return self.max_abs == 0 or _TINY <= self.max_abs <= ORDINARY


def estimate_ranges(graph: Graph, known: dict[Value, Range]) -> dict[Value, Range]:
    """Estimate the range of every tensor that a node reads or writes, except the `known` ones."""
    ranges = dict(known)
    for node in graph.nodes:
        ranges |= {value: _given(value) for value in node.operands if value not in ranges}
        result = _of_result(node, ranges)
        ranges |= {value: result for value in node.outputs if value not in known}
    return ranges


def plain_name(node: Node) -> str:
    """Return the node's operator, with a StableHLO name mapped to the equivalent builtin."""
    name = node.op.removeprefix("STABLEHLO_")
    return _SYNONYMS.get(name, name)


def is_layer(node: Node) -> bool:
    """Return whether the node is a convolution, a matrix product or a recurrent layer."""
    return any(word in node.op.upper() for word in _LAYER_WORDS) and "CONVERT" not in node.op


def is_bounded(node: Node) -> bool:
    return plain_name(node) in _BOUNDS


def weights_fit_half(node: Node, ranges: dict[Value, Range]) -> bool:
    magnitudes = [ranges[value].max_abs for value in _numbers(node) if value.data is not None]
    return not magnitudes or (max(magnitudes) <= HALF_MAX and not 0 < magnitudes[0] < TINY_WEIGHTS)


def _given(value: Value) -> Range:
    if not is_float(value.dtype):
        return Range(_max_abs_of_type(value))
    if value.data is None:
        return Range()
    return Range(max_abs_of(value.data))


def max_abs_of(array: NDArray[Any]) -> float:
    """Return the largest magnitude that is not NaN, without making a copy of the array."""
    extremes = (pick.reduce(array, axis=None, initial=0) for pick in (np.fmax, np.fmin))
    return max(abs(float(extreme)) for extreme in extremes)


def _max_abs_of_type(value: Value) -> float:
    if value.dtype.kind not in "iu":
        return 1.0 if value.dtype.kind == "b" else ORDINARY
    steps = 2.0 ** (8 * value.dtype.itemsize)
    return steps * max(map(abs, value.quantization.scales)) if value.quantization else steps


def _numbers(node: Node) -> list[Value]:
    """Return the numeric operands, excluding indices, sizes and conditions."""
    return [value for value in node.operands if _is_inexact(value) or value.quantization]


def _is_inexact(value: Value) -> bool:
    return is_float(value.dtype) or value.dtype.kind == "c"


def _of_result(node: Node, ranges: dict[Value, Range]) -> Range:
    if not _is_inexact(node.output):
        return Range(_max_abs_of_type(node.output))
    op = plain_name(node)
    if bound := _BOUNDS.get(
        getattr(node.options, "fused_activation_function", ""), _BOUNDS.get(op)
    ):
        return Range(bound)
    if is_layer(node):
        return Range(_max_abs_of_layer(node, ranges))
    if op == "CAST":
        return ranges[node.input(0)]
    computed = [ranges[value] for value in _numbers(node) if value.data is None]
    if op == "DIV" and ranges[node.input(1)].statistic:
        if len(computed) == 1:
            return Range(math.inf, reciprocal=True)
        return Range(normalized=True)
    if op == "MUL" and sorted(operand.reciprocal for operand in computed) == [False, True]:
        return Range(normalized=True)
    statistic = bool(computed) and all(operand.statistic for operand in computed)
    if op == "RSQRT":
        return Range(math.inf, reciprocal=statistic)
    return Range(
        _max_abs_of_result(node, [ranges[value].max_abs for value in _numbers(node)] or [ORDINARY]),
        statistic=statistic or op in _STATISTICS,
        reciprocal=len(computed) == 1 and computed[0].reciprocal and op not in _UNBOUNDED,
        normalized=any(operand.normalized for operand in computed),
    )


def _max_abs_of_result(node: Node, magnitudes: list[float]) -> float:
    op, largest = plain_name(node), max(magnitudes)
    if op in _UNBOUNDED:
        return math.inf
    if op in _SUMS:
        return largest * _terms(node)
    if op in _SQUARES:
        return largest * largest
    if op == "SQRT":
        return math.sqrt(largest)
    if op == "MUL":
        return _product(magnitudes[0], magnitudes[-1])
    if op in ("DIV", "FLOOR_DIV"):
        divisor = node.input(1).data
        least = 0.0 if divisor is None else float(np.abs(divisor).min(initial=math.inf))
        return _product(magnitudes[0], 1 / least) if least > 0 else math.inf
    if op == "LOG_SOFTMAX" or REGISTRY[node.op].custom:
        return max(largest, ORDINARY)
    return largest  # The node moves, selects or averages values, or is a residual addition.


def _terms(node: Node) -> int:
    """Return an upper bound on the number of terms that are summed for one output element."""
    if node.op == "ADD_N":
        return len(node.inputs)
    elements = max(value.size for value in node.operands)
    return max(1, elements // max(1, node.output.size) if node.op == "SUM" else elements)


def _product(first: float, second: float) -> float:
    smaller, larger = sorted((first, second))
    product = smaller and smaller * larger
    return product if smaller > _MODEST_FACTOR else min(product, max(larger, ORDINARY))


def _max_abs_of_layer(node: Node, ranges: dict[Value, Range]) -> float:
    computed = sorted(ranges[value].max_abs for value in _numbers(node) if value.data is None)
    if (
        not weights_fit_half(node, ranges)
        or sum(max_abs > _MODEST_FACTOR for max_abs in computed) > 1
    ):
        return math.inf
    return max([ORDINARY, *(max_abs / _DECAY_PER_LAYER for max_abs in computed)])
