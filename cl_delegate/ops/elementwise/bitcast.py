"""BITCAST. When widths differ, the narrow elements form an extra last axis, low bits first."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.dtypes import CARRIED_TYPES
from cl_delegate.graph import Node, Shape
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.definition import Expression, Operator, refuse_if, require
from cl_delegate.ops.element_types import INTEGERS
from cl_delegate.ops.elementwise.expressions import narrowed

_TYPES = (*INTEGERS, "float32", "complex64")


def _infer(node: Node) -> list[Shape]:
    source = node.input(0)
    refuse_if(
        source.dtype.name not in (*_TYPES, *CARRIED_TYPES), f"it has no kernel for {source.dtype}"
    )
    old, new = source.dtype.itemsize, node.output.dtype.itemsize
    if old >= new:
        return [source.shape + (old // new,) * (old > new)]
    require(source.shape[-1:] == (new // old,), f"{source.shape} does not end in {new // old}")
    return [source.shape[:-1]]


def _by_shifts(node: Node) -> list[Node] | None:
    source, builder = node.input(0), Decomposition(node)
    old, new = source.dtype.itemsize, node.output.dtype.itemsize
    if old == new:
        return None
    wide = np.dtype(f"i{max(old, new, 4)}")
    shifts = np.arange(0, 8 * max(old, new), 8 * min(old, new), dtype=wide)
    bits = builder.cast(builder("BITCAST", source, dtype=f"u{old}"), wide)
    if old > new:
        bits = builder("RIGHT_SHIFT", builder.reshape(bits, *bits.shape, 1), shifts)
    else:
        bits = builder("SUM", builder("STABLEHLO_SHIFT_LEFT", bits, shifts), [-1])
    return builder.finish(
        [builder("BITCAST", builder.cast(bits, f"i{new}"), dtype=node.output.dtype)]
    )


def _evaluate(node: Node) -> NDArray[Any]:
    return node.constant(0).ravel().view(node.output.dtype).reshape(node.output.shape)


OPERATORS = (
    Operator(
        name="BITCAST",
        infer=_infer,
        types=_TYPES,
        converts=True,
        evaluate=_evaluate,
        decompose=_by_shifts,
        expression=lambda node: Expression(narrowed("as_{T}({0})", node.output.dtype)),
    ),
)
