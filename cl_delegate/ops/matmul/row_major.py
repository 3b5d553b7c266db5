"""Weights that stay as the file stores them: a row for each output channel, with its scales.

No schedule repacks them, so every plan of a model shares one copy, whatever its tiling.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.ops.definition import KernelCall, Target
from cl_delegate.ops.matmul.product import Arrangement, Padding, Product
from cl_delegate.ops.matmul.weight_formats import FLOAT16, FLOAT32, WeightFormat

# Kernels read integers at least sixteen at a time, and those share a scale.
INTEGERS_PER_UNIT = 16
# Shorter rows of int4 are better shared among more work items, with a narrower read each.
_LONG_ROW = 1024
# A chain prefetches the argument "weights" of a later stage, which must fit into the cache.
_MAX_PREFETCHED_BYTES = 20 << 20


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class RowMajorWeights:
    """A matrix of floats, or of integers whose real values are scale * (stored - zero point)."""

    rows: NDArray[Any]  # Integers are packed into uint8, with the first in the lowest bits.
    bits: int
    is_signed: bool = True
    scales: NDArray[Any] | None = None  # [row][block], in float16 or float32.
    zero_points: NDArray[np.float32] | None = None
    fits_half: bool = True  # The real values may be rounded to half.

    @property
    def channels(self) -> int:
        return len(self.rows)

    @property
    def depth(self) -> int:
        return int(8 * self.rows[0].nbytes // self.bits)

    @property
    def unit(self) -> int:
        """The number of weights in one read of the matrix-vector kernel."""
        block = self.depth // (1 if self.scales is None else self.scales.shape[1])
        if self.bits == 4 and self.depth >= _LONG_ROW and block % 32 == 0:
            return 32
        return min(INTEGERS_PER_UNIT, 128 // self.bits)

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for x in (self.rows, self.scales, self.zero_points) if x is not None)

    @property
    def has_one_scale_per_row(self) -> bool:
        return self.scales is not None and self.scales.shape[1] == 1 and self.zero_points is None

    @property
    def format(self) -> dict[str, int]:
        """The switches of kernels/matmul/decode_rows.cl. One kernel's matrices share them."""
        scales = self.scales
        return {
            "BITS": self.bits,
            "DEPTH": self.depth,
            "UNIT_SLICES": self.unit // 4,
            "FLOAT_ROWS": self.bits == 32,
            "HALF_ROWS": self.bits == 16,
            "SIGNED": self.is_signed,
            "SCALED": scales is not None,
            "HALF_SCALES": scales is not None and scales.dtype == np.float16,
            "ROW_BLOCK_COUNT": 1 if scales is None else scales.shape[1],
            "ZERO_POINTS": self.zero_points is not None,
        }

    def unscaled(self) -> RowMajorWeights:
        return dataclasses.replace(self, scales=None, fits_half=True)

    def product_format(self, target: Target) -> WeightFormat:
        """Return the type to which a schedule's decoder widens the weights."""
        is_exact = self.bits <= 16 and self.scales is None
        return FLOAT16 if is_exact or (target.half and self.fits_half) else FLOAT32

    def attach(
        self, call: KernelCall, product: Product, padding: Padding, arrange: Arrangement
    ) -> None:
        attach_matrices(call, [self])
        call.parts.append("matmul/weights_row_major.cl")


def attach_matrices(
    call: KernelCall,
    matrices: Sequence[RowMajorWeights],
    most_prefetched: int = _MAX_PREFETCHED_BYTES,
) -> None:
    """Add the decoder, and matrices of one format, which the kernel tells apart by number."""
    call.parts.append("matmul/decode_rows.cl")
    call.defines |= matrices[0].format
    for field in ("rows", "scales", "zero_points"):
        pointers = []
        for number, matrix in enumerate(matrices):
            if (array := getattr(matrix, field)) is not None:
                is_first = (field, number) == ("rows", 0) and array.nbytes <= most_prefetched
                call.packed[name := "weights" if is_first else f"{field}{number}"] = array
                pointers.append(f"args.{name}.GetPtr()")
        if pointers:
            choices = "".join(
                f"(m) == {i} ? {pointer} : " for i, pointer in enumerate(pointers[:-1])
            )
            call.header += f"#define {field.upper()}_OF(m) ({choices}{pointers[-1]})\n"
