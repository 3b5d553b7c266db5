"""Support for bfloat16 and float64, which kernels hold as raw bits and can only move or cast.

Other operators compute bfloat16 in float32 and round the result. They refuse float64, which would
lose most of its precision that way.
"""

import numpy as np

from cl_delegate.dtypes import CARRIED_TYPES
from cl_delegate.graph import Node, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.definition import refuse_if

# These operators only move elements, and never compute with them.
_MOVING_OPERATORS = frozenset(
    """
    BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION COPY DENSIFY DEPTH_TO_SPACE DILATE
    DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP EXPAND_DIMS FILL GATHER GATHER_ND HASHTABLE_LOOKUP
    MATRIX_DIAG MATRIX_SET_DIAG MIRROR_PAD ONE_HOT PACK PAD PADV2 RESHAPE REVERSE_SEQUENCE
    REVERSE_V2 SELECT SELECT_V2 SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE
    STABLEHLO_GATHER STABLEHLO_PAD STRIDED_SLICE TILE TRANSPOSE UNPACK ZEROS_LIKE
    """.split()  # noqa: SIM905
)


def is_carried(value: Value) -> bool:
    return value.dtype.name in CARRIED_TYPES


def runs_on_bits(node: Node) -> bool:
    """Return whether the node's own kernels take bfloat16 and float64."""
    is_plain = getattr(node.options, "fused_activation_function", "NONE") == "NONE"
    return node.op in ("CAST", "BITCAST") or (node.op in _MOVING_OPERATORS and is_plain)


def needs_float32(node: Node, tensors: list[Value]) -> bool:
    """Return whether the node does arithmetic on bfloat16, and so must run in float32.

    Raise UnsupportedError if it cannot. `tensors` are its operands and results, except those that
    give shapes or axes.
    """
    operator, carried = REGISTRY[node.op], list(filter(is_carried, tensors))
    if not carried or runs_on_bits(node) or not operator.reads_data:
        return False
    for value in carried:
        refuse_if(
            value.dtype == np.float64,
            f"it computes in float32, not float64, so its tensor {value.name!r} must be cast first",
        )
    has_scales = any(value.quantization for value in tensors)
    refuse_if(
        has_scales or operator.custom or node.op == "QUANTIZE", "it has no kernel for bfloat16"
    )
    if not operator.converts and operator.weights_input is None:
        for value in tensors:
            refuse_if(not is_carried(value), f"it mixes bfloat16 and {value.dtype}")
    return True
