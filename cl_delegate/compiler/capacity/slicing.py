"""The rule for slices, whose bounds may depend on the lengths."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cl_delegate.compiler.capacity.layouts import Axis, Layout, Size, prove, varies, whole
from cl_delegate.compiler.capacity.movement import Rule, become_reshape
from cl_delegate.compiler.capacity.trace import Trace
from cl_delegate.graph import Node


class _Cut(NamedTuple):
    """The indices that a slice takes from one axis."""

    start: Size
    count: Size
    step: int = 1
    is_dropped: bool = False


def _plain_cuts(trace: Trace, node: Node, layout: Layout) -> Iterator[_Cut]:
    begins, sizes = trace.elements(node.input(1)), trace.elements(node.input(2))
    for axis, begin, size in zip(layout, begins, sizes, strict=True):
        count = np.where(size == -1, axis.size - begin, size)
        trace.require((begin >= 0) & (count >= 0) & (begin + count <= axis.size))
        yield _Cut(begin, count)


def _strided_cuts(trace: Trace, node: Node, layout: Layout) -> Iterator[_Cut | None]:
    """Yield a cut for each axis of the input, and None for each new axis."""
    options, axes = node.options, list(layout)
    prove(not options.offset, "its ends count from its starts")
    begins, ends, steps = (trace.elements(value) for value in node.operands[1:])
    named = [
        i for i in range(len(steps)) if not (options.ellipsis_mask | options.new_axis_mask) >> i & 1
    ]
    for i, step in enumerate(steps):
        if options.ellipsis_mask >> i & 1:
            yield from (_Cut(0, axes.pop(0).size) for _ in range(len(layout) - len(named)))
        elif i not in named:
            yield None
        else:
            extent = axes.pop(0).size
            first, last = (0, extent) if step > 0 else (extent - 1, -1)
            start = first if options.begin_mask >> i & 1 else _clamped(begins[i], extent, step)
            stop = last if options.end_mask >> i & 1 else _clamped(ends[i], extent, step)
            if options.shrink_axis_mask >> i & 1:
                trace.require((start >= 0) & (start < extent))
                yield _Cut(start, 1, is_dropped=True)
            else:
                yield _Cut(start, np.maximum(0, -((start - stop) // step)), step)
    yield from (_Cut(0, axis.size) for axis in axes)


def _clamped(index: Size, extent: Size, step: int) -> Size:
    """Treat an index as Python treats the bound of a slice."""
    index = np.int64(index)
    return np.clip(np.where(index < 0, index + extent, index), -(step < 0), extent - (step < 0))


def _slice(trace: Trace, node: Node) -> Layout:
    source, layout = node.input(0), trace.layout(node.input(0))
    find_cuts = _plain_cuts if node.op == "SLICE" else _strided_cuts
    cuts: list[tuple[_Cut, Axis]] = []
    result: list[Axis] = []
    for found in find_cuts(trace, node, layout):
        if found is None:
            result.append(whole(1))
            continue
        cut, axis = found._replace(start=trace.settle(found.start)), layout[len(cuts)]
        if len(axis.factors) == 1:
            axis = trace.prefix(cut.count)
        else:
            is_all = cut.step == 1 and np.all((cut.count == axis.size) | ~trace.valid)
            prove(is_all, "padding lies between the real elements of an axis")
        cuts.append((cut, axis))
        result += [] if cut.is_dropped else [axis]
    if any(varies(cut.start) for cut, _ in cuts):
        for number, (cut, axis) in enumerate(cuts):
            if np.any(cut.start) or axis.capacity != source.shape[number]:
                source = trace.shifted(source, number, cut.start, axis.capacity, cut.step)
        become_reshape(node, source)
    return tuple(result)


RULES: dict[str, Rule] = dict.fromkeys(("SLICE", "STRIDED_SLICE"), _slice)
