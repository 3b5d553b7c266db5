"""The binary operations of reductions, as in kernels/lib/combine.cl, and their host forms."""

import enum
from typing import Any

import numpy as np


class Combination(enum.IntEnum):
    SUM = 0
    PRODUCT = 1
    MAXIMUM = 2
    MINIMUM = 3
    LATEST = 4

    def on(self, dtype: np.dtype[Any]) -> "Combination":
        """Return the operation to use for `dtype`.

        On booleans, a sum is OR and a product is AND.
        """
        logical = {Combination.SUM: Combination.MAXIMUM, Combination.PRODUCT: Combination.MINIMUM}
        return logical.get(self, self) if dtype.kind == "b" else self

    @property
    def on_host(self) -> np.ufunc:
        return (np.add, np.multiply, np.fmax, np.fmin)[self]

    def neutral(self, dtype: np.dtype[Any]) -> Any:
        lowest, highest = (-np.inf, np.inf) if dtype.kind == "f" else integer_limits(dtype)
        return dtype.type((0, 1, lowest, highest, 0)[self])

    def defines(self, dtype: np.dtype[Any]) -> dict[str, int]:
        defines = {"KIND": int(self.on(dtype)), "INTEGERS": dtype.kind != "f"}
        if dtype.kind != "f":
            lowest, highest = integer_limits(dtype)
            defines |= {"HIGHEST": highest, "SIGNED": lowest < 0, "NARROW": dtype.itemsize < 4}
        return defines


def integer_limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
