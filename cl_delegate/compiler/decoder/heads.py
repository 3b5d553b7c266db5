"""Traces queries, keys and values back through their copies, scales, rotation and norm."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cl_delegate.compiler.decoder.matching import Matcher, Rotation
from cl_delegate.graph import Node, Value
from cl_delegate.ops.language.heads import Heads, RmsNorm
from cl_delegate.ops.movement import reshaping

Indices = NDArray[np.intp]
MOVEMENTS = (*reshaping.NAMES, "TRANSPOSE", "SLICE")


class TracedHeads(NamedTuple):
    heads: Heads
    inputs: list[Value | None]  # The tensor, and the cosines and sines of its rotation.


def moved(node: Node, elements: Indices) -> Indices:
    """Apply one of the MOVEMENTS to a vector with an entry for each element of its input."""
    array = elements.reshape(node.input(0).shape)
    if node.op == "TRANSPOSE":
        array = array.transpose(node.integers(1))
    elif node.op == "SLICE":
        bounds = zip(node.integers(1), node.output.shape, strict=True)
        array = array[tuple(slice(begin, begin + size) for begin, size in bounds)]
    return array.reshape(-1)


def trace_heads(matcher: Matcher, value: Value, indices: Indices) -> TracedHeads | None:
    """Find the earliest tensor from which a kernel can compute some heads itself.

    `indices` is [head][token][channel], and locates those in `value`.
    """
    found, scale = None, 1.0
    rotation: Rotation | None = None
    norm: RmsNorm | None = None
    while True:
        if steps := _steps_in_slices(value, indices):
            heads = Heads(
                offset=steps[0], head_step=steps[1], token_step=steps[2], norm=norm, scale=scale
            )
            found = TracedHeads(heads, [value, *(rotation[1:] if rotation else (None, None))])
        is_row = steps is not None and value.channels == indices.shape[-1]
        is_row = is_row and not (indices[..., 0] % value.channels).any()
        if node := matcher.node(value, *MOVEMENTS):
            value, indices = node.input(0), moved(node, np.arange(node.input(0).size))[indices]
        elif norm:
            return found
        elif scaling := matcher.scaling(value):
            value, scale = scaling[0], scale * scaling[1]
        elif is_row and not rotation and (rotation := _rotation_by_token(matcher, value, indices)):
            value = rotation.source
            rotation.cosines.keep_float = rotation.sines.keep_float = True  # They are small.
        elif is_row and (normalized := matcher.rms_norm(value)):
            value, norm = normalized
        else:
            return found


def _steps_in_slices(value: Value, indices: Indices) -> tuple[int, int, int] | None:
    """Return the offset and the steps of heads and tokens, if each head is a run of slices."""
    first = int(indices[0, 0, 0])
    steps = [int(indices[-1, 0, 0] - first) // max(1, len(indices) - 1)]
    steps.append(int(indices[0, -1, 0] - first) // max(1, indices.shape[1] - 1))
    heads, tokens, channels = np.ix_(*map(np.arange, indices.shape))
    if not np.array_equal(indices, first + heads * steps[0] + tokens * steps[1] + channels):
        return None
    if value.dtype != np.float32 or any(n % 4 for n in (value.channels, first, *steps)):
        return None
    return first // 4, steps[0] // 4, steps[1] // 4


def _rotation_by_token(matcher: Matcher, value: Value, indices: Indices) -> Rotation | None:
    """Match a rotation whose tables have one row for each token."""
    if value.channels % 8 or (rotation := matcher.rotation(value)) is None:
        return None
    table = rotation.cosines
    table_rows = np.broadcast_to(np.arange(table.rows).reshape(table.shape[:-1]), value.shape[:-1])
    used = table_rows.reshape(-1)[indices[..., 0] // value.channels]
    return rotation if (used == np.arange(indices.shape[1])).all() else None
