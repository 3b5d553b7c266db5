"""DENSIFY and SHAPE, which are always constant-folded."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Shape
from cl_delegate.ops.definition import (
    ANY_TYPE,
    Operator,
    require,
    same_shape,
)


@dataclasses.dataclass(frozen=True)
class ShapeOptions:
    out_type: str = "INT32"  # Unused by kernels, which take the output tensor's type.


def _infer_densify(node: Node) -> list[Shape]:
    require(node.input(0).data is not None, "its input is not a constant")
    return same_shape(node)


def _shape_of(node: Node) -> NDArray[Any]:
    return np.array(node.input(0).shape, node.output.dtype)


OPERATORS = (
    Operator(
        name="DENSIFY",
        infer=_infer_densify,
        types=(*ANY_TYPE, "float16"),
        evaluate=lambda node: node.constant(0),  # The reader has already densified it.
    ),
    Operator(
        name="SHAPE",
        infer=lambda node: [(len(node.input(0).shape),)],
        options=ShapeOptions,
        types=("int32", "int64"),
        converts=True,
        evaluate=_shape_of,
        reads_data=False,
    ),
)
