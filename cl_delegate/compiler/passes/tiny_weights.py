"""Scales weights that are too small for half by a power of two, and the layer's result back.

A layer scale or a batch norm that was folded into the weights can make them so. Without this, the
layer would have to run in float32.
"""

import dataclasses
import math

import numpy as np

from cl_delegate.compiler.fusion.patterns import Match, Op
from cl_delegate.compiler.fusion.rules import NodeReplacements, Rule
from cl_delegate.compiler.passes.value_ranges import HALF_MAX, TINY_WEIGHTS, max_abs_of
from cl_delegate.graph import Node, Value
from cl_delegate.ops.elementwise.expressions import ArithmeticOptions


def _has_tiny_weights(node: Node) -> bool:
    if not all(v.data is not None and v.dtype == np.float32 for v in node.operands[1:]):
        return False
    weights = node.constant(1)
    if node.output.dtype != np.float32 or max_abs_of(weights[:1]) >= TINY_WEIGHTS:
        return False  # One filter settles it for most layers.
    return 2**-100 < max_abs_of(weights) < TINY_WEIGHTS  # The factor must fit float32 too.


def _factor(layer: Node) -> float:
    """Return the power of two that brings the largest weight to between 1/8 and 1/4."""
    return 2.0 ** (-2 - math.frexp(max_abs_of(layer.constant(1)))[1])


def _condition(match: Match) -> str | None:
    layer = match.node("layer")
    if layer.optional(2) and _factor(layer) * max_abs_of(layer.constant(2)) > HALF_MAX:
        return "its bias is far larger than its weights"
    return None


def _replacement(match: Match) -> NodeReplacements:
    layer = match.node("layer")
    factor, scaled = np.float32(_factor(layer)), layer.output.intermediate("scaled")
    scaled.keep_float = True
    inputs = [layer.inputs[0], *(v and _times(v, factor) for v in layer.inputs[1:])]
    options = dataclasses.replace(layer.options, fused_activation_function="NONE")
    activation = ArithmeticOptions(layer.options.fused_activation_function)
    return {
        layer: [
            dataclasses.replace(layer, inputs=inputs, outputs=[scaled], options=options),
            layer.derive("MUL", [scaled, Value.constant(1 / factor)], layer.output, activation),
        ]
    }


def _times(constant: Value, factor: np.float32) -> Value:
    assert constant.data is not None
    return Value.constant(constant.data * factor, constant.name)


RULE = Rule(
    pattern=Op(("CONV_2D", "FULLY_CONNECTED"), name="layer", where=_has_tiny_weights),
    condition=_condition,
    replacement=_replacement,
)
