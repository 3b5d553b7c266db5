"""The operators whose float results LiteRT's kernels keep finite.

Those kernels clamp to their activation's range, which without an activation is that of the type.
Models rely on it: the softmax of a row that is masked with minus infinity is then even, not NaN.
"""

import math

import numpy as np

from cl_delegate.graph import Node

_CLAMPED = frozenset(
    """
    ADD ADD_N SUB MUL DIV FULLY_CONNECTED CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV CONV_3D
    CONV_3D_TRANSPOSE AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D
    """.split()  # noqa: SIM905
)
_BOUNDED_ACTIVATIONS = ("RELU6", "RELU_N1_TO_1", "TANH")


def set_limits(node: Node) -> None:
    """Set the limits to which LiteRT's reference kernel clamps the node's float result."""
    if len(node.outputs) != 1 or node.output.dtype not in (np.float32, np.float16):
        return
    largest = float(np.finfo(node.output.dtype).max)
    activation = getattr(node.options, "fused_activation_function", "NONE")
    if node.op in _CLAMPED and activation not in _BOUNDED_ACTIVATIONS:
        node.output.limits = -largest if activation == "NONE" else -math.inf, largest
    elif node.op == "REDUCE_MAX":  # These two start from a finite number.
        node.output.limits = -largest, math.inf
    elif node.op == "REDUCE_MIN":
        node.output.limits = -math.inf, largest
