"""The call of kernels/remap.cl, for every operator that only moves elements."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from cl_delegate.graph import Value
from cl_delegate.ops.definition import KernelCall, Target, tiles_of_slices

_AXES = 6


@dataclasses.dataclass(frozen=True)
class Axis:
    """An axis of the result, `step` source elements for each of its own."""

    size: int
    step: int
    begin: int = 0  # Padding before the source's elements, which are `count` (None: all).
    count: int | None = None


def remap_call(
    source: Value,
    result: Value,
    axes: Sequence[Axis],
    target: Target,
    origin: int = 0,
    fill: Value | None = None,
) -> KernelCall:
    """`axes` go from the outermost to the innermost, and `origin` is the first source index."""
    channels = source.channels
    whole_rows = (
        bool(axes)
        and result.channels == channels > 0
        and axes[-1] in (Axis(channels, 1), Axis(channels, 1, 0, channels))
        and all(number % channels == 0 for number in (origin, *(axis.step for axis in axes[:-1])))
    )
    unit = channels if whole_rows else 1
    inner_first = list(reversed(axes[:-1] if whole_rows else axes))
    ints = {"origin": origin // unit}
    for number, axis in enumerate(inner_first + [Axis(1, 0)] * (_AXES - len(inner_first))):
        count = axis.size if axis.count is None else axis.count
        ints[f"size{number}"], ints[f"begin{number}"] = axis.size, axis.begin
        ints[f"count{number}"], ints[f"step{number}"] = count, axis.step // unit if count > 1 else 0
    return KernelCall(
        file="remap.cl",
        tiles=tiles_of_slices(result, target),
        reads={"src": source} | ({"fill": fill} if fill else {}),
        writes={"dst": result},
        ints=ints,
        defines={"WHOLE_ROWS": whole_rows, "HAS_FILL": fill is not None},
    )
