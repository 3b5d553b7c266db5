"""The ResNets of networks.py in numpy, to check a result where LiteRT is not installed."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray


class NumpyBuilder:
    """A stand-in for `ModelBuilder` whose `op` computes each result at once."""

    def op(self, name: str, x: NDArray[Any], *inputs: Any, **options: Any) -> NDArray[Any]:
        if name == "CONV_2D":
            kernel, bias = inputs
            if options["padding"] == "SAME":
                x = np.pad(x, [(0, 0), *[(kernel.shape[1] // 2,) * 2] * 2, (0, 0)])
            windows = _windows(x, kernel.shape[1], options["stride_h"])
            y = np.tensordot(windows, kernel, ((4, 5, 3), (1, 2, 3))) + bias
        elif name == "MAX_POOL_2D":
            y = _windows(x, options["filter_height"], options["stride_h"]).max((4, 5))
        else:
            y = {
                "PAD": lambda amounts: np.pad(x, amounts),
                "ADD": lambda other: x + other,
                "MEAN": lambda axes: x.mean(tuple(axes)),
                "FULLY_CONNECTED": lambda weights, bias: x @ weights.T + bias,
            }[name](*inputs)
        return np.maximum(y, 0) if options.get("fused_activation_function") == "RELU" else y


def _windows(x: NDArray[Any], size: int, stride: int) -> NDArray[Any]:
    return sliding_window_view(x, (size, size), (1, 2))[:, ::stride, ::stride]
