"""The fusion of a squeeze-and-excite block's dense layers with the nodes that apply them."""

from __future__ import annotations

import numpy as np

from cl_delegate.compiler.fusion.groups import (
    MAX_LINKED_OPERANDS,
    NO_ROOM,
    Group,
    Link,
    has_room,
    is_expression,
)
from cl_delegate.compiler.fusion.patterns import (
    Capture,
    Elementwise,
    Match,
    Op,
    Pattern,
    skipping_reshapes,
)
from cl_delegate.compiler.fusion.rules import Rule
from cl_delegate.graph import Node, Value
from cl_delegate.ops.conv.excitation import EXCITATION, Layers
from cl_delegate.ops.conv.problem import groups_of, is_pointwise
from cl_delegate.ops.movement import reshaping


def _is_dense(node: Node) -> bool:
    return is_pointwise(node) and groups_of(node) == 1 and node.input(0).rows == node.output.rows


def _layer(name: str, *source: Pattern) -> Pattern:
    ops = ("CONV_2D", "FULLY_CONNECTED")
    return skipping_reshapes(Op(ops, *source, name=name, where=_is_dense, epilogue=True))


def _condition(match: Match) -> str | None:
    first, second, scaling = match.groups("first", "second", "scaling")
    factors = match.value("factors")
    if not _has_one_row_for_each_image(factors, scaling.result):
        return f"{second.lead.label} does not give one factor for each image and channel"
    for layer in (first, second):
        node = layer.lead
        values = (node.input(0), node.input(1), node.output, layer.result, scaling.result)
        if any(value.dtype != np.float32 for value in values):
            return f"{node.label} or the scaled tensor is not float32 throughout"
    for node in (*(part.lead for part in match.parts), *scaling.linked):
        if node.op in reshaping.NAMES or (node in scaling.linked and not is_expression(node)):
            return f"{node.label} moves data within the block"
    linked = [*first.linked, *second.linked, *scaling.linked]
    given = [first.lead.output, second.lead.output, factors]
    return None if has_room(linked, MAX_LINKED_OPERANDS, given) else NO_ROOM


def _replacement(match: Match) -> Group:
    first, second, scaling = match.parts
    layers = Layers(first.lead, second.lead)
    return Group(
        scaling.lead.derive(EXCITATION, [first.lead.input(0)], scaling.result, layers),
        fused_nodes=[*first.nodes, *second.nodes, *scaling.linked],
        inner_links=[
            *first.epilogue_as("hidden"),
            *second.epilogue_as("factors"),
            Link.after(match.value("factors"), scaling.linked, "dst"),
        ],
    )


RULE = Rule(
    pattern=Elementwise(Capture("factors", _layer("second", _layer("first"))), name="scaling"),
    condition=_condition,
    replacement=_replacement,
)


def _has_one_row_for_each_image(factors: Value, result: Value) -> bool:
    """Return whether `factors` follows the result's first axes and broadcasts along the rest."""
    if factors.channels != result.channels:
        return False
    own = ((1,) * len(result.shape) + factors.shape)[-len(result.shape) : -1]
    kept = max((axis + 1 for axis, size in enumerate(own) if size > 1), default=0)
    return own[:kept] == result.shape[:kept] and 0 < factors.rows < result.rows
