"""The rewrite that sums a tensor without the zeros that a PAD adds along the summed axes.

PyTorch's pooling with `ceil_mode` is exported as a PAD to the window's size, however large that is.
"""

import dataclasses

import numpy as np

from cl_delegate.compiler.fusion.patterns import Match, Op
from cl_delegate.compiler.fusion.rules import NodeReplacements, Rule
from cl_delegate.graph import Node, Value
from cl_delegate.ops.elementwise.expressions import ArithmeticOptions
from cl_delegate.ops.movement.rearrangement import pad_amounts, pads_with_zeros
from cl_delegate.ops.reduce.reduction import reduction_node


def _summed_axes(node: Node) -> list[int]:
    source = node.input(0)
    if node.op != "AVERAGE_POOL_2D":
        return sorted({axis % len(source.shape) for axis in node.integers(1)})
    window = node.options.filter_height, node.options.filter_width
    return [1, 2] if window == source.shape[1:3] and node.output.shape[1:3] == (1, 1) else []


def _condition(match: Match) -> str | None:
    pad, total = match.node("pad"), match.node("total")
    if total.output.dtype != np.float32 or pad.output.dtype != np.float32:
        return "its tensors are not float32"
    if not pads_with_zeros(pad) or not pad.input(0).size or not pad.output.shape:
        return f"{pad.label} does not add zeros to a tensor"
    padded = {axis for axis, amounts in enumerate(pad_amounts(pad)) if any(amounts)}
    if not padded or not padded.issubset(_summed_axes(total)):
        return f"it does not sum over the whole of each axis that {pad.label} extends"
    return None


def _replacement(match: Match) -> NodeReplacements:
    pad, total = match.node("pad"), match.node("total")
    source, axes, result = pad.input(0), _summed_axes(total), total.output
    if total.op == "SUM":
        return {total: [dataclasses.replace(total, inputs=[source, *total.inputs[1:]])]}
    sums = result.intermediate("sums")
    count = Value.constant(np.float32(pad.output.size // result.size))
    activation = getattr(total.options, "fused_activation_function", "NONE")
    options = ArithmeticOptions(fused_activation_function=activation)
    return {
        total: [
            reduction_node(total, "SUM", source, axes, sums),
            total.derive("DIV", [sums, count], result, options),
        ]
    }


_PAD = Op(("PAD", "PADV2"), name="pad", shared=True)
RULE = Rule(
    pattern=Op(("SUM", "MEAN", "AVERAGE_POOL_2D"), _PAD, name="total"),
    condition=_condition,
    replacement=_replacement,
)
