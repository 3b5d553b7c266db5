"""ARG_MAX and ARG_MIN."""

import dataclasses
import math

from cl_delegate.graph import Node, Shape
from cl_delegate.ops.definition import (
    KernelCall,
    Operator,
    Target,
    normalize_axis,
    only_variant,
    require,
    tiles_of_slices,
)


@dataclasses.dataclass(frozen=True)
class ArgOptions:
    output_type: str = "INT32"  # The output tensor's type says the same.


def _axis(node: Node) -> int:
    require(node.input(1).size == 1, "it needs exactly one axis")
    return normalize_axis(node.integers(1)[0], len(node.input(0).shape))


def _infer(node: Node) -> list[Shape]:
    shape, axis = node.input(0).shape, _axis(node)
    require(shape[axis], f"axis {axis} of {shape} is empty")
    return [shape[:axis] + shape[axis + 1 :]]


def _search(node: Node, target: Target) -> KernelCall:
    shape, axis = node.input(0).shape, _axis(node)
    return KernelCall(
        file="arg_extreme.cl",
        tiles=tiles_of_slices(node.output, target),
        reads={"src": node.input(0)},
        writes={"dst": node.output},
        ints={"count": shape[axis], "step": math.prod(shape[axis + 1 :])},
        defines={"LARGEST": node.op == "ARG_MAX"},
    )


OPERATORS = tuple(
    Operator(
        name=name,
        infer=_infer,
        inputs=2,
        options=ArgOptions,
        types=("int32", "int64"),
        converts=True,
        static_inputs=[1],
        variants=only_variant("arg_extreme", _search),
        limits="of any type; the first among equals",
    )
    for name in ("ARG_MAX", "ARG_MIN")
)
