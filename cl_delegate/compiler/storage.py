"""The choice of each tensor's storage, and of which tensors are views of others."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cl_delegate.cl import CLContext, TensorDescriptor
from cl_delegate.cl.storage_choice import describe
from cl_delegate.cl.strided_descriptor import Strides
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops.movement import reshaping
from cl_delegate.ops.movement.concatenation import axis_of
from cl_delegate.options import TensorStorageType as Storage


class StridedView(NamedTuple):
    """A tensor that has no memory. Kernels read its slices where they lie in `owner`."""

    owner: Value
    strides: Strides


class StorageMap:
    """Each tensor's storage. Reshapes and concatenations become views where possible."""

    def __init__(self, graph: Graph, context: CLContext, storage: Storage | None, half: bool):
        self._context, self._storage, self._half = context, storage, half
        self._boundary = {*graph.inputs, *graph.outputs}
        self._parents: dict[Value, tuple[Value, int]] = {}
        self._descriptors: dict[Value, TensorDescriptor] = {}
        self._float_roots: set[Value] = set()
        self._strided: dict[Value, StridedView] = {}
        self.view_nodes: set[Node] = set()
        if state := {value.state: value for value in graph.inputs if value.state}:
            updated = (value for node in graph.nodes for value in node.outputs if value.state)
            self._parents = {value: (state[value.state], 0) for value in updated if value.state}
        if storage is None:
            # Backwards, so that a producer can end up writing straight into an output.
            self.view_nodes = {node for node in reversed(graph.nodes) if self._make_views(node)}
        # Views share their root's type. Offsets that are aligned for half are aligned for float
        # too.
        self._float_roots = {self.root(view)[0] for view in self._parents if view.keep_float}

    def root(self, value: Value) -> tuple[Value, int]:
        """Return the tensor that owns the value's memory, and the offset into it in elements."""
        path, offset = [], 0
        while value in self._parents:
            path.append(value)
            value = self._parents[value][0]
        for view in reversed(path):  # Compress the path, so that long chains are walked once.
            offset += self._parents[view][1]
            self._parents[view] = value, offset
        return value, offset

    def descriptor(self, value: Value) -> TensorDescriptor:
        if value not in self._descriptors:
            storage = None if self._is_fixed(value) else self._storage
            dtype = self.stored_type(value)
            self._descriptors[value] = describe(value.shape, dtype, storage, self._context)
        return self._descriptors[value]

    def may_be_view(self, value: Value) -> bool:
        """Return whether nothing requires the value to lie in memory of its own, or of another."""
        return self._storage is None and self._is_free(value)

    def add_strided_views(self, node: Node, views: Mapping[Value, StridedView]) -> None:
        """Record that a node needs no kernel. `views` has its result in each shape that is read."""
        self.view_nodes.add(node)
        self._strided |= views

    def strided_view(self, value: Value) -> StridedView | None:
        return self._strided.get(value)

    def _is_fixed(self, value: Value) -> bool:
        return value in self._boundary or value.data is not None or value.state is not None

    def _is_free(self, value: Value) -> bool:
        return not self._is_fixed(value) and value not in self._parents

    def stored_type(self, value: Value) -> np.dtype[np.generic]:
        root = self.root(value)[0]
        stays = self._is_fixed(root) or root.keep_float or root in self._float_roots
        shrinks = root.state.half if root.state else self._half and not stays
        return np.dtype(np.float16) if shrinks and value.dtype == np.float32 else value.dtype

    def _make_views(self, node: Node) -> bool:
        if node.op in reshaping.NAMES:
            for view, owner in ((node.output, node.input(0)), (node.input(0), node.output)):
                if self._is_free(view) and owner.data is None:
                    self._parents[view] = (owner, 0)
                    return True
        return node.op == "CONCATENATION" and self._place_parts(node)

    def _place_parts(self, node: Node) -> bool:
        parts = node.operands
        offsets = [0, *itertools.accumulate(part.size for part in parts[:-1])]
        alignment = max(4, 16 // self.stored_type(node.output).itemsize)
        if (
            math.prod(node.output.shape[: axis_of(node)]) != 1
            or len(set(parts)) < len(parts)
            or not all(map(self._is_free, parts))
            or any(offset % alignment for offset in offsets)
        ):
            return False
        self._parents |= {
            p: (node.output, offset) for p, offset in zip(parts, offsets, strict=True)
        }
        return True
