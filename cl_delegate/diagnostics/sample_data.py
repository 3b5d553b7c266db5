"""Seeded data for measurements. Zeros would hide wrong indexing, and can run faster."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.dtypes import is_float


def sample_array(shape: Sequence[int], dtype: np.dtype[Any], seed: int = 0) -> NDArray[Any]:
    generator = np.random.default_rng(seed)
    if is_float(dtype):
        return np.asarray(2 * generator.random(tuple(shape), np.float32) - 1, dtype)
    return np.asarray(generator.integers(0, 2, tuple(shape)), dtype)
