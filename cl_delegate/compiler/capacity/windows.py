"""The rules for convolutions and pools whose batch, height or width varies."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cl_delegate.compiler.capacity.layouts import Axis, Layout, Size, prove, size_at, varies, whole
from cl_delegate.compiler.capacity.movement import Rule, require_whole
from cl_delegate.compiler.capacity.trace import Trace, scalar_like, zero_of
from cl_delegate.graph import Node, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.reduce.combining import Combination


class _Window(NamedTuple):
    """A window along one axis. This is `slide` of ops/image/window.py, at all points at once."""

    axis: int
    span: int
    stride: int
    is_same: bool

    def steps(self, size: Size) -> Size:
        return -(-size // self.stride) if self.is_same else (size - self.span) // self.stride + 1

    def pad(self, size: Size) -> Size:
        return np.maximum(0, (self.steps(size) - 1) * self.stride + self.span - size) // 2


def _windows(node: Node) -> Iterator[_Window]:
    options = vars(node.options)
    for axis, letter, name in ((1, "h", "filter_height"), (2, "w", "filter_width")):
        taps = options.get(name) or node.input(1).shape[axis]
        span = (taps - 1) * options.get(f"dilation_{letter}_factor", 1) + 1
        yield _Window(axis, span, options[f"stride_{letter}"], options["padding"] == "SAME")


def _source_layout(trace: Trace, node: Node, position: int) -> Layout:
    others = [value for i, value in enumerate(node.inputs) if i != position]
    prove(not any(value in trace.layouts for value in others), "the size of its weights varies")
    return require_whole(trace.layout(node.input(position)), 3)


def _sliding(trace: Trace, node: Node) -> Layout:
    layout = _source_layout(trace, node, 0)
    result = [layout[0], *map(whole, node.output.shape[1:])]
    windows = [window for window in _windows(node) if layout[window.axis].is_padded]
    for window in windows:
        result[window.axis] = trace.prefix(window.steps(layout[window.axis].length))
    # With VALID padding, a real result reads only real elements.
    if reaching := [window for window in windows if window.is_same and window.span > 1]:
        _fill_beyond_the_end(trace, node, reaching)
    return tuple(result)


def _fill_beyond_the_end(trace: Trace, node: Node, windows: list[_Window]) -> None:
    """Make the padding act as SAME padding does.

    With a stride, the padding before the first element depends on the length. The input is then
    moved by the difference, within a size that is a multiple of the stride, which needs the least.
    """
    source, layout = node.input(0), trace.layout(node.input(0))
    pads = [trace.settle(window.pad(layout[window.axis].length)) for window in windows]
    if node.op.endswith("CONV_2D") and not any(map(varies, pads)):
        node.inputs[0] = trace.zeroed(source)
        return
    inside = trace.mask(source, [window.axis for window in windows])
    for window, pad in zip(windows, pads, strict=True):
        if varies(pad):
            room = window.steps(layout[window.axis].capacity) * window.stride
            shift = pad - window.pad(room)
            trace.require((shift >= 0) & (layout[window.axis].length + shift <= room))
            source, inside = (trace.shifted(v, window.axis, -shift, room) for v in (source, inside))
    is_maximum = node.op == "MAX_POOL_2D"
    lowest = Combination.MAXIMUM.neutral(source.dtype)
    fill = scalar_like(source, lowest) if is_maximum else zero_of(source)
    node.inputs[0] = trace.call("SELECT_V2", source, inside, source, fill)
    if node.op == "AVERAGE_POOL_2D":
        _divide_by_real_share(trace, node, inside)


def _divide_by_real_share(trace: Trace, node: Node, inside: Value) -> None:
    """An average does not count SAME padding, so it must not count the zeros that stand for it."""
    prove(node.output.dtype == np.float32, "it is an average of another type than float32")
    window = vars(node.options) | {"fused_activation_function": "NONE"}
    node.inputs = [
        trace.call(node.op, np.float32, value, **window)
        for value in (node.input(0), trace.call("CAST", np.float32, inside))
    ]
    division = REGISTRY["DIV"].options
    assert division is not None
    node.op = "DIV"
    node.options = division(fused_activation_function=node.options.fused_activation_function)


def _transposed(trace: Trace, node: Node) -> Layout:
    layout, sizes = _source_layout(trace, node, 2), trace.elements(node.input(0))
    trace.require((sizes[0] == layout[0].size) & (sizes[3] == node.output.channels))
    spatial: list[Axis] = []
    for window in _windows(node):
        size = sizes[window.axis]
        trace.require(window.steps(size) == layout[window.axis].length)
        trace.require(window.pad(size) == size_at(trace.settle(window.pad(size)), -1))
        spatial.append(trace.prefix(size))
    if layout[1].is_padded or layout[2].is_padded:
        node.inputs[2] = trace.zeroed(node.input(2))
    return (layout[0], *spatial, whole(node.output.channels))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D"), _sliding),
    "TRANSPOSE_CONV": _transposed,
}
