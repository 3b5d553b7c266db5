"""Finds the masked attention of a decoder, and the writes to its caches.

Exporters stack the query heads that share a key head into one matrix, and repeat the mask to match.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cl_delegate.compiler.decoder.heads import moved, trace_heads
from cl_delegate.compiler.decoder.matching import Matcher, number_in
from cl_delegate.compiler.fusion.rules import Decline, Declines
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.graph.editing import GraphEditor
from cl_delegate.ops.definition import Target, ceil_div
from cl_delegate.ops.indexing.updating import UPDATE_IN_PLACE
from cl_delegate.ops.language import cached_attention as ops
from cl_delegate.ops.movement import reshaping
from cl_delegate.ops.movement.concatenation import axis_of

# A bool mask must hide a key at least as well as this score does, since such keys are skipped.
_HIGHEST_FILL = -1e4
# The kernel that merges the parts holds them all in registers.
_MAX_SPLITS, _MIN_KEYS_PER_SPLIT = 8, 32


class _Scores(NamedTuple):
    product: Node
    mask: Value
    scale: float
    cap: float | None
    fill: float


def rewrite_attention(graph: Graph, targets: Sequence[Target], declines: Declines) -> None:
    extents: dict[Value, Value] = {}
    with GraphEditor(graph) as editor:
        matcher = Matcher(editor)
        for node in graph.nodes:
            if node.op == UPDATE_IN_PLACE and (write := _cache_write(matcher, node)):
                editor.replace(node, [write])
            elif node.op == "BATCH_MATMUL" and matcher.node(
                _before_copies(matcher, node.input(0)), "SOFTMAX"
            ):
                found = _attention(matcher, node, targets, extents)
                if not isinstance(found, str):
                    last, nodes = found
                    if last is not node:  # The copies up to it stay until dead nodes are removed.
                        editor.replace(last, [])
                    editor.replace(node, nodes if last is node else [node, *nodes])
                elif declines is not None:
                    declines.append(Decline(node, found))


def append_in_attention(graph: Graph) -> None:
    """Let one token's attention write its key and value, if it is the first to read the caches."""
    order = {node: position for position, node in enumerate(graph.nodes)}
    with GraphEditor(graph) as editor:
        for node in graph.nodes:
            if node.op != ops.CACHED_ATTENTION or node.input(ops.MASK).rows > 1:
                continue
            if node.input(ops.MASK).channels <= 4:  # The kernel needs a second slice of values.
                continue
            caches = node.input(ops.KEYS), node.input(ops.VALUES)
            writes = [w for w in map(editor.producer, caches) if w and w.op == ops.CACHE_WRITE]
            if [(w.options.tokens, w.options.columns) for w in writes] != [(1, False), (1, True)]:
                continue
            if any(
                order[reader] < order[node] for cache in caches for reader in editor.readers(cache)
            ):
                continue
            inputs = [*(w.inputs[0] for w in writes), *node.inputs[ops.MASK :]]
            fused = dataclasses.replace(
                node,
                inputs=inputs + [value for write in writes for value in write.inputs[1:]],
                outputs=[node.output, *caches],
                options=dataclasses.replace(
                    node.options, appended=tuple(w.options.source for w in writes)
                ),
            )
            order[fused] = order[node]
            for write in writes:
                editor.replace(write, [])
            editor.replace(node, [fused])


def _cache_write(matcher: Matcher, node: Node) -> Node | None:
    cache, update, starts = node.operands
    changed = [axis for axis, size in enumerate(cache.shape) if update.shape[axis] != size]
    if len(cache.shape) != 4 or cache.shape[0] != 1 or changed not in ([2], [3]):
        return None
    indices = np.arange(update.size).reshape(update.shape[1:])
    indices = indices.swapaxes(1, 2) if (columns := changed == [3]) else indices
    if not update.size or indices.shape[2] % 4 or starts.dtype != np.int32:
        return None
    if (traced := trace_heads(matcher, update, indices)) is None:
        return None
    options = ops.CacheWriteOptions(source=traced.heads, tokens=indices.shape[1], columns=columns)
    return node.derive(ops.CACHE_WRITE, [cache, starts, *traced.inputs], node.output, options)


def _attention(
    matcher: Matcher, mixing: Node, targets: Sequence[Target], extents: dict[Value, Value]
) -> tuple[Node, list[Node]] | str:
    """Return the node whose result the new nodes compute, and those. Or say why there are none."""
    softmax = matcher.uses.producer(_before_copies(matcher, mixing.input(0)))
    assert softmax is not None
    scores = _scores(matcher, softmax.input(0))
    if scores is None or softmax.options.beta != 1 or mixing.output.dtype != np.float32:
        return "its softmax does not follow a product and one mask for all heads"
    scoring, mask = scores.product, scores.mask
    keys = _as_stored(matcher, scoring.input(1), scoring.options.adj_y)
    values = _as_stored(matcher, mixing.input(1), mixing.options.adj_y)
    if keys is None or values is None or scoring.options.adj_x or mixing.options.adj_x:
        return "its keys are not stored as rows, or its values not as columns"
    query, (rows, length), channels = scoring.input(0), scoring.output.shape[-2:], keys.channels
    matrices = scoring.output.size // (rows * length)
    tensors = query, keys, values, mixing.input(0), mixing.output
    shapes = (
        (rows, channels),
        (length, channels),
        (channels, length),
        (rows, length),
        (rows, channels),
    )
    if channels % 4 or any(
        (x.shape[-2:], x.size, x.dtype) != (shape, matrices * math.prod(shape), mixing.output.dtype)
        for x, shape in zip(tensors, shapes, strict=True)
    ):
        return "its products broadcast, or its heads differ in size or are no whole slices"
    tokens, heads = mask.rows, matrices * rows // mask.rows
    traced = trace_heads(matcher, query, np.arange(query.size).reshape(heads, tokens, channels))
    if traced is None or not all(ops.tilings(tokens, channels, target) for target in targets):
        return "no kernel takes these queries on this device"

    last, tokens_first = _last_copy(matcher, mixing, heads, tokens)
    splits = min(
        _MAX_SPLITS, targets[0].parallel_groups // heads, ceil_div(length, _MIN_KEYS_PER_SPLIT)
    )
    options = ops.CachedAttentionOptions(
        heads=heads,
        query=dataclasses.replace(traced.heads, scale=traced.heads.scale * scores.scale),
        tokens_first=tokens_first,
        cap=scores.cap,
        fill=scores.fill,
        splits=max(1, splits) if tokens == 1 else 1,
    )
    nodes, result = [], last.output
    if mask not in extents:
        extents[mask] = Value(f"{mask.name}/extents", (tokens, 4), np.dtype(np.int32))
        nodes.append(mixing.derive(ops.MASK_EXTENT, [mask], extents[mask]))
    if options.splits > 1:
        result = result.intermediate("parts", (heads * options.splits, channels + 4))
        result.keep_float = True
    inputs = [keys, values, mask, extents[mask], *traced.inputs]
    nodes.append(mixing.derive(ops.CACHED_ATTENTION, inputs, result, options))
    if options.splits > 1:
        nodes.append(mixing.derive(ops.MERGE_ATTENTION, [result], last.output, options))
    return last, nodes


def _before_copies(matcher: Matcher, value: Value) -> Value:
    """Skip the reshapes that keep the rows."""
    while (node := matcher.node(value, *reshaping.NAMES)) and node.input(
        0
    ).channels == value.channels:
        value = node.input(0)
    return value


def _scores(matcher: Matcher, masked: Value) -> _Scores | None:
    masked = _before_copies(matcher, masked)
    choices = [(scores, mask, 0.0) for scores, mask in matcher.operand_pairs(masked, "ADD")]
    if (select := matcher.node(masked, "SELECT_V2")) and (fill := number_in(select.input(2))):
        choices += [(select.input(1), select.input(0), fill)] * (fill <= _HIGHEST_FILL)
    for scores, mask, fill in choices:
        fits = scores.size == masked.size and mask.channels == masked.channels
        scores, scale = _before_scales(matcher, scores)
        cap = None
        if tanh := matcher.node(scores, "TANH"):
            cap, (scores, scale) = scale, _before_scales(matcher, tanh.input(0))
        product = matcher.node(scores, "BATCH_MATMUL")
        fits = fits and scores.channels == masked.channels and scores.size > 0
        if product and fits and _is_one_matrix(mask) and scores.shape[-2] % mask.rows == 0:
            return _Scores(product, _unrepeated(matcher, mask), scale, cap, fill)
    return None


def _before_scales(matcher: Matcher, value: Value) -> tuple[Value, float]:
    scale = 1.0
    while scaling := matcher.scaling(value := _before_copies(matcher, value)):
        value, scale = scaling[0], scale * scaling[1]
    return value, scale


def _is_one_matrix(value: Value) -> bool:
    return value.size > 0 and math.prod(value.shape[:-2]) == 1


def _unrepeated(matcher: Matcher, mask: Value) -> Value:
    """Return the mask whose rows this one repeats. A bool mask may pass through floats for that."""
    earliest = mask
    while True:
        mask = _before_copies(matcher, mask)
        earliest = mask if mask.dtype == earliest.dtype else earliest
        node = matcher.node(mask, "CONCATENATION", "NOT_EQUAL", "CAST")
        if node is None or node.input(0).channels != mask.channels:
            return earliest
        if node.op == "CONCATENATION":
            keeps_truth = (
                len(set(node.operands)) == 1 and math.prod(mask.shape[: axis_of(node)]) == 1
            )
        elif node.op == "NOT_EQUAL":
            keeps_truth = number_in(node.input(1)) == 0
        else:
            keeps_truth = earliest.dtype == node.input(0).dtype == np.bool_
        if not keeps_truth:
            return earliest
        mask = node.input(0)


def _as_stored(matcher: Matcher, operand: Value, is_transposed: bool) -> Value | None:
    """Return the tensor that a product reads transposed, if it does so itself or after a copy."""
    while node := matcher.node(operand, "TRANSPOSE", *reshaping.NAMES):
        *batch, rows, columns = range(len(operand.shape))
        if node.op == "TRANSPOSE" and node.integers(1) == [*batch, columns, rows]:
            is_transposed = not is_transposed
        elif node.op == "TRANSPOSE" or node.input(0).shape[-2:] != operand.shape[-2:]:
            break
        operand = node.input(0)
    return operand if is_transposed else None


def _last_copy(matcher: Matcher, mixing: Node, heads: int, tokens: int) -> tuple[Node, bool]:
    """Return the result's last copy that the kernel can write, and whether tokens come first."""
    order = np.arange(mixing.output.size)
    wanted = order.reshape(heads, tokens, -1).swapaxes(0, 1).reshape(-1)
    node, found = mixing, (mixing, False)
    while len(readers := list(matcher.uses.readers(node.output))) == 1:
        if (node := readers[0]).op not in ("TRANSPOSE", *reshaping.NAMES):
            break
        order = moved(node, order)
        if node.output.channels % 4 == 0 and np.array_equal(order, wanted):
            found = node, True
    return found
