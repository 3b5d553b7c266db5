"""A flatbuffer reader that checks every offset, which the flatbuffers package does not do."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.errors import ModelError
from cl_delegate.tflite import limits

# The budget charged for a table without fields, in bytes of a vector that is as slow to read.
_TABLE_COST = 24


def file_range(content: bytes | memoryview, start: int, size: int) -> memoryview:
    if start < 0 or start + size > len(content):
        raise ModelError(
            f"the file is truncated or damaged: it has {len(content)} bytes, and refers to "
            f"{size} at offset {start}"
        )
    return memoryview(content)[start : start + size]


class Table:
    """A flatbuffer table.

    Fields are addressed by slot, and `kind` is a `struct` format character.
    """

    def __init__(self, content: bytes | memoryview, position: int, budget: limits.Budget) -> None:
        self.content = content
        self._budget = budget
        self._position = position
        vtable = position - self._unpack("i", position)
        slots = max(0, self._unpack("H", vtable) // 2 - 2)
        budget.spend(_TABLE_COST + 2 * slots)
        self._offsets = struct.unpack(f"<{slots}H", file_range(content, vtable + 4, 2 * slots))

    @classmethod
    def root(cls, content: bytes | memoryview) -> Table:
        return cls(
            content, int.from_bytes(content[:4], "little"), limits.description_budget(len(content))
        )

    @property
    def slots_in_use(self) -> list[int]:
        return [slot for slot, offset in enumerate(self._offsets) if offset]

    def scalar(self, slot: int, kind: str, default: Any = 0) -> Any:
        field = self._field(slot)
        return default if field is None else self._unpack(kind, field)

    def table(self, slot: int) -> Table | None:
        field = self._field(slot)
        return None if field is None else Table(self.content, self._follow(field), self._budget)

    def data(self, slot: int, kind: str = "B") -> NDArray[Any]:
        """Return a view of a vector, without copying it or charging the budget."""
        start, count = self._extent(slot)
        data = file_range(self.content, start, count * struct.calcsize(f"<{kind}"))
        return np.frombuffer(data, f"<{kind}")

    def vector(self, slot: int, kind: str) -> NDArray[Any]:
        vector = self.data(slot, kind)
        self._budget.spend(vector.nbytes)
        return vector

    def integers(self, slot: int, what: str = "numbers in a list") -> tuple[int, ...]:
        self.require_length(slot, limits.MAX_OPERANDS, what)
        return tuple(self.vector(slot, "i").tolist())

    def string(self, slot: int) -> str:
        self.require_length(slot, limits.MAX_NAME_BYTES, "bytes in a name")
        return self.vector(slot, "B").tobytes().decode("utf-8", "replace")

    def tables(self, slot: int) -> list[Table]:
        start, _ = self._extent(slot)
        offsets = enumerate(self.vector(slot, "I").tolist())
        return [Table(self.content, start + 4 * i + to, self._budget) for i, to in offsets]

    def length(self, slot: int) -> int:
        start, count = self._extent(slot)
        return len(file_range(self.content, start, count))

    def require_length(self, slot: int, limit: int, what: str) -> None:
        limits.Budget(limit, what).spend(self.length(slot))

    def _extent(self, slot: int) -> tuple[int, int]:
        field = self._field(slot)
        if field is None:
            return 0, 0
        vector = self._follow(field)
        return vector + 4, self._unpack("I", vector)

    def _field(self, slot: int) -> int | None:
        offset = self._offsets[slot] if slot < len(self._offsets) else 0
        return self._position + offset if offset else None

    def _follow(self, field: int) -> int:
        return field + int(self._unpack("I", field))

    def _unpack(self, kind: str, position: int) -> Any:
        layout = f"<{kind}"
        return struct.unpack(layout, file_range(self.content, position, struct.calcsize(layout)))[0]
