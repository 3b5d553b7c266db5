"""The padded graph while it is being built: its nodes, layouts, masks and run-time numbers."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cl_delegate.compiler.capacity.layouts import (
    Axis,
    Domain,
    Layout,
    Size,
    padded_axes,
    prove,
    varies,
    whole,
)
from cl_delegate.compiler.passes.constant_budget import ConstantBudget
from cl_delegate.compiler.passes.specialization import resolve
from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.movement import reshaping
from cl_delegate.ops.quantized.scales import zero_point_of

# These move the padding of their first input, and nothing else, into that of their result.
_MOVE_PADDING = reshaping.NAMES | {"TRANSPOSE"}


class Trace(Domain):
    """Every value has its shape at the capacity. Its padding may hold anything, even NaN."""

    def __init__(self, capacities: Shape, budget: ConstantBudget) -> None:
        super().__init__(capacities)
        self.nodes: list[Node] = []
        self.origin = Node("", [], [])  # The model's node, for which new nodes are reported.
        self.producers: dict[Value, Node] = {}
        self.layouts: dict[Value, Layout] = {}  # Only of values that have padding.
        # The elements of the constants that follow from the lengths. `data` is right only at the
        # capacity.
        self.numbers: dict[Value, list[Size]] = {}
        self._budget = budget
        self._to_zero: set[Value] = set()
        self._passed: dict[Value, list[Size]] = {}
        self._masks: dict[Hashable, Value] = {}

    def layout(self, value: Value) -> Layout:
        return self.layouts.get(value) or tuple(map(whole, value.shape))

    def elements(self, value: Value) -> list[Size]:
        """Return the elements of a constant, such as the sizes that a RESHAPE is given."""
        assert value.data is not None
        return list(self.numbers.get(value) or value.data.reshape(-1).tolist())

    def emit(self, node: Node) -> None:
        """Infer the node's shapes, and keep it unless it folds into a constant."""
        if not resolve(dataclasses.replace(node, inputs=list(node.inputs)), self._budget):
            self.nodes.append(node)
            self.producers |= dict.fromkeys(node.outputs, node)

    def call(self, op: str, like: Value | DTypeLike, *operands: Any, **options: Any) -> Value:
        """Add a node whose result has the type `like`, or the type and scale of that value."""
        if isinstance(like, Value):
            result = like.intermediate(op.lower())
            result.quantization, result.keep_float = like.quantization, like.keep_float
        else:
            result = Value(op.lower(), (), np.dtype(like))
        inputs: list[Value | None] = [x if isinstance(x, Value) else integers(x) for x in operands]
        option_type = REGISTRY[op].options
        self.emit(self.origin.derive(op, inputs, result, option_type and option_type(**options)))
        return result

    def passed(self, sizes: Sequence[Size], dtype: DTypeLike, shape: Shape = ()) -> Value:
        """Return a tensor of numbers that the host looks up for each run."""
        if not any(map(varies, sizes)):
            return Value.constant(np.array(sizes, dtype).reshape(shape))
        sizes = [self.settle(size) for size in sizes]
        for value, known in self._passed.items():
            fits = (value.dtype, value.shape) == (np.dtype(dtype), shape)
            if fits and all(map(np.array_equal, known, sizes)):
                return value
        value = Value("length", shape, np.dtype(dtype), keep_float=True)
        self._passed[value] = sizes
        return value

    def integer(self, size: Size) -> Value:
        return self.passed([size], np.int32)

    def mask(self, value: Value, axes: Sequence[int]) -> Value:
        """Return booleans that broadcast to the value, and are false in the padding of `axes`."""
        layout, mask = self.layout(value), None
        for number in axes:
            shape = [size if i == number else 1 for i, size in enumerate(value.shape)]
            own = self.call("RESHAPE", bool, self._is_real(layout[number]), shape)
            mask = own if mask is None else self.call("LOGICAL_AND", bool, mask, own)
        assert mask is not None
        return mask

    def filled(self, value: Value, axes: Sequence[int], fill: Value) -> Value:
        """Return the value with `fill` in the padding of `axes`. A select lets no NaN through."""
        layout = self.layout(value)
        if not (axes := [number for number in axes if layout[number].is_padded]):
            return value
        result = self.call("SELECT_V2", value, self.mask(value, axes), value, fill)
        self.layouts[result] = layout
        return result

    def zeroed(self, value: Value) -> Value:
        """Return the value with zeros in all its padding.

        The select goes before any transposes and reshapes, and serves all readers. It then fuses
        with the kernel that computes the value, and breaks no pattern that follows.
        """
        if value.data is not None:
            return self.filled(value, range(len(value.shape)), zero_of(value))
        source = value
        while (node := self.producers.get(source)) and self._moves_padding(node):
            source = node.input(0)
        self._to_zero.add(source)
        return value

    def finish(self) -> dict[Value, NDArray[Any]]:
        """Complete `nodes`, and return the new inputs, each with its content at every point."""
        pending, self.nodes, zeroed = self.nodes, [], dict[Value, Value]()
        for node in pending:
            for value in node.operands:
                if value in self._to_zero and value not in zeroed:
                    self.origin = self.producers.get(value, node)
                    zeroed[value] = self.filled(value, range(len(value.shape)), zero_of(value))
            node.inputs = [value and zeroed.get(value, value) for value in node.inputs]
            self.nodes.append(node)
        # Masks are shared, so whatever needs only the lengths must come first.
        known, early, late = set(self._passed), list[Node](), list[Node]()
        for node in self.nodes:
            if is_early := all(v in known or v.data is not None for v in node.operands):
                known.update(node.outputs)
            (early if is_early else late).append(node)
        self.nodes, self.origin = [], Node("", [], [])
        inputs = dict(map(self._input_for, dict.fromkeys(value.dtype for value in self._passed)))
        self.nodes += early + late
        return inputs

    def _moves_padding(self, node: Node) -> bool:
        source = node.input(0)  # It has no layout if a rule made it.
        is_alike = source in self.layouts and source.quantization == node.output.quantization
        return node.op in _MOVE_PADDING and source.data is None and is_alike

    def _input_for(self, dtype: np.dtype[Any]) -> tuple[Value, NDArray[Any]]:
        """Cut all the passed numbers of one type from one input, which takes one upload."""
        values = [value for value in self._passed if value.dtype == dtype]
        columns = [size for value in values for size in self._passed[value]]
        vector, begin = Value("lengths", (len(columns),), dtype), 0
        for value in values:
            piece = self.call("SLICE", value, vector, [begin], [value.size])
            self.emit(reshaping.reshape_node(self.origin, piece, value))
            begin += value.size
        table = np.stack([np.broadcast_to(column, self.valid.shape) for column in columns], axis=1)
        return vector, table.astype(dtype)

    def _is_real(self, axis: Axis) -> Value:
        key, factors = axis.key, axis.factors
        if key not in self._masks:
            origin, self.origin = self.origin, Node("", [], [])
            places = np.indices([factor.capacity for factor in factors]).reshape(len(factors), -1)
            mask, *others = [
                self.call("LESS", bool, indices, self.integer(factor.size))
                for indices, factor in zip(places, factors, strict=True)
                if varies(factor.size)
            ]
            for other in others:
                mask = self.call("LOGICAL_AND", bool, mask, other)
            self._masks[key], self.origin = mask, origin
        return self._masks[key]

    def shifted(self, value: Value, axis: int, first: Size, count: int, step: int = 1) -> Value:
        """Gather `count` elements from the index `first` on. Those out of range are zero bits."""
        places = self.call("ADD", np.int32, np.arange(count) * step, self.integer(first))
        return self.call("GATHER", value, value, places, axis=axis)

    def set_layout(self, value: Value, layout: Layout) -> None:
        assert tuple(axis.capacity for axis in layout) == value.shape, self.origin.label
        if padded := padded_axes(layout):
            prove(value.size, "it is empty")
            scales = value.quantization
            is_along = scales and len(scales.scales) > 1 and scales.axis in padded
            prove(not is_along and not value.blocks, "its scales lie along a varying axis")
            self.layouts[value] = layout

    def set_numbers(self, value: Value, elements: Sequence[Size]) -> None:
        if any(map(varies, settled := list(map(self.settle, elements)))):
            self.numbers[value] = settled


def integers(numbers: Any) -> Value:
    return Value.constant(np.array(numbers, np.int32))


def scalar_like(value: Value, number: Any) -> Value:
    """Return a constant with the value's type and scale, that stores `number`."""
    scales = value.quantization
    prove(not scales or len(scales.scales) == 1, "it has a scale for each channel")
    data = np.array(number, value.dtype)
    return dataclasses.replace(Value.constant(data), quantization=scales)


def zero_of(value: Value) -> Value:
    return scalar_like(value, zero_point_of(value))
