"""Kernel calls with one work item per output slice, chiefly of kernels/movement/remap.cl."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from cl_delegate.cl.tensor_descriptor import MAX_RANK
from cl_delegate.graph import Node, Value
from cl_delegate.graph.element_order import Selection
from cl_delegate.ops.definition import KernelCall, Target, only_variant, tiles_of_slices
from cl_delegate.ops.movement.transposing import transposing_call

AXES = MAX_RANK  # The number of axes in kernels whose index arithmetic is unrolled.
_FEW_AXES = (2, 4)  # Each axis costs a division, so remap.cl unrolls more only when needed.


@dataclasses.dataclass(frozen=True)
class Axis:
    """An axis of the output. One step along it advances `step` elements in the source."""

    size: int
    step: int
    begin: int = 0  # The leading padding. `count` source elements follow it (None: `size`).
    count: int | None = None


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    """Return as few axes as describe the same copy, the innermost first."""
    merged = [Axis(1, 1)]
    for axis in reversed(axes):
        inner, count = merged[-1], axis.size if axis.count is None else axis.count
        is_whole = not inner.begin and inner.count in (None, inner.size)
        if inner.size == 1 and is_whole:
            merged[-1] = axis
        elif is_whole and (count == 1 or axis.step == inner.size * inner.step):
            size = inner.size
            merged[-1] = Axis(axis.size * size, inner.step, axis.begin * size, count * size)
        elif axis.size != 1 or count != 1 or axis.begin:
            merged.append(axis)
    return merged


def _in_units(axes: list[Axis], origin: int, unit: int, mirror: str | None) -> list[Axis] | None:
    """Return the axes in units of so many elements, if the copy keeps each unit together."""
    if not axes or not unit:
        return None
    first, *others = axes
    count = first.size if first.count is None else first.count
    numbers = (origin, first.size, first.begin, count, *(axis.step for axis in others))
    if first.step != 1 or any(n % unit for n in numbers) or (mirror and count != first.size):
        return None
    others = [dataclasses.replace(axis, step=axis.step // unit) for axis in others]
    if first.size == count == unit and others and not first.begin:
        return others
    return [Axis(first.size // unit, 1, first.begin // unit, count // unit), *others]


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
    if all(axis.count is None for axis in axes):
        loops = [(axis.size, axis.step) for axis in axes]
        if call := transposing_call(source, result, loops, origin, target):
            return call
    inner_first = list(reversed(axes)) if mirror else _merged(axes)
    channels = source.channels
    in_rows = result.channels == channels and _in_units(inner_first, origin, channels, mirror)
    is_aligned = channels % 4 == result.channels % 4 == 0 and not in_rows
    in_slices = is_aligned and _in_units(inner_first, origin, 4, mirror)
    unit = channels if in_rows else 4 if in_slices else 1
    inner_first = in_rows or in_slices or inner_first
    slots = next(count for count in (*_FEW_AXES, AXES) if len(inner_first) <= count)
    ints = {"origin": origin // unit, "edge": int(mirror == "SYMMETRIC")}
    for number, axis in enumerate(inner_first + [Axis(1, 0)] * (slots - len(inner_first))):
        count = axis.size if axis.count is None else axis.count
        ints[f"size{number}"], ints[f"begin{number}"] = axis.size, axis.begin
        ints[f"count{number}"], ints[f"step{number}"] = count, axis.step if count > 1 else 0
    return KernelCall(
        file="movement/remap.cl",
        tiles=tiles_of_slices(result, target),
        reads={"src": source} | ({"fill": fill} if fill else {}),
        writes={"dst": result},
        ints=ints,
        defines=move_defines(bool(in_rows), fill=fill is not None)
        | {"WHOLE_SLICES": bool(in_slices), "MIRROR": mirror is not None}
        | {"FOUR_AXES": slots >= 4, "ALL_AXES": slots == AXES},
    )


def selecting(select: Callable[[Node], Selection]) -> dict[str, Any]:
    """Return the fields of an operator that only picks elements of its first input."""

    def call(node: Node, target: Target) -> KernelCall:
        origin, loops = select(node)
        axes = [Axis(*loop) for loop in loops]
        return remap_call(node.input(0), node.output, axes, target, origin)

    return {"selection": select, "variants": only_variant("remap", call)}


def move_defines(whole_rows: bool, *, fill: bool = False, base: bool = False) -> dict[str, int]:
    """Return the macros that configure kernels/lib/move.cl."""
    return {"WHOLE_ROWS": whole_rows, "WHOLE_SLICES": False, "HAS_FILL": fill, "HAS_BASE": base}
