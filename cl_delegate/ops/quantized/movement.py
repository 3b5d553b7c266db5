"""Data-movement operators that depend on the scales or zero points of their tensors."""

import numpy as np

from cl_delegate.graph import Node, Value
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.quantized.fixed_point import round_away
from cl_delegate.ops.quantized.formulas import clamped, look_up
from cl_delegate.ops.quantized.scales import saturated, scale_of, zero_point_of


def _zero_of(value: Value) -> np.generic:
    zero: np.generic = value.dtype.type(zero_point_of(value))
    return zero


def pad(node: Node, builder: Decomposition) -> Value:
    return builder("PADV2", *node.inputs[:2], node.optional(2) or _zero_of(node.output))


def zeros_like(node: Node, builder: Decomposition) -> Value:
    return builder(
        "BROADCAST_TO", _zero_of(node.output), node.output.shape, dtype=node.output.dtype
    )


def space_to_batch(node: Node, builder: Decomposition) -> Value:
    """Lower SPACE_TO_BATCH_ND, which pads with zero, between two XORs with the zero point."""
    zero = _zero_of(node.output)
    if not zero or not any(node.integers(2)):
        return builder(node.op, *node.operands)
    moved = builder(node.op, builder("BITWISE_XOR", node.input(0), zero), *node.operands[1:])
    return builder("BITWISE_XOR", moved, zero)


def concatenate(node: Node, builder: Decomposition) -> Value:
    result = node.output

    def in_steps_of_result(value: Value) -> Value:
        same = (scale_of(value), zero_point_of(value)) == (scale_of(result), zero_point_of(result))
        if same or value.dtype == np.int16:  # LiteRT copies int16 without rescaling.
            return value
        factor = np.float32(scale_of(value)) * (1 / np.float32(scale_of(result)))
        stored = np.arange(256).astype(value.dtype).astype(np.float32)
        steps = round_away(stored * factor + np.float32(-zero_point_of(value)) * factor)
        return look_up(builder, value, saturated(steps, result))

    joined = builder(node.op, *map(in_steps_of_result, node.operands), axis=node.options.axis)
    return clamped(node, builder, joined)
