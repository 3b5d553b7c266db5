"""StableHLO's gather and scatter, lowered to a flat tensor and one index per element."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from cl_delegate.graph import Node, Value
from cl_delegate.ops.decomposition import (
    Decomposition,
    decomposed_operator,
    require_alike,
    require_indices,
    typed_like,
)
from cl_delegate.ops.definition import require, row_major_steps
from cl_delegate.ops.element_types import EVERY_TYPE, SUMMABLE
from cl_delegate.ops.indexing.gathering import clamped
from cl_delegate.ops.indexing.scattering import scatter
from cl_delegate.ops.stablehlo.bodies import BODY_LIMITS, combination_of


@dataclasses.dataclass(frozen=True)
class GatherOptions:
    offset_dims: tuple[int, ...] = ()
    collapsed_slice_dims: tuple[int, ...] = ()
    start_index_map: tuple[int, ...] = ()
    index_vector_dim: int = 0
    slice_sizes: tuple[int, ...] = ()
    indices_are_sorted: bool = False  # Only a hint, which the kernels do not need.


@dataclasses.dataclass(frozen=True)
class ScatterOptions:
    indices_are_sorted: bool = False  # These two are only hints, which the kernels do not need.
    unique_indices: bool = False
    update_window_dims: tuple[int, ...] = ()
    inserted_window_dims: tuple[int, ...] = ()
    scatter_dims_to_operand_dims: tuple[int, ...] = ()
    index_vector_dim: int = 0
    update_computation_subgraph_index: int = 0

    @property
    def callees(self) -> tuple[int, ...]:
        return (self.update_computation_subgraph_index,)


@dataclasses.dataclass(frozen=True)
class _Windows:
    """The layout of a gather's result or a scatter's updates: one window per start index."""

    node: Node
    window_axes: Sequence[int]  # The axes that run within a window. The others follow the indices.
    dropped_axes: Sequence[int]  # The operand's axes that the window omits, having size 1 there.
    started_axes: Sequence[int]  # The operand's axis for each coordinate of a start index.

    def __post_init__(self) -> None:
        indices, rank = require_indices(self.node.input(1)).shape, len(self.node.input(0).shape)
        vector_axis = self.node.options.index_vector_dim
        fits = (
            0 <= vector_axis <= len(indices)
            and (*indices, 1)[vector_axis] == len(self.started_axes)
            and len(self.window_axes) + len(self.dropped_axes) == rank
            and _are_axes(self.dropped_axes, rank)
            and _are_axes(self.started_axes, rank)
            and _are_axes(self.window_axes, len(self.shape([1] * len(self.window_axes))))
            and list(self.window_axes) == sorted(self.window_axes)
        )
        require(fits, "its dimension numbers do not fit its operand and indices")

    def shape(self, window: Sequence[int]) -> list[int]:
        sizes = list(self.node.input(1).shape)
        del sizes[self.node.options.index_vector_dim : self.node.options.index_vector_dim + 1]
        for axis, size in zip(self.window_axes, window, strict=True):
            sizes.insert(axis, size)
        return sizes

    def coordinates(
        self, builder: Decomposition, window: Sequence[int]
    ) -> Iterator[tuple[Value, Value]]:
        """Yield (window starts, offsets in the window) for each operand axis. They broadcast."""
        indices, vector_axis = self.node.input(1), self.node.options.index_vector_dim
        spread, places = self.shape([1] * len(window)), zip(self.window_axes, window, strict=True)
        for axis in range(len(self.node.input(0).shape)):
            start = offset = Value.constant(np.int32(0))
            if axis in self.started_axes:
                start = indices
                if len(self.started_axes) > 1:
                    start = builder.cut(indices, vector_axis, self.started_axes.index(axis), 1)
                start = builder.reshape(start, *spread)
            if axis not in self.dropped_axes:
                place, size = next(places)
                offset = builder.count(size, len(spread) - place - 1)
            yield start, offset


def _are_axes(axes: Sequence[int], rank: int) -> bool:
    return len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)


def _gather(node: Node, builder: Decomposition) -> Value:
    source, options, sizes = node.input(0), node.options, node.options.slice_sizes
    windows = _Windows(
        node, options.offset_dims, options.collapsed_slice_dims, options.start_index_map
    )
    fits = len(sizes) == len(source.shape) and all(sizes[a] == 1 for a in windows.dropped_axes)
    fits = fits and all(0 <= size <= whole for size, whole in zip(sizes, source.shape, strict=True))
    require(fits, f"slices of {sizes} do not fit {source.shape}")
    window = [size for axis, size in enumerate(sizes) if axis not in windows.dropped_axes]
    flat, steps = Value.constant(np.int32(0)), row_major_steps(source.shape)
    for axis, (start, offset) in enumerate(windows.coordinates(builder, window)):
        at = builder("ADD", clamped(builder, start, 0, source.shape[axis] - sizes[axis]), offset)
        flat = builder("ADD", builder("MUL", at, steps[axis]), flat)
    flat = builder("BROADCAST_TO", flat, windows.shape(window))
    return builder("GATHER", builder.reshape(source, source.size), flat)


def _scatter(node: Node, builder: Decomposition) -> Value:
    (base, _, updates), options = node.operands, node.options
    require_alike(base, updates)
    windows = _Windows(
        node,
        options.update_window_dims,
        options.inserted_window_dims,
        options.scatter_dims_to_operand_dims,
    )
    fault = f"updates of {updates.shape} do not fit its indices"
    require(_are_axes(windows.window_axes, len(updates.shape)), fault)
    window = [updates.shape[axis] for axis in windows.window_axes]
    require(tuple(windows.shape(window)) == updates.shape, fault)
    flat, inside = Value.constant(np.int32(0)), Value.constant(np.True_)
    steps = row_major_steps(base.shape)
    for axis, (start, offset) in enumerate(windows.coordinates(builder, window)):
        size = base.shape[axis]
        at = builder("ADD", clamped(builder, start, -offset.size, size), offset)
        inside = builder("LOGICAL_AND", builder("GREATER_EQUAL", at, 0), inside)
        inside = builder("LOGICAL_AND", builder("LESS", at, size), inside)
        flat = builder("ADD", builder("MUL", at, steps[axis]), flat)
    ids = builder("BROADCAST_TO", builder("SELECT_V2", inside, flat, -1), updates.shape)
    column = builder.reshape(base, base.size, 1)
    result = scatter(builder, column, ids, updates, base.size, combination_of(node))
    return builder.reshape(result, *base.shape)


OPERATORS = (
    decomposed_operator(
        "STABLEHLO_GATHER",
        _gather,
        inputs=2,
        options=GatherOptions,
        types=EVERY_TYPE,
        limits="a start is moved so that its slice fits",
        **typed_like(0),
    ),
    decomposed_operator(
        "STABLEHLO_SCATTER",
        _scatter,
        inputs=3,
        options=ScatterOptions,
        types=(*SUMMABLE, "bool"),
        limits=f"an element out of range is skipped; {BODY_LIMITS}",
        **typed_like(0),
    ),
)
