"""The operators, a file for each family, and the registry of them all."""

from cl_delegate.ops import (
    concatenation,
    constants,
    convolution,
    elementwise,
    logic,
    matrix_product,
    pooling,
    rearrangement,
    reduction,
    reshaping,
    resizing,
    searching,
    slicing,
    transposed_convolution,
)
from cl_delegate.ops.definition import Operator

_FAMILIES = (
    concatenation,
    constants,
    convolution,
    elementwise,
    logic,
    matrix_product,
    pooling,
    rearrangement,
    reduction,
    reshaping,
    resizing,
    searching,
    slicing,
    transposed_convolution,
)

REGISTRY: dict[str, Operator] = {
    operator.name: operator for family in _FAMILIES for operator in family.OPERATORS
}
