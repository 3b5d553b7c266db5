"""Removes two transposes that undo each other across reshapes and elementwise operators.

Converters from PyTorch return to its channels-first order after each convolution, apply the
activation there, and transpose again for the next layer.
"""

import dataclasses

from cl_delegate.compiler.fusion.patterns import Match, Op, repeated
from cl_delegate.compiler.fusion.rules import NodeReplacements, Rule
from cl_delegate.graph import Node, element_order
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.movement import reshaping

_STEPS = [*reshaping.NAMES, *(name for name, operator in REGISTRY.items() if operator.expression)]


def _ignores_order(node: Node) -> bool:
    """Return whether the node is a reshape, or treats every element in the same way."""
    if node.op in reshaping.NAMES:
        return True
    are_numbers = all(v.data is not None and v.shape in ((), (1,)) for v in node.operands[1:])
    return are_numbers and node.input(0).shape == node.output.shape


def _condition(match: Match) -> str | None:
    first, last = match.node("first"), match.node("last")
    if not first.output.size or not first.output.shape:
        return "its tensor is empty or a scalar"
    in_order = element_order.merged([(first.output.size, 1)])
    loops: element_order.Loops | None = in_order
    for node in (first, last):
        loops = element_order.transposed(loops, node.input(0).shape, node.integers(1))
    return None if loops == in_order else f"it does not undo {first.label}"


def _replacement(match: Match) -> NodeReplacements:
    first, last = match.node("first"), match.node("last")
    replacements: dict[Node, list[Node]] = {first: []}
    source = first.input(0)
    for node in (group.lead for group in match.groups("step")):
        replacements[node] = []
        if node.op not in reshaping.NAMES:
            result = dataclasses.replace(node.output, shape=source.shape)
            inputs = [source, *node.inputs[1:]]
            replacements[node] = [dataclasses.replace(node, inputs=inputs, outputs=[result])]
            source = result
    return replacements | {last: [reshaping.reshape_node(last, source, last.output)]}


_BETWEEN = repeated(
    lambda source: Op(_STEPS, source, name="step", where=_ignores_order),
    Op("TRANSPOSE", name="first"),
)
RULE = Rule(
    pattern=Op("TRANSPOSE", _BETWEEN, name="last"), condition=_condition, replacement=_replacement
)
