"""The operators, a file for each family, and the registry of them all."""

from cl_delegate.ops import (
    concatenation,
    constants,
    convolution,
    detection,
    elementwise,
    logic,
    matrix_product,
    pooling,
    quantized,
    rearrangement,
    reduction,
    reshaping,
    resizing,
    searching,
    slicing,
    stateful,
    transposed_convolution,
)
from cl_delegate.ops.definition import Operator

_FAMILIES = (
    concatenation,
    constants,
    convolution,
    detection,
    elementwise,
    logic,
    matrix_product,
    pooling,
    quantized,
    rearrangement,
    reduction,
    reshaping,
    resizing,
    searching,
    slicing,
    stateful,
    transposed_convolution,
)

REGISTRY: dict[str, Operator] = {
    operator.name: operator for family in _FAMILIES for operator in family.OPERATORS
}
