"""Operators that generate tensors, such as ranges, fills, one-hot vectors and diagonals."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import (
    Decomposition,
    decomposed_operator,
    require_alike,
    require_indices,
    single_integer,
    sizes_in,
    typed_like,
)
from cl_delegate.ops.definition import Operator, normalize_axis, require
from cl_delegate.ops.element_types import EVERY_TYPE, INDICES
from cl_delegate.ops.elementwise.expressions import broadcast


@dataclasses.dataclass(frozen=True)
class OneHotOptions:
    axis: int = 0


def _infer_range(node: Node) -> list[Shape]:
    require_alike(node.output, *node.operands)
    require(all(value.size == 1 for value in node.operands), "its bounds are not scalars")
    start, limit, delta = (node.constant(position).reshape(())[()] for position in range(3))
    fault = f"steps of {delta} do not lead from {start} to {limit}"
    require((delta > 0 and start <= limit) or (delta < 0 and start >= limit), fault)
    if node.output.dtype.kind != "f":
        return [(-((int(start) - int(limit)) // int(delta)),)]
    with np.errstate(all="ignore"):
        steps = (limit - start) / delta
    require(np.isfinite(steps), fault)
    return [(math.ceil(steps),)]


def _range_constant(node: Node) -> NDArray[Any]:
    """Evaluate RANGE by repeated addition, so that it rounds as LiteRT does."""
    terms = np.full(node.output.shape, node.constant(2).reshape(()))
    terms[:1] = node.constant(0).reshape(())
    return np.cumsum(terms, dtype=terms.dtype)


def _long_range(node: Node) -> list[Node]:
    builder = Decomposition(node)
    start, _, delta = (builder.reshape(value) for value in node.operands)
    ones = builder("BROADCAST_TO", 1, node.output.shape, dtype=np.int32)
    counts = builder.cast(builder("CUMSUM", ones, 0, exclusive=True), node.output.dtype)
    return builder.finish([builder("ADD", builder("MUL", counts, delta), start)])


def _fill(node: Node, builder: Decomposition) -> Value:
    require(node.input(1).size == 1, "its value is not a scalar")
    return builder("BROADCAST_TO", builder.reshape(node.input(1)), sizes_in(node, 0))


def _zeros_like(node: Node, builder: Decomposition) -> Value:
    return builder("BROADCAST_TO", 0, node.input(0).shape, dtype=node.input(0).dtype)


def _one_hot(node: Node, builder: Decomposition) -> Value:
    (indices, _, on, off), depth = node.operands, single_integer(node, 1, "depth")
    require_alike(on, off)
    require(depth >= 0, f"its depth is {depth}")
    require(on.size == off.size == 1, "its values are not scalars")
    shape = require_indices(indices).shape
    axis = normalize_axis(node.options.axis, len(shape) + 1)
    wide = np.promote_types(indices.dtype, np.int32)
    chosen = builder.cast(builder.reshape(indices, *shape[:axis], 1, *shape[axis:]), wide)
    is_hot = builder("EQUAL", chosen, builder.cast(builder.count(depth, len(shape) - axis), wide))
    return builder("SELECT_V2", is_hot, builder.reshape(on), builder.reshape(off))


def _with_diagonal(
    builder: Decomposition, rest: Any, diagonal: Value, rows: int, columns: int
) -> Value:
    column = builder.reshape(diagonal, *diagonal.shape, 1)
    amounts = [[0, 0]] * (len(diagonal.shape) - 1) + [[0, rows - diagonal.channels], [0, 0]]
    on_diagonal = builder("EQUAL", builder.count(rows, 1), builder.count(columns))
    return builder("SELECT_V2", on_diagonal, builder("PAD", column, amounts), rest)


def _matrix_diag(node: Node, builder: Decomposition) -> Value:
    diagonal = node.input(0)
    require(diagonal.shape, "its input is a scalar")
    return _with_diagonal(builder, 0, diagonal, diagonal.channels, diagonal.channels)


def _matrix_set_diag(node: Node, builder: Decomposition) -> Value:
    matrices, diagonal = node.operands
    shape = matrices.shape
    fits = len(shape) >= 2 and diagonal.shape == (*shape[:-2], min(shape[-2:]))
    require(fits, f"{diagonal.shape} is not the diagonal of {shape}")
    return _with_diagonal(builder, matrices, diagonal, *shape[-2:])


def _broadcast_args(node: Node) -> NDArray[Any]:
    return np.array(broadcast(*(tuple(sizes_in(node, i)) for i in (0, 1))), node.output.dtype)


OPERATORS = (
    Operator(
        name="RANGE",
        infer=_infer_range,
        inputs=3,
        types=(*INDICES, "float32"),
        static_inputs=range(3),
        static_floats=True,
        evaluate=_range_constant,
        decompose=_long_range,
        **typed_like(0),
    ),
    decomposed_operator("FILL", _fill, inputs=2, types=EVERY_TYPE, static_inputs=[0]),
    decomposed_operator("ZEROS_LIKE", _zeros_like, types=EVERY_TYPE, reads_data=False),
    decomposed_operator(
        "ONE_HOT",
        _one_hot,
        inputs=4,
        options=OneHotOptions,
        types=EVERY_TYPE,
        static_inputs=[1],
        limits="an index out of range, or negative, gives only the off value",
        **typed_like(2),
    ),
    decomposed_operator("MATRIX_DIAG", _matrix_diag, types=EVERY_TYPE),
    decomposed_operator("MATRIX_SET_DIAG", _matrix_set_diag, inputs=2, types=EVERY_TYPE),
    Operator(
        name="RANK",
        infer=lambda node: [()],
        types=["int32"],
        converts=True,
        evaluate=lambda node: np.array(len(node.input(0).shape)),
        reads_data=False,
    ),
    Operator(
        name="BROADCAST_ARGS",
        infer=lambda node: [_broadcast_args(node).shape],
        inputs=2,
        types=INDICES,
        static_inputs=[0, 1],
        evaluate=_broadcast_args,
        **typed_like(0),
    ),
)
