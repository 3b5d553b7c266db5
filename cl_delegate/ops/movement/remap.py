"""Kernel calls with one work item per output slice, chiefly of kernels/movement/remap.cl."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from cl_delegate.cl.tensor_descriptor import MAX_RANK
from cl_delegate.graph import Node, Value
from cl_delegate.ops.definition import KernelCall, Target, tiles_of_slices

AXES = MAX_RANK  # The number of axes in kernels whose index arithmetic is unrolled.
_USUAL_AXES = 6  # Each axis costs a division, so remap.cl unrolls more only when needed.


@dataclasses.dataclass(frozen=True)
class Axis:
    """An axis of the output. One step along it advances `step` elements in the source."""

    size: int
    step: int
    begin: int = 0  # The leading padding. `count` source elements follow it (None: `size`).
    count: int | None = None


def slice_call(
    file: str, node: Node, target: Target, names: Sequence[str], **fields: Any
) -> KernelCall:
    """Return a call of a kernel that has one work item per output slice.

    The kernel reads the node's first inputs under `names`, and writes the output as "dst".
    """
    return KernelCall(
        file=file,
        tiles=tiles_of_slices(node.output, target),
        reads={name: node.input(position) for position, name in enumerate(names)},
        writes={"dst": node.output},
        **fields,
    )


def remap_call(
    source: Value,
    result: Value,
    axes: Sequence[Axis],
    target: Target,
    origin: int = 0,
    fill: Value | None = None,
    mirror: str | None = None,
) -> KernelCall:
    """Return a call of remap.cl, a strided copy with optional padding.

    `axes` are ordered from outermost to innermost. `origin` is the flat index of the first source
    element.
    """
    channels = source.channels
    whole_rows = (
        bool(axes)
        and result.channels == channels > 0
        and axes[-1] in (Axis(channels, 1), Axis(channels, 1, 0, channels))
        and all(number % channels == 0 for number in (origin, *(axis.step for axis in axes[:-1])))
    )
    unit = channels if whole_rows else 1
    inner_first = list(reversed(axes[:-1] if whole_rows else axes))
    slots = AXES if len(inner_first) > _USUAL_AXES else _USUAL_AXES
    ints = {"origin": origin // unit, "edge": int(mirror == "SYMMETRIC")}
    for number, axis in enumerate(inner_first + [Axis(1, 0)] * (slots - len(inner_first))):
        count = axis.size if axis.count is None else axis.count
        ints[f"size{number}"], ints[f"begin{number}"] = axis.size, axis.begin
        ints[f"count{number}"], ints[f"step{number}"] = count, axis.step // unit if count > 1 else 0
    return KernelCall(
        file="movement/remap.cl",
        tiles=tiles_of_slices(result, target),
        reads={"src": source} | ({"fill": fill} if fill else {}),
        writes={"dst": result},
        ints=ints,
        defines=move_defines(whole_rows, fill=fill is not None)
        | {"MIRROR": mirror is not None, "ALL_AXES": slots == AXES},
    )


def move_defines(whole_rows: bool, *, fill: bool = False, base: bool = False) -> dict[str, int]:
    """Return the macros that configure kernels/lib/move.cl."""
    return {"WHOLE_ROWS": whole_rows, "HAS_FILL": fill, "HAS_BASE": base}
