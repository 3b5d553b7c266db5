"""Operators that slice or split a tensor."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.graph.element_order import Selection
from cl_delegate.ops.definition import (
    Operator,
    normalize_axis,
    refuse_if,
    require,
    row_major_steps,
)
from cl_delegate.ops.element_types import EVERY_TYPE
from cl_delegate.ops.movement.remap import selecting
from cl_delegate.ops.movement.reshaping import reshape_node


@dataclasses.dataclass(frozen=True)
class StridedSliceOptions:
    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0
    offset: bool = False  # `end` counts from `begin`.


@dataclasses.dataclass(frozen=True)
class SplitOptions:
    num_splits: int = 0


@dataclasses.dataclass(frozen=True)
class UnpackOptions:
    num: int = 0
    axis: int = 0


def _selection(node: Node) -> tuple[list[range], Shape]:
    """Return the indices taken from each axis of the input, and the output's shape."""
    if node.op == "STRIDED_SLICE":
        return _strided_selection(node)
    shape, begins, sizes = node.input(0).shape, node.integers(1), node.integers(2)
    require(len(begins) == len(sizes) == len(shape), f"its bounds do not match the shape {shape}")
    ranges = []
    for extent, begin, size in zip(shape, begins, sizes, strict=True):
        end = extent if size == -1 else begin + size
        require(0 <= begin <= end <= extent, f"{sizes} at {begins} lies outside {shape}")
        ranges.append(range(begin, end))
    return ranges, tuple(map(len, ranges))


def _strided_selection(node: Node) -> tuple[list[range], Shape]:
    shape, options = node.input(0).shape, node.options
    begins, ends, strides = (node.integers(position) for position in (1, 2, 3))
    require(len(begins) == len(ends) == len(strides), "its bounds differ in length")
    entries = range(len(begins))
    ellipses = [i for i in entries if options.ellipsis_mask >> i & 1]
    new_axes = [i for i in entries if options.new_axis_mask >> i & 1 and i not in ellipses]
    unnamed = len(shape) - (len(begins) - len(ellipses) - len(new_axes))
    require(unnamed >= 0 and len(ellipses) <= 1, f"its bounds do not match the shape {shape}")
    ranges: list[range] = []
    result: list[int] = []
    for i in (*entries, None):
        if i in ellipses or i is None:
            whole = shape[len(ranges) :][:unnamed]
            ranges, result = ranges + [range(extent) for extent in whole], result + list(whole)
        elif i in new_axes:
            result.append(1)
        else:
            extent, stride = shape[len(ranges)], strides[i]
            require(stride != 0, "a stride is zero")
            begin = None if options.begin_mask >> i & 1 else begins[i]
            start = range(extent)[begin::stride].start
            if options.shrink_axis_mask >> i & 1:
                require(0 <= start < extent, f"index {begin} lies outside {shape}")
                ranges.append(range(start, start + 1))
                continue
            end = None if options.end_mask >> i & 1 else ends[i] + (start if options.offset else 0)
            ranges.append(range(extent)[begin:end:stride])
            result.append(len(ranges[-1]))
            # LiteRT computes the size of such a result from `end` alone, whatever it then copies.
            differs = options.offset and len(range(0, ends[i], stride)) != result[-1]
            refuse_if(differs, "with `offset`, an end is masked or lies outside the input")
    return ranges, tuple(result)


def _slice(node: Node) -> Selection:
    parts = list(zip(_selection(node)[0], row_major_steps(node.input(0).shape), strict=True))
    origin = sum(taken.start * step for taken, step in parts)
    return Selection(origin, tuple((len(taken), taken.step * step) for taken, step in parts))


def _sliced_constant(node: Node) -> NDArray[Any]:
    ranges, shape = _selection(node)
    return np.asarray(node.constant(0)[np.ix_(*ranges)]).reshape(shape)


def _pieces(node: Node) -> tuple[Value, int, list[int]]:
    """Return the input of a SPLIT, SPLIT_V or UNPACK, the axis, and the output sizes along it."""
    count = len(node.outputs)
    source = node.input(1 if node.op == "SPLIT" else 0)
    if node.op == "UNPACK":
        declared, axes = node.options.num, [node.options.axis]
    else:
        declared, axes = node.options.num_splits, node.integers(0 if node.op == "SPLIT" else 2)
    require(declared == count, f"it has {count} outputs for {declared} pieces")
    require(len(axes) == 1, "it needs exactly one axis")
    axis = normalize_axis(axes[0], len(source.shape))
    extent = source.shape[axis]
    if node.op == "SPLIT_V":
        sizes = node.integers(1)
        if sizes.count(-1) == 1:
            sizes[sizes.index(-1)] = extent - sum(sizes) - 1
    else:
        sizes = [extent // count if node.op == "SPLIT" else 1] * count
    fits = len(sizes) == count and sum(sizes) == extent and min(sizes) >= 0
    require(fits, f"an axis of {extent} cannot be cut into {sizes}")
    return source, axis, sizes


def _infer_pieces(node: Node) -> list[Shape]:
    source, axis, sizes = _pieces(node)
    before, after = source.shape[:axis], source.shape[axis + 1 :]
    return [before + (() if node.op == "UNPACK" else (size,)) + after for size in sizes]


def _as_slices(node: Node) -> list[Node]:
    source, axis, sizes = _pieces(node)
    nodes, begin = [], [0] * len(source.shape)
    for size, result in zip(sizes, node.outputs, strict=True):
        shape = (*source.shape[:axis], size, *source.shape[axis + 1 :])
        piece = result if shape == result.shape else result.intermediate("piece", shape)
        bounds = [Value.constant(np.array(numbers, np.int32)) for numbers in (begin, shape)]
        nodes.append(node.derive("SLICE", [source, *bounds], piece))
        if piece is not result:
            nodes.append(reshape_node(node, piece, result))
        begin[axis] += size
    return nodes


def _slicer(name: str, bounds: int, options: type | None = None) -> Operator:
    return Operator(
        name=name,
        infer=lambda node: [_selection(node)[1]],
        inputs=1 + bounds,
        options=options,
        types=EVERY_TYPE,
        static_inputs=range(1, 1 + bounds),
        evaluate=_sliced_constant,
        **selecting(_slice),
    )


def _splitter(name: str, options: type, static_inputs: Sequence[int]) -> Operator:
    return Operator(
        name=name,
        infer=_infer_pieces,
        inputs=1 + len(static_inputs),
        options=options,
        types=EVERY_TYPE,
        static_inputs=static_inputs,
        decompose=_as_slices,
    )


OPERATORS = (
    _slicer("SLICE", 2),
    _slicer("STRIDED_SLICE", 3, StridedSliceOptions),
    _splitter("SPLIT", SplitOptions, [0]),
    _splitter("SPLIT_V", SplitOptions, [1, 2]),
    _splitter("UNPACK", UnpackOptions, []),
)
