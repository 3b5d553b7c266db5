"""The rewrite that folds a reshape into the fully connected layer before it.

The nodes after the reshape, such as a bias and an activation, can then fuse into that layer.
"""

import dataclasses

from cl_delegate.compiler.fusion.patterns import Match, Op, keeps_last_axis, repeated
from cl_delegate.compiler.fusion.rules import NodeReplacements, Rule
from cl_delegate.graph import Node
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.movement import reshaping

_ELEMENTWISE = [name for name, operator in REGISTRY.items() if operator.expression]


def _treats_rows_alike(node: Node) -> bool:
    """Return whether an elementwise node's other operands are each one constant row."""
    others = all(value.data is not None and len(value.shape) <= 1 for value in node.operands[1:])
    return others and node.input(0).shape == node.output.shape


def _replacement(match: Match) -> NodeReplacements:
    reshape = match.node("reshape")
    layer, *steps = (group.lead for group in match.groups("layer", "step"))
    replacements: dict[Node, list[Node]] = {reshape: []}
    source = layer.input(0)
    for node in (layer, *steps):
        result = dataclasses.replace(node.output, shape=reshape.output.shape)
        if node.output is reshape.input(0):
            result, reshape.output.limits = reshape.output, node.output.limits
        inputs = [source, *node.inputs[1:]]
        replacements[node] = [dataclasses.replace(node, inputs=inputs, outputs=[result])]
        source = result
    return replacements


_ROWS = repeated(
    lambda source: Op(_ELEMENTWISE, source, name="step", where=_treats_rows_alike),
    Op("FULLY_CONNECTED", name="layer"),
)
RULE = Rule(
    pattern=Op(reshaping.NAMES, _ROWS, name="reshape", where=keeps_last_axis),
    condition=lambda match: None if match.node("reshape").output.shape else "it makes a scalar",
    replacement=_replacement,
)
