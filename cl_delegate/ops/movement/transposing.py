"""The kernel call for a strided copy that moves the channels to another axis."""

import math
from collections.abc import Sequence

from cl_delegate.graph import Value
from cl_delegate.ops.definition import KernelCall, Target, ceil_div, row_major_steps

_OTHER_AXES = 3
_PATCH = 4


def transposing_call(
    source: Value, result: Value, loops: Sequence[tuple[int, int]], origin: int, target: Target
) -> KernelCall | None:
    """Return a call of transpose.cl, or None if the copy is of another kind.

    `loops` has the size and the step in the source of each axis of the result.
    """
    channels = source.channels
    if min(channels, result.channels) < 2 or (channels, 1) not in loops[:-1]:
        return None
    if target.is_gpu and result.channels < 8:  # A patch's writes would be scattered.
        return None
    *leading, (size, step) = loops
    sizes, steps = map(list, zip(*leading, strict=True))
    dst_steps, moved = row_major_steps(sizes), leading.index((channels, 1))
    others: list[tuple[int, int, int]] = []  # The innermost first.
    for axis in reversed(range(len(leading))):
        if axis == moved or sizes[axis] == 1:
            continue
        inner, src_step, dst_step = others[-1] if others else (0, 0, 0)
        if (steps[axis], dst_steps[axis]) == (inner * src_step, inner * dst_step):
            others[-1] = inner * sizes[axis], src_step, dst_step
        else:
            others.append((sizes[axis], steps[axis], dst_steps[axis]))
    in_rows = all(n % channels == 0 for n in (origin, step, *(other[1] for other in others)))
    if size != result.channels or not in_rows or len(others) > _OTHER_AXES:
        return None
    patch, matrices = min(_PATCH, source.slices), math.prod(other[0] for other in others)
    ints = {"patch": patch, "patches": ceil_div(source.slices, patch), "matrices": matrices}
    ints |= {"origin": origin // channels, "src_step": step // channels}
    ints["dst_step"] = dst_steps[moved]
    for n, (size, src_step, dst_step) in enumerate([*others, *[(1, 0, 0)] * _OTHER_AXES][:3]):
        ints |= {f"size{n}": size, f"src_step{n}": src_step // channels, f"dst_step{n}": dst_step}
    return KernelCall(
        file="movement/transpose.cl",
        tiles=ceil_div(matrices * ints["patches"] * patch * result.slices, target.group_size),
        reads={"src": source},
        writes={"dst": result},
        ints=ints,
    )
