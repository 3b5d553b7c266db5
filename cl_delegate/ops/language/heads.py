"""Describes how attention's kernels read a query, key or value from the layer that projects it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cl_delegate.driver.kernel_files import read_kernel_file
from cl_delegate.graph import Value
from cl_delegate.ops.definition import KernelCall

# A node has so many inputs for each source of heads: its tensor, and the cosines and the sines of
# its rotation or two Nones.
HEAD_INPUTS = 3


class RmsNorm(NamedTuple):
    epsilon: float
    gain: NDArray[np.float32] | None


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Heads:
    """Locates each token's heads in a tensor, in slices, and gives their norm and scale."""

    offset: int
    head_step: int
    token_step: int
    norm: RmsNorm | None = None
    scale: float = 1.0

    def attach(self, call: KernelCall, role: str, inputs: Sequence[Value | None]) -> None:
        """Add the function `read_<role>` of kernels/language/head.cl, and its arguments."""
        names, gain = (role, f"{role}_cosines", f"{role}_sines"), self.norm and self.norm.gain
        call.header += read_kernel_file("language/head.cl").replace("ROLE", role)
        call.reads |= {name: value for name, value in zip(names, inputs, strict=False) if value}
        for field in ("offset", "head_step", "token_step"):
            call.ints[f"{role}_{field}"] = getattr(self, field)
        call.floats[f"{role}_scale"] = self.scale
        call.defines |= {
            f"{role}_rotates": inputs[1] is not None,
            f"{role}_has_norm": self.norm is not None,
            f"{role}_has_gain": gain is not None,
        }
        if self.norm is not None:
            call.floats[f"{role}_epsilon"] = self.norm.epsilon
        if gain is not None:
            call.packed[f"{role}_gain"] = gain
