"""Operators that scatter elements by index. They use no atomics, so they are deterministic."""

import dataclasses
import functools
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
from cl_delegate.ops.definition import (
    KernelCall,
    Operator,
    Target,
    only_variant,
    require,
    require_rank,
)
from cl_delegate.ops.element_types import SUMMABLE
from cl_delegate.ops.indexing.gathering import flat_indices, indexed_axes
from cl_delegate.ops.movement.remap import slice_call
from cl_delegate.ops.reduce.combining import Combination
from cl_delegate.ops.reduce.reduction import reduction_node

_DROPPED = "an index out of range, or negative, is skipped"
_SEGMENT_OPERATORS = {
    "UNSORTED_SEGMENT_SUM": Combination.SUM,
    "UNSORTED_SEGMENT_PROD": Combination.PRODUCT,
    "UNSORTED_SEGMENT_MAX": Combination.MAXIMUM,
    "UNSORTED_SEGMENT_MIN": Combination.MINIMUM,
}


@dataclasses.dataclass(frozen=True)
class ScatterOptions:
    rows: int = 0
    combination: Combination = Combination.SUM


@dataclasses.dataclass(frozen=True)
class SparseToDenseOptions:
    validate_indices: bool = False  # Ignored, as in LiteRT.


@dataclasses.dataclass(frozen=True)
class SparseLookupOptions:
    combiner: str = "SUM"


def scatter(
    builder: Decomposition,
    base: Any,
    ids: Value,
    updates: Value,
    rows: int,
    combination: Combination,
) -> Value:
    """Scatter `updates` into the rows that `ids` name, and return the matrix of `rows` rows.

    The matrix starts as `base`, which is a scalar or a matrix.
    """
    columns = math.prod(updates.shape[len(ids.shape) :])
    ids, updates = builder.reshape(ids, ids.size), builder.reshape(updates, ids.size, columns)
    order = builder("ARG_SORT", ids, kept=ids.size)
    return builder("SCATTER_ROWS", updates, ids, order, base, rows=rows, combination=combination)


def _scatter_rows(node: Node, target: Target) -> KernelCall:
    defines = node.options.combination.defines(node.output.dtype)
    defines["SCALAR_BASE"] = node.input(3).size == 1
    names, ints = ("updates", "ids", "order", "base"), {"count": node.input(1).size}
    return slice_call("indexing/scatter.cl", node, target, names, ints=ints, defines=defines)


def _scattered_constant(node: Node) -> NDArray[Any]:
    updates, ids, _, base = map(node.constant, range(4))
    result = np.array(np.broadcast_to(base, node.output.shape))
    inside = (ids >= 0) & (ids < len(result))
    if node.options.combination is Combination.LATEST:
        result[ids[inside]] = updates[inside]
    else:
        with np.errstate(all="ignore"):
            node.options.combination.on_host.at(result, ids[inside], updates[inside])
    return result


def _scatter_nd(node: Node, builder: Decomposition) -> Value:
    indices, updates, shape = node.input(0), node.input(1), tuple(sizes_in(node, 2))
    count = indexed_axes(indices, shape)
    fits = updates.shape == indices.shape[:-1] + shape[count:]
    require(fits, f"updates of {updates.shape} do not fit indices of {indices.shape} in {shape}")
    ids = flat_indices(builder, indices, shape[:count])
    sums = scatter(builder, 0, ids, updates, math.prod(shape[:count]), Combination.SUM)
    return builder.reshape(sums, *shape)


def _sparse_to_dense(node: Node, builder: Decomposition) -> Value:
    (indices, _, values, default), shape = node.operands, sizes_in(node, 1)
    require_alike(values, default)
    if len(require_indices(indices).shape) < 2:
        indices = builder.reshape(indices, indices.size, 1)
    fits = indices.shape[1:] == (len(shape),) and values.shape in ((), indices.shape[:1])
    require(fits, f"values of {values.shape} do not fit indices of {indices.shape} in {shape}")
    require(default.size == 1, "its default value is not a scalar")
    ids, updates = (
        flat_indices(builder, indices, shape),
        builder("BROADCAST_TO", values, [indices.rows]),
    )
    dense = scatter(
        builder, builder.reshape(default), ids, updates, math.prod(shape), Combination.LATEST
    )
    return builder.reshape(dense, *shape)


def _segment_shape(node: Node) -> Shape:
    data, ids = node.input(0).shape, require_indices(node.input(1)).shape
    require(data[: len(ids)] == ids, f"segment ids of {ids} do not fit data of {data}")
    return data[len(ids) :]


def _segments(combination: Combination, node: Node, builder: Decomposition) -> Value:
    data, count = node.input(0), single_integer(node, 2, "number of segments")
    require(count >= 0, f"it has {count} segments")
    require_alike(node.output, data)
    shape, start = _segment_shape(node), combination.neutral(data.dtype)
    rows = scatter(builder, np.nan_to_num(start), node.input(1), data, count, combination)
    return builder.reshape(rows, count, *shape)


def _infer_segment_sum(node: Node) -> list[Shape]:
    require_rank(node.input(1), 1, "segment ids")
    require_alike(node.output, node.input(0))
    ids = node.input(1).data
    return [(1 if ids is None else int(ids.max(initial=-1)) + 1, *_segment_shape(node))]


def _count_segments_first(node: Node) -> list[Node]:
    ids = require_indices(node.input(1))
    largest, last, count = (ids.intermediate(name, ()) for name in ("largest", "last", "count"))
    return [
        reduction_node(node, "REDUCE_MAX", ids, [0], largest),
        node.derive("MAXIMUM", [largest, Value.constant(np.array(-1, ids.dtype))], last),
        node.derive("STABLEHLO_ADD", [last, Value.constant(np.array(1, ids.dtype))], count),
        node.derive("UNSORTED_SEGMENT_SUM", [node.input(0), ids, count], node.output),
    ]


def _sparse_lookup(node: Node, builder: Decomposition) -> Value:
    (ids, indices, _, weights, table), dense = node.operands, sizes_in(node, 2)
    require_alike(weights, table)
    require_rank(require_indices(ids), 1, "ids")
    fits = dense and indices.shape == (ids.size, len(dense)) and weights.shape == ids.shape
    require(fits and table.shape, "its ids, indices, shape and weights do not fit each other")
    places = builder.cut(require_indices(indices), 1, 0, len(dense) - 1)
    buckets, weights = (
        flat_indices(builder, places, dense[:-1]),
        builder.reshape(weights, ids.size, 1),
    )

    def sums(terms: Value) -> Value:
        return scatter(builder, 0, buckets, terms, math.prod(dense[:-1]), Combination.SUM)

    rows = builder.reshape(table, table.shape[0], math.prod(table.shape[1:]))
    result = sums(builder("MUL", builder("GATHER", rows, ids), weights))
    if node.options.combiner != "SUM":
        is_mean = node.options.combiner == "MEAN"
        divisor = sums(weights) if is_mean else builder("SQRT", sums(builder("SQUARE", weights)))
        is_used = builder("GREATER", sums(builder("BROADCAST_TO", 1, weights.shape, dtype="f4")), 0)
        result = builder("SELECT_V2", is_used, builder("DIV", result, divisor), 0)
    return builder.reshape(result, *dense[:-1], *table.shape[1:])


OPERATORS = (
    Operator(
        name="SCATTER_ROWS",
        infer=lambda node: [(node.options.rows, node.input(0).channels)],
        inputs=4,
        options=ScatterOptions,
        types=(*SUMMABLE, "bool"),
        converts=True,
        evaluate=_scattered_constant,
        variants=only_variant("scatter", _scatter_rows),
        internal=True,
    ),
    decomposed_operator(
        "SCATTER_ND",
        _scatter_nd,
        inputs=3,
        types=(*SUMMABLE, "bool"),
        static_inputs=[2],
        limits=_DROPPED,
        **typed_like(1),
    ),
    decomposed_operator(
        "SPARSE_TO_DENSE",
        _sparse_to_dense,
        inputs=4,
        options=SparseToDenseOptions,
        types=(*SUMMABLE, "bool"),
        static_inputs=[1],
        limits=f"{_DROPPED}; of equal indices the last counts",
        **typed_like(2),
    ),
    *(
        decomposed_operator(
            name,
            functools.partial(_segments, combination),
            inputs=3,
            types=SUMMABLE,
            static_inputs=[2],
            limits=_DROPPED,
            **typed_like(0),
        )
        for name, combination in _SEGMENT_OPERATORS.items()
    ),
    Operator(
        name="SEGMENT_SUM",
        infer=_infer_segment_sum,
        inputs=2,
        types=SUMMABLE,
        expand=_count_segments_first,
        limits="a run waits for ids that it computes; they need not be sorted, and a negative "
        "one is skipped",
        **typed_like(0),
    ),
    decomposed_operator(
        "EMBEDDING_LOOKUP_SPARSE",
        _sparse_lookup,
        inputs=5,
        options=SparseLookupOptions,
        static_inputs=[2],
        limits=f"an id out of range gives zeros; {_DROPPED}",
        **typed_like(4),
    ),
)
