"""The fusion of a softmax with the batched products around it, and with their transposes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cl_delegate.compiler.fusion.groups import MAX_LINKED_OPERANDS, NO_ROOM, Group, Link, has_room
from cl_delegate.compiler.fusion.patterns import (
    Capture,
    Elementwise,
    FollowedBy,
    Match,
    OneOf,
    Op,
    Pattern,
    keeps_last_axis,
    optional,
    skipping_reshapes,
)
from cl_delegate.compiler.fusion.rules import Rule
from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.matmul.attention import ATTENTION
from cl_delegate.ops.matmul.attention_problem import Attention, Matrices
from cl_delegate.ops.movement import reshaping


def _keeps_matrices(reshape: Node) -> bool:
    return reshape.input(0).shape[-2:] == reshape.output.shape[-2:]


def _maybe_transposed(name: str) -> Pattern:
    """Match an optional transpose, which converters may follow by merging batch and head axes."""
    transpose = Op("TRANSPOSE", name=name)
    merged = Op(reshaping.NAMES, transpose, name=f"merged {name}", where=_keeps_matrices)
    return OneOf(merged, optional(transpose))


# The optional transposes before the products are captured under these names.
_OPERANDS = ("queries", "keys", "values")
_QUERIES, _KEYS, _VALUES = map(_maybe_transposed, _OPERANDS)
_PRODUCT = skipping_reshapes(Op("BATCH_MATMUL", _QUERIES, _KEYS, name="scoring", epilogue=True))
# The scale and the mask are the product's epilogue, unless a reshape comes between them.
_SCORES = OneOf(
    _PRODUCT,
    skipping_reshapes(
        OneOf(
            Elementwise(Capture("unmasked", _PRODUCT), name="masking"),
            Op(reshaping.NAMES, _PRODUCT, name="masking", where=keeps_last_axis, epilogue=True),
        )
    ),
)
_SOFTMAX = skipping_reshapes(Op("SOFTMAX", _SCORES, name="softmax"))
_MIXING = Op("BATCH_MATMUL", _SOFTMAX, _VALUES, name="mixing", epilogue=True)
_SPLIT = FollowedBy(_MIXING, Op(reshaping.NAMES, where=_keeps_matrices))
_RESULT = Op("TRANSPOSE", name="result", epilogue=True)
_PATTERN = OneOf(FollowedBy(OneOf(_SPLIT, _MIXING), _RESULT), _MIXING)


def _condition(match: Match) -> str | None:
    scoring, mixing = match.node("scoring"), match.node("mixing")
    for node in (scoring, match.node("softmax"), mixing):
        if not all(v.dtype == np.float32 and v.size for v in (*node.operands, node.output)):
            return f"{node.label} has a tensor that is empty or not float32"
    shape = _scores_shape(mixing)
    if mixing.options.adj_x or mixing.input(0).shape != shape:
        return "it transposes or broadcasts the result of the softmax"
    if scoring.output.shape[-2:] != shape[-2:]:
        return f"the matrices of {scoring.label} are reshaped to another number of rows"
    for masking in match.groups("masking"):
        if _unmasked(match).size != masking.result.size:  # More axes of size 1 move no element.
            return f"{masking.lead.label} broadcasts the scores to another shape"
    last = match.parts[-1]
    if last.lead is not mixing and match.group("mixing").linked:
        return f"elementwise nodes come between it and {last.lead.label}"
    links = _score_links(match)
    linked = [*(node for link in links for node in link.nodes), *last.linked]
    given = {scoring.output, last.lead.output, *(value for link in links for value in link.given)}
    if not has_room(linked, MAX_LINKED_OPERANDS, given):
        return NO_ROOM
    for name, matrices in _layouts(match).items():
        if matrices is None or (matrices.is_across and name != "keys"):
            return f"the attention kernel does not support the layout of its {name}"
    return None


def _replacement(match: Match) -> Group:
    mixing, layouts = match.node("mixing"), _layouts(match)
    problem = Attention(
        **{name: matrices for name, matrices in layouts.items() if matrices},
        scores_shape=_scores_shape(mixing),
        beta=match.node("softmax").options.beta,
        products=(match.node("scoring"), mixing),
    )
    operands = [problem.queries.tensor, problem.keys.tensor, problem.values.tensor]
    anchor = mixing.derive(ATTENTION, [*operands], problem.result.tensor, problem)
    *earlier, last = dict.fromkeys([*match.groups(*_OPERANDS), *match.parts])
    nodes = [node for part in earlier for node in part.nodes] + [last.lead]
    return Group(anchor, last.linked, fused_nodes=nodes, inner_links=_score_links(match))


RULE = Rule(pattern=_PATTERN, condition=_condition, replacement=_replacement)


def _scores_shape(mixing: Node) -> Shape:
    return (*mixing.output.shape[:-1], mixing.input(0).channels)


def _unmasked(match: Match) -> Value:
    """Return the scores as the elementwise nodes of the group "masking" read them."""
    reshape = match.group("masking").anchor
    return reshape.output if reshape else match.value("unmasked")


def _score_links(match: Match) -> list[Link]:
    links = match.group("scoring").epilogue_as("scores")
    for masking in match.groups("masking"):
        if masking.linked:
            links.append(Link.after(_unmasked(match), masking.linked, "scores"))
    return links


def _layouts(match: Match) -> dict[str, Matrices | None]:
    """Locate the kernel's matrices in the tensors before and after the matched transposes."""
    scoring, mixing = match.node("scoring"), match.node("mixing")

    def operand(name: str, product: Node, position: int, swap: bool) -> Matrices | None:
        tensor = product.input(position)
        axes: Sequence[int] = range(len(tensor.shape))
        batch = product.output.shape[:-2]
        for transpose in match.groups(name):
            tensor, axes = transpose.lead.input(0), _permutation(transpose.lead)
        for reshape in match.groups(f"merged {name}"):
            if math.prod(unmerged := reshape.lead.input(0).shape[:-2]) != math.prod(batch):
                return None  # It is broadcast along the merged axes.
            batch = unmerged
        axes = [*axes[:-2], axes[-1], axes[-2]] if swap else axes
        return Matrices.of(tensor, axes, batch)

    result, axes = mixing.output, list(range(len(mixing.output.shape)))
    result_batch = result.shape[:-2]
    for transpose in match.groups("result"):
        result, axes = transpose.lead.output, np.argsort(_permutation(transpose.lead)).tolist()
        result_batch = transpose.lead.input(0).shape[:-2]
    return {
        "queries": operand("queries", scoring, 0, scoring.options.adj_x),
        "keys": operand("keys", scoring, 1, not scoring.options.adj_y),
        "values": operand("values", mixing, 1, mixing.options.adj_y),
        "result": Matrices.of(result, axes, result_batch),
    }


def _permutation(transpose: Node) -> list[int]:
    return [axis % len(transpose.output.shape) for axis in transpose.integers(1)]
