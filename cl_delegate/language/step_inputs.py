"""Computes a signature's positions and masks on the device, from the control block."""

from __future__ import annotations

import numpy as np

from cl_delegate.errors import UnsupportedError
from cl_delegate.graph import Value
from cl_delegate.language.metadata import Metadata
from cl_delegate.ops.decomposition import Decomposition

_MASKED = np.float32(-1e30)


class StepInputs:
    """Makes the inputs of a step of `length` tokens, of which the first `count` are no padding."""

    def __init__(self, builder: Decomposition, start: Value, count: Value, length: int) -> None:
        self._op, self._start, self._count, self._length = builder, start, count, length

    def positions(self) -> Value:
        """Return each token's position. As in LiteRT-LM, padding has zero, which marks it."""
        op, offsets = self._op, self._op.count(self._length)
        if self._length == 1:
            return self._start
        return op("SELECT_V2", op("LESS", offsets, self._count), op("ADD", offsets, self._start), 0)

    def parameters(self, size: int) -> Value:
        """Return the first position that the step writes, and twice the end of the filled cache."""
        op, word = self._op, np.arange(size)
        starts = op("MUL", self._start, (word < 3).astype(np.int32))
        return op("ADD", starts, op("MUL", self._count, np.isin(word, (1, 2)).astype(np.int32)))

    def causal_mask(self, wanted: Value) -> Value:
        op, columns = self._op, self._op.count(wanted.channels)
        return self._as_mask(op("LESS_EQUAL", columns, self._row_positions()), wanted)

    def window_mask(self, wanted: Value, metadata: Metadata) -> Value:
        """Mask a ring buffer, which either holds the step's own keys or is followed by them."""
        op, ring, own = self._op, metadata.ring_size, wanted.channels - metadata.ring_size
        if not 0 < metadata.window <= ring or own not in (self._length, 0):
            raise UnsupportedError(
                f"the mask {wanted.name!r} of {wanted.shape} does not fit the window of "
                f"{metadata.window} and the ring buffer of {ring} that the metadata gives"
            )
        newest = op("SUB", self._start if own else op("ADD", self._start, self._count), 1)
        held = op("SUB", newest, op("FLOOR_MOD", op("SUB", newest, op.count(ring)), ring))
        if own:
            held = op("CONCATENATION", held, op("ADD", op.count(own), self._start), axis=0)
        rows = self._row_positions()
        oldest = op("MAXIMUM", op("SUB", rows, metadata.window - 1), 0)
        visible = op("LOGICAL_AND", op("LESS_EQUAL", held, rows), op("GREATER_EQUAL", held, oldest))
        return self._as_mask(visible, wanted)

    def _row_positions(self) -> Value:
        """Return a column of positions, in which padding repeats the last token's."""
        op = self._op
        if self._length == 1:
            return self._start
        return op(
            "ADD", op("MINIMUM", op.count(self._length, 1), op("SUB", self._count, 1)), self._start
        )

    def _as_mask(self, visible: Value, wanted: Value) -> Value:
        if wanted.dtype == np.bool_:
            return visible
        return self._op("SELECT_V2", visible, np.float32(0), _MASKED, dtype=np.float32)
