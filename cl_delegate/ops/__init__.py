"""The operator registry. Each family of operators has its own module."""

from cl_delegate.ops import detection, quantized, stateful
from cl_delegate.ops.conv import conv3d, convolution, excitation, transposed
from cl_delegate.ops.definition import Operator
from cl_delegate.ops.elementwise import arithmetic, bitcast, expressions, logic
from cl_delegate.ops.image import landmarks, pooling, resizing
from cl_delegate.ops.indexing import gathering, hashing, scattering, updating
from cl_delegate.ops.language import cached_attention, dense, matrix_vector, sampling
from cl_delegate.ops.matmul import attention, batched
from cl_delegate.ops.movement import (
    concatenation,
    constants,
    generating,
    rearrangement,
    reshaping,
    slicing,
    tiling,
)
from cl_delegate.ops.quantized import numeric_verify
from cl_delegate.ops.reduce import (
    normalization,
    reduction,
    row_statistics,
    scanning,
    searching,
    sorting,
)
from cl_delegate.ops.signal import audio, fourier, hadamard, spectral
from cl_delegate.ops.stablehlo import indexing, windows

_FAMILIES = (
    arithmetic,
    attention,
    audio,
    bitcast,
    concatenation,
    constants,
    convolution,
    detection,
    expressions,
    excitation,
    fourier,
    gathering,
    generating,
    hadamard,
    hashing,
    landmarks,
    logic,
    batched,
    normalization,
    numeric_verify,
    pooling,
    quantized,
    rearrangement,
    reduction,
    reshaping,
    resizing,
    row_statistics,
    sampling,
    scanning,
    scattering,
    searching,
    slicing,
    sorting,
    spectral,
    tiling,
    indexing,
    windows,
    stateful,
    transposed,
    updating,
    conv3d,
    cached_attention,
    dense,
    matrix_vector,
)

REGISTRY: dict[str, Operator] = {
    operator.name: operator for family in _FAMILIES for operator in family.OPERATORS
}
