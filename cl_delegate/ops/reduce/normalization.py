"""L2 normalization and local response normalization."""

import dataclasses

import numpy as np

from cl_delegate.graph import Node, Value
from cl_delegate.ops.decomposition import Decomposition, decomposed_operator
from cl_delegate.ops.definition import require, require_rank

_LEAST_NORM = 1e-6


@dataclasses.dataclass(frozen=True)
class L2NormOptions:
    fused_activation_function: str = "NONE"


@dataclasses.dataclass(frozen=True)
class LocalResponseOptions:
    radius: int = 0
    bias: float = 0.0
    alpha: float = 0.0
    beta: float = 0.0


def _l2_normalization(node: Node, builder: Decomposition) -> Value:
    source = node.input(0)
    require(source.shape, "its input is a scalar")
    norm = builder("SQRT", builder("SUM", builder("SQUARE", source), [-1], keep_dims=True))
    return builder("DIV", source, builder("MAXIMUM", norm, _LEAST_NORM))


def _local_response(node: Node, builder: Decomposition) -> Value:
    source, options = node.input(0), node.options
    require_rank(source, 4, "input")
    require(options.radius >= 0, f"its radius is {options.radius}")
    radius = min(options.radius, source.channels)
    squares = builder("SQUARE", source)
    sums = builder(
        "SLIDE", squares, axis=3, steps=source.channels, window=2 * radius + 1, pad=radius
    )
    base = builder("ADD", builder("MUL", sums, options.alpha), options.bias)
    return builder("MUL", source, builder("POW", base, np.float32(-options.beta)))


OPERATORS = (
    decomposed_operator("L2_NORMALIZATION", _l2_normalization, folds=False, options=L2NormOptions),
    decomposed_operator(
        "LOCAL_RESPONSE_NORMALIZATION",
        _local_response,
        folds=False,
        options=LocalResponseOptions,
        limits="the window reaches `radius` both ways, as in LiteRT's default kernel; "
        "its reference kernel stops one short",
    ),
)
