"""Operators that give the place of a value: among its neighbours, or among boundaries."""

import dataclasses
import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Shape
from cl_delegate.ops.definition import (
    KernelCall,
    Operator,
    Target,
    normalize_axis,
    only_variant,
    refuse_if,
    require,
)
from cl_delegate.ops.element_types import INDICES, REAL
from cl_delegate.ops.parts import around, single_integer
from cl_delegate.ops.remap import slice_call


@dataclasses.dataclass(frozen=True)
class ArgOptions:
    output_type: str = "INT32"  # The output tensor's type says the same.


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


def _search(node: Node, target: Target) -> KernelCall:
    _, count, step = around(node.input(0).shape, _axis(node))
    ints, defines = {"count": count, "step": step}, {"LARGEST": node.op == "ARG_MAX"}
    return slice_call("arg_extreme.cl", node, target, ["src"], ints=ints, defines=defines)


def _searched_constant(node: Node) -> NDArray[Any]:
    """As in LiteRT and the kernel, a NaN wins only if it is first."""
    data, largest = np.moveaxis(node.constant(0), _axis(node), 0), node.op == "ARG_MAX"
    best = (np.fmax if largest else np.fmin).reduce(data)
    return np.where(data[0] == data[0], (data == best).argmax(0), 0)


def _infer_buckets(node: Node) -> list[Shape]:
    source, boundaries = node.input(0), node.options.boundaries
    refuse_if(source.dtype.name not in REAL, f"it has no kernel for {source.dtype}")
    require(all(a <= b for a, b in itertools.pairwise(boundaries)), "its boundaries are not sorted")
    return [source.shape]


def _bucketize(node: Node, target: Target) -> KernelCall:
    count = len(node.options.boundaries)
    packed = {"boundaries": np.pad(np.array(node.options.boundaries, "f4"), (0, 4 - count % 4))}
    return slice_call("bucketize.cl", node, target, ["src"], packed=packed, ints={"count": count})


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
            variants=only_variant("arg_extreme", _search),
            limits="of any real type; the first among equals",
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
