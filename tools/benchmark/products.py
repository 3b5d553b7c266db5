"""One large matrix product, to set beside cuBLAS. Its name gives the tensors' type and size."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cl_delegate as cld

Arrays = list[NDArray[Any]]

PREFIX = "product_"
NAMES = ("product_float16_4096", "product_float32_4096")


def cases(name: str, path: Path) -> list[tuple[Arrays, Arrays]]:
    """Write the model to `path`. Return two pairs of matrices, with numpy's products."""
    _, dtype, size = name.split("_")
    shape, builder = (int(size), int(size)), cld.ModelBuilder()
    operands = [builder.input(shape, dtype) for _ in range(2)]
    path.write_bytes(builder.build(builder.op("BATCH_MATMUL", *operands)))
    a, b = np.random.default_rng(0).standard_normal((2, *shape), np.float32).astype(dtype)
    return [
        ([x, y], [(x.astype("f4") @ y.astype("f4")).astype(dtype)]) for x, y in ((a, b), (b, a))
    ]
