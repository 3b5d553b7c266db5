"""Recognizes the arithmetic of a decoder's layers, by walking back from its result.

Each step may have other readers, which then keep it alive. So a match never has to be private.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cl_delegate.graph import Node, Value
from cl_delegate.graph.editing import UseLists
from cl_delegate.ops.language.heads import RmsNorm
from cl_delegate.ops.movement import reshaping
from cl_delegate.ops.reduce.reduction import reduces_channels

_FLOAT_MAX = float(np.finfo(np.float32).max)


class Rotation(NamedTuple):
    """A rotary embedding. Its tables have a channel for each of the source's, or for each pair."""

    source: Value
    cosines: Value
    sines: Value


def number_in(value: Value) -> float | None:
    is_number = value.data is not None and value.size == 1 and value.dtype == np.float32
    return float(value.data.item()) if is_number and value.data is not None else None


class Matcher:
    def __init__(self, uses: UseLists) -> None:
        self.uses = uses

    def node(self, value: Value, *ops: str) -> Node | None:
        """Return the value's producer, if it is one of the operators and clamps only infinities."""
        node = self.uses.producer(value)
        if (
            node is None
            or node.op not in ops
            or value.limits not in (None, (-_FLOAT_MAX, _FLOAT_MAX))
        ):
            return None
        return node

    def operand_pairs(self, value: Value, op: str) -> Iterator[tuple[Value, Value]]:
        """Yield the operands of a commutative producer, in both orders."""
        if node := self.node(value, op):
            yield node.input(0), node.input(1)
            yield node.input(1), node.input(0)

    def before_reshapes(self, value: Value) -> Value:
        while node := self.node(value, *reshaping.NAMES):
            value = node.input(0)
        return value

    def scaling(self, value: Value) -> tuple[Value, float] | None:
        """Match a product with one number, and return the other operand and that number."""
        for source, factor in self.operand_pairs(value, "MUL"):
            if (number := number_in(factor)) is not None and source.data is None:
                return source, number
        if (node := self.node(value, "DIV")) and (divisor := number_in(node.input(1))):
            return node.input(0), 1 / divisor
        return (node.input(0), -1.0) if (node := self.node(value, "NEG")) else None

    def rms_norm(self, value: Value) -> tuple[Value, RmsNorm] | None:
        """Match x * rsqrt(mean(x * x) + epsilon) * gain over the channels, and return x."""
        gain = None
        for normalized, factors in self.operand_pairs(value, "MUL"):
            is_row = factors.size == factors.channels == normalized.channels > 1
            if factors.data is not None and is_row and normalized.size == value.size:
                value, gain = normalized, factors.data.reshape(-1)
                break
        for source, inverse in self.operand_pairs(value, "MUL"):
            lines_up = inverse.shape == (*source.shape[:-1], 1) or inverse.size == source.rows == 1
            root = self.node(self.before_reshapes(inverse), "RSQRT")
            if not (root and lines_up and source.dtype == np.float32):
                continue
            for mean, epsilon in self.operand_pairs(self.before_reshapes(root.input(0)), "ADD"):
                if (number := number_in(epsilon)) is not None and self._is_mean_square(
                    mean, source
                ):
                    return source, RmsNorm(number, gain)
        return None

    def rotation(self, value: Value) -> Rotation | None:
        found = self._rotation_of_whole(value) or self._rotation_of_halves(value)
        if found is None or found.source.shape != value.shape:
            return None
        widths = value.channels, value.channels // 2
        fits = found.cosines.shape == found.sines.shape and found.cosines.channels in widths
        return found if fits else None

    def half(self, value: Value, which: int) -> Value | None:
        """Return the tensor of whose channels the value is the first or the second half."""
        if (node := self.node(value, "SLICE")) is None:
            return None
        whole, begins = node.input(0), node.integers(1)
        is_half = whole.shape == (*value.shape[:-1], 2 * value.channels)
        return whole if is_half and begins[-1] == which * value.channels else None

    def _is_mean_square(self, mean: Value, source: Value) -> bool:
        total, factor = self.scaling(self.before_reshapes(mean)) or (mean, 1.0)
        reduction = self.node(self.before_reshapes(total), "MEAN", "SUM")
        if reduction is None or not reduces_channels(reduction):
            return False
        square = self.node(reduction.input(0), "MUL", "SQUARE")
        factor *= source.channels if reduction.op == "SUM" else 1
        return square is not None and set(square.operands) == {source} and abs(factor - 1) < 1e-7

    def _joined_halves(self, value: Value) -> list[Value] | None:
        node = self.node(value, "CONCATENATION")
        halves = [(*value.shape[:-1], value.channels // 2)] * 2
        return node.operands if node and [v.shape for v in node.operands] == halves else None

    def _rotation_of_whole(self, value: Value) -> Rotation | None:
        """Match x * cos + concatenate(-second half, first half) * sin."""
        for straight, turned in self.operand_pairs(value, "ADD"):
            for swapped, sines in self.operand_pairs(turned, "MUL"):
                if not (halves := self._joined_halves(swapped)):
                    continue
                source, (second, sign) = (
                    self.half(halves[1], 0),
                    self.scaling(halves[0]) or (value, 0),
                )
                for same, cosines in self.operand_pairs(straight, "MUL"):
                    if same is source is self.half(second, 1) and sign == -1:
                        return Rotation(same, cosines, sines)
        return None

    def _rotation_of_halves(self, value: Value) -> Rotation | None:
        """Match concatenate(first * cos - second * sin, second * cos + first * sin)."""
        if not (halves := self._joined_halves(value)):
            return None
        difference, total = self.node(halves[0], "SUB"), self.node(halves[1], "ADD")
        if not difference or not total:
            return None
        added = {
            frozenset(pair) for term in total.operands for pair in self.operand_pairs(term, "MUL")
        }
        for first, cosines in self.operand_pairs(difference.input(0), "MUL"):
            for second, sines in self.operand_pairs(difference.input(1), "MUL"):
                source = self.half(first, 0)
                fits = added == {frozenset((second, cosines)), frozenset((first, sines))}
                if source is not None and source is self.half(second, 1) and fits:
                    return Rotation(source, cosines, sines)
        return None
