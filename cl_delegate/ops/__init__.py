"""The operators, a file for each family, and the registry of them all."""

from cl_delegate.ops import (
    arithmetic,
    concatenation,
    constants,
    convolution,
    detection,
    elementwise,
    gathering,
    generating,
    logic,
    matrix_product,
    normalization,
    pooling,
    quantized,
    rearrangement,
    reduction,
    reshaping,
    resizing,
    scanning,
    scattering,
    searching,
    slicing,
    sorting,
    spreading,
    stateful,
    transposed_convolution,
    updating,
)
from cl_delegate.ops.definition import Operator

_FAMILIES = (
    arithmetic,
    concatenation,
    constants,
    convolution,
    detection,
    elementwise,
    gathering,
    generating,
    logic,
    matrix_product,
    normalization,
    pooling,
    quantized,
    rearrangement,
    reduction,
    reshaping,
    resizing,
    scanning,
    scattering,
    searching,
    slicing,
    sorting,
    spreading,
    stateful,
    transposed_convolution,
    updating,
)

REGISTRY: dict[str, Operator] = {
    operator.name: operator for family in _FAMILIES for operator in family.OPERATORS
}
