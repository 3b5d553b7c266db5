"""The rule for odml.scaled_dot_product_attention.

Its queries and its result are [batch, queries, heads, channels], and its keys and values are
[batch, keys, key heads, channels]. Converters decompose it into copies that scale, transpose and
repeat those, around two products. The rule checks that the copies do just that, and writes the same
computation in the form that `fuse_attention` runs as one kernel, which reads the inputs in place.
The nodes between the first product and the softmax, such as the mask and a cap, are kept.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from cl_delegate.compiler.fusion.patterns import (
    Elementwise,
    Input,
    Match,
    OneOf,
    Op,
    Pattern,
    repeated,
    skipping_reshapes,
)
from cl_delegate.compiler.fusion.rules import NodeReplacements, Rule
from cl_delegate.graph import Node, Shape, Value
from cl_delegate.graph.element_order import Loops, broadcast, merged, transposed
from cl_delegate.ops.elementwise.expressions import ArithmeticOptions
from cl_delegate.ops.matmul.batched import BatchMatMulOptions
from cl_delegate.ops.movement import reshaping

# A factor moves from before the product to after it, where a huge one could let it overflow.
_LARGEST_FACTOR = 2.0**16


def _multiplies_by_one_number(node: Node) -> bool:
    factor = node.input(1).data
    if factor is None or not factor.size or node.options.fused_activation_function != "NONE":
        return False
    return bool((factor == factor.flat[0]).all())


def _copies(name: str, source: Pattern) -> Pattern:
    def step(inner: Pattern) -> Pattern:
        return OneOf(
            Op({*reshaping.NAMES, "TRANSPOSE", "BROADCAST_TO"}, inner, name=f"{name} copy"),
            Op("MUL", inner, name=f"{name} copy", where=_multiplies_by_one_number),
        )

    return repeated(step, source)


_QUERIES, _KEYS, _VALUES = (_copies(name, Input(name)) for name in ("queries", "keys", "values"))
_SCORES = repeated(
    lambda inner: OneOf(Op(reshaping.NAMES, inner), Elementwise(inner, name="masking")),
    Op("BATCH_MATMUL", _QUERIES, _KEYS, name="scoring"),
)
_SOFTMAX = skipping_reshapes(Op("SOFTMAX", _SCORES, name="softmax"))
_PATTERN = _copies("result", Op("BATCH_MATMUL", _SOFTMAX, _VALUES, name="mixing"))


class _Sizes(NamedTuple):
    batch: int
    queries: int
    keys: int
    key_heads: int
    sharing: int  # The number of query heads for each key head.

    @classmethod
    def of(cls, match: Match) -> _Sizes:
        batch, queries, heads, _ = match.value("queries").shape
        _, keys, key_heads, _ = match.value("keys").shape
        return cls(batch, queries, keys, key_heads, heads // key_heads)

    @property
    def scores(self) -> Shape:
        return self.batch, self.key_heads * self.sharing, self.queries, self.keys


def _condition(match: Match) -> str | None:
    q, k, v = (match.value(name) for name in ("queries", "keys", "values"))
    if not all(x.dtype == np.float32 and x.size for x in (q, k, v, *match.results)):
        return "it has a tensor that is empty or not float32"
    if any(len(x.shape) != 4 for x in (q, k, v)):
        return "its queries, keys and values do not all have rank 4"
    fits = k.shape[:3] == v.shape[:3] and (q.shape[0], q.channels) == (k.shape[0], k.channels)
    if not fits or q.shape[2] % k.shape[2]:
        return f"the shapes {q.shape}, {k.shape} and {v.shape} of its inputs do not fit each other"
    return _fault_of_scores(match) or _fault_of_copies(match)


def _fault_of_scores(match: Match) -> str | None:
    scores, mixing = _Sizes.of(match).scores, match.node("mixing")
    matrices = (match.node("scoring").output, mixing.input(0))
    are_plain = all(x.size == math.prod(scores) and x.shape[-2:] == scores[-2:] for x in matrices)
    if not are_plain or mixing.options.adj_x or mixing.output.rows != mixing.input(0).rows:
        return "its products do not have one matrix of scores for each head"
    for group in match.groups("masking"):
        node, results = group.lead, match.results
        others = [value for value in node.operands if value not in results]
        if node.output.shape != scores and any(value.shape not in ((), (1,)) for value in others):
            return f"its {node.op} does not see the scores in the shape {scores}"
    return None


def _fault_of_copies(match: Match) -> str | None:
    sizes, scoring, mixing = _Sizes.of(match), match.node("scoring"), match.node("mixing")
    for name, product, position, swap, repeats in (
        ("queries", scoring, 0, scoring.options.adj_x, 1),
        ("keys", scoring, 1, not scoring.options.adj_y, sizes.sharing),
        ("values", mixing, 1, mixing.options.adj_y, sizes.sharing),
    ):
        source, operand = match.value(name), product.input(position)
        shape = (*product.output.shape[:-2], *operand.shape[-2:])
        order = broadcast(_order_after_copies(match, name, source), operand.shape, shape)
        if swap:
            order = transposed(order, shape, [*range(len(shape) - 2), -1, -2])
        batch, rows, heads, channels = source.shape
        head_loops = (batch, source.size // batch), (heads, channels), (repeats, 0)
        wanted = merged([*head_loops, (rows, heads * channels), (channels, 1)])
        if order != wanted or shape[-2 if swap else -1] != channels:
            return f"its decomposition takes the {name} in another order than its name implies"
    heads_first = (*sizes.scores[:3], mixing.output.channels)
    wanted_result = transposed(merged([(mixing.output.size, 1)]), heads_first, [0, 2, 1, 3])
    if _order_after_copies(match, "result", mixing.output) != wanted_result:
        return "its decomposition gives the result in another order than its name implies"
    factors = [*_factors(match, "queries", "keys"), math.prod(_factors(match, "queries", "keys"))]
    if not all(1 / _LARGEST_FACTOR <= abs(factor) <= _LARGEST_FACTOR for factor in factors):
        return "its scale is too large or too small to be applied after the product"
    if any(factor != 1 for factor in _factors(match, "values", "result")):
        return "its decomposition scales the values or the result"
    return None


def _order_after_copies(match: Match, name: str, source: Value) -> Loops | None:
    order: Loops | None = merged([(source.size, 1)])
    for group in match.groups(f"{name} copy"):
        node = group.lead
        if node.op == "TRANSPOSE":
            order = transposed(order, node.input(0).shape, node.integers(1))
        elif node.op not in reshaping.NAMES:
            order = broadcast(order, node.input(0).shape, node.output.shape)
    return order


def _factors(match: Match, *names: str) -> list[float]:
    copies = (group.lead for name in names for group in match.groups(f"{name} copy"))
    return [float(node.constant(1).flat[0]) for node in copies if node.op == "MUL"]


def _replacement(match: Match) -> NodeReplacements:
    """Give the heads two axes, so that the products broadcast each key head to its query heads."""
    sizes, root = _Sizes.of(match), match.root
    nodes: list[Node] = []

    def add(op: str, inputs: list[Value | None], shape: Shape, options: Any = None) -> Value:
        result = root.output.intermediate(f"{op.lower()}{len(nodes)}", shape)
        nodes.append(root.derive(op, inputs, result, options))
        return result

    def reshape(value: Value, *shape: int) -> Value:
        return add("RESHAPE", [value], shape, reshaping.ReshapeOptions(shape))

    def transpose(value: Value, *axes: int) -> Value:
        shape = tuple(value.shape[axis] for axis in axes)
        return add("TRANSPOSE", [value, Value.constant(np.array(axes, np.int32))], shape)

    def heads_first(name: str, sharing: int) -> Value:
        value = match.value(name)
        split = reshape(value, *value.shape[:2], sizes.key_heads, sharing, value.channels)
        return transpose(split, 0, 2, 3, 1, 4)

    q, k, v = (
        heads_first("queries", sizes.sharing),
        heads_first("keys", 1),
        heads_first("values", 1),
    )
    by_key_head = (*q.shape[:-1], sizes.keys)
    scores = add("BATCH_MATMUL", [q, k], by_key_head, BatchMatMulOptions(adj_y=True))
    scale = Value.constant(np.float32(math.prod(_factors(match, "queries", "keys"))))
    scores = add("MUL", [reshape(scores, *sizes.scores), scale], sizes.scores, ArithmeticOptions())
    for group in match.groups("masking", "softmax"):
        node = group.lead
        inputs = [scores if value in match.results else value for value in node.inputs]
        scores = add(node.op, inputs, sizes.scores, node.options)
    shares = reshape(scores, *by_key_head)
    mixed = add("BATCH_MATMUL", [shares, v], (*q.shape[:-1], v.channels), BatchMatMulOptions())
    nodes.append(reshaping.reshape_node(root, transpose(mixed, 0, 3, 1, 2, 4), root.output))
    return {root: nodes}


RULE = Rule(pattern=_PATTERN, condition=_condition, replacement=_replacement)
