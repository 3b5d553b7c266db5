"""Defines the public summary of a compiled model."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from cl_delegate.errors import printable
from cl_delegate.options import TensorStorageType


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlannedOperation:
    """Describes one operation. The last five fields describe the tensor that it writes."""

    operators: tuple[str, ...]
    nodes: tuple[int, ...]  # Their indices in the model.
    variant: str
    launch: int  # Operations that share a number are chained in one launch.
    name: str
    shape: tuple[int, ...]
    dtype: str
    storage: TensorStorageType
    dense: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """Lists the operations of one run, in order. It prints as a table."""

    operations: tuple[PlannedOperation, ...]
    launches: int
    arena_bytes: int

    def __str__(self) -> str:
        rows = [("launch", "operators", "variant", "result", "type", "storage")]
        rows += [
            (
                str(operation.launch),
                printable("+".join(operation.operators)),
                operation.variant,
                "x".join(map(str, operation.shape)) or "scalar",
                operation.dtype,
                "dense" if operation.dense else operation.storage.name,
            )
            for operation in self.operations
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        totals = f"operations: {len(self.operations)}, launches: {self.launches}"
        return "\n".join([*lines, f"{totals}, arena: {self.arena_bytes:,} bytes"])


def join_plans(parts: Iterable[Plan]) -> Plan:
    """Summarize plans that run one after another."""
    operations: list[PlannedOperation] = []
    launches = arena_bytes = 0
    for part in parts:
        operations += [dataclasses.replace(o, launch=launches + o.launch) for o in part.operations]
        launches, arena_bytes = launches + part.launches, arena_bytes + part.arena_bytes
    return Plan(operations=tuple(operations), launches=launches, arena_bytes=arena_bytes)
