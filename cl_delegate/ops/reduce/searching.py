"""ARG_MAX, ARG_MIN and BUCKETIZE."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Shape
from cl_delegate.ops.decomposition import Decomposition, around, single_integer
from cl_delegate.ops.definition import (
    Candidate,
    KernelCall,
    Operator,
    Target,
    Variant,
    normalize_axis,
    only_variant,
    refuse_if,
    require,
)
from cl_delegate.ops.element_types import INDICES, REAL, SUMMABLE
from cl_delegate.ops.movement.remap import slice_call
from cl_delegate.ops.reduce.reduction import group_size_candidates

_LONG_AXIS = 32_768


@dataclasses.dataclass(frozen=True)
class ArgOptions:
    output_type: str = "INT32"  # Unused by kernels, which take the output tensor's type.


@dataclasses.dataclass(frozen=True)
class BucketizeOptions:
    boundaries: tuple[float, ...] = ()


def _axis(node: Node) -> int:
    return normalize_axis(single_integer(node, 1, "axis"), len(node.input(0).shape))


def _infer(node: Node) -> list[Shape]:
    shape, axis = node.input(0).shape, _axis(node)
    require(shape[axis], f"axis {axis} of {shape} is empty")
    refuse_if(node.input(0).dtype.kind == "c", "it compares complex numbers")
    return [shape[:axis] + shape[axis + 1 :]]


def _search(node: Node, target: Target) -> Iterator[Candidate]:
    source, result = node.input(0), node.output
    _, count, step = around(source.shape, _axis(node))

    def build(fields: dict[str, Any]) -> KernelCall:
        call = KernelCall(
            file="reduce/arg_extreme.cl",
            reads={"src": source},
            writes={"dst": result},
            ints={"count": count, "step": step},
            **fields,
        )
        kind = {"LARGEST": node.op == "ARG_MAX", "FLOATS": source.dtype.kind == "f"}
        call.defines = call.defines | kind
        return call

    lane_bytes = max(4, source.dtype.itemsize)
    return group_size_candidates(result.rows * result.slices, 2 * count, target, build, lane_bytes)


def _by_reductions(node: Node) -> list[Node] | None:
    """Decompose a search along a long axis into parallel reductions.

    The plain kernel would have one work group search a whole vocabulary.
    """
    source, axis, builder = node.input(0), _axis(node), Decomposition(node)
    count = source.shape[axis]
    if count < _LONG_AXIS or node.output.size >= count or source.dtype.name not in SUMMABLE:
        return None
    best = builder(node.op.replace("ARG", "REDUCE"), source, [axis], keep_dims=True)
    places = builder.count(count, len(source.shape) - axis - 1)
    first = builder(
        "REDUCE_MIN", builder("SELECT_V2", builder("EQUAL", source, best), places, count), [axis]
    )
    first = builder("FLOOR_MOD", first, count)  # If all are NaN, none equals the best: return 0.
    return builder.finish([builder.cast(first, node.output.dtype)])


def _searched_constant(node: Node) -> NDArray[Any]:
    data, largest = np.moveaxis(node.constant(0), _axis(node), 0), node.op == "ARG_MAX"
    best = (np.fmax if largest else np.fmin).reduce(data)
    return np.asarray((data == best).argmax(0))


def _infer_buckets(node: Node) -> list[Shape]:
    source, boundaries = node.input(0), node.options.boundaries
    refuse_if(source.dtype.name not in REAL, f"it has no kernel for {source.dtype}")
    require(all(a <= b for a, b in itertools.pairwise(boundaries)), "its boundaries are not sorted")
    return [source.shape]


def _bucketize(node: Node, target: Target) -> KernelCall:
    count = len(node.options.boundaries)
    packed = {"boundaries": np.pad(np.array(node.options.boundaries, "f4"), (0, 4 - count % 4))}
    return slice_call(
        "reduce/bucketize.cl", node, target, ["src"], packed=packed, ints={"count": count}
    )


OPERATORS = (
    *(
        Operator(
            name=name,
            infer=_infer,
            inputs=2,
            options=ArgOptions,
            types=INDICES,
            converts=True,
            static_inputs=[1],
            evaluate=_searched_constant,
            decompose=_by_reductions,
            variants=[Variant("arg_extreme", _search)],
            limits="of any real type; the first among equals, and any number before a NaN",
        )
        for name in ("ARG_MAX", "ARG_MIN")
    ),
    Operator(
        name="BUCKETIZE",
        infer=_infer_buckets,
        options=BucketizeOptions,
        types=["int32"],
        converts=True,
        variants=only_variant("bucketize", _bucketize),
        limits="of any real type, which is compared as a float, as in LiteRT",
    ),
)
