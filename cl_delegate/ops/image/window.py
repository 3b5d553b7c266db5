"""The geometry of a window that slides over height and width."""

from __future__ import annotations

import dataclasses

from cl_delegate.ops.definition import ceil_div, require

# Zero padding as ((top, bottom), (left, right)), from a PAD that was folded into the node.
ExtraPadding = tuple[tuple[int, int], tuple[int, int]]
NO_EXTRA_PADDING = ((0, 0), (0, 0))
_MAX_SPAN = 1 << 20


@dataclasses.dataclass(frozen=True)
class WindowAxis:
    size: int
    kernel: int
    stride: int
    dilation: int
    pad: int  # The padding before the first element.
    steps: int


def slide(
    size: int,
    kernel: int,
    stride: int,
    padding: str,
    dilation: int = 1,
    extra: tuple[int, int] = (0, 0),
) -> WindowAxis:
    """Return a window's geometry along one axis.

    The input is padded with `extra` zeros before SAME or VALID padding applies.
    """
    for name, number in (("window size", kernel), ("stride", stride), ("dilation", dilation)):
        require(0 < number <= _MAX_SPAN, f"its {name} is {number}")
    padded, span = size + sum(extra), (kernel - 1) * dilation + 1
    require(span <= _MAX_SPAN, f"its window spans {span} pixels")
    steps = ceil_div(padded, stride) if padding == "SAME" else max(0, (padded - span) // stride + 1)
    pad = max(0, (steps - 1) * stride + span - padded) // 2
    return WindowAxis(size, kernel, stride, dilation, pad + extra[0], steps)


def unslide(steps: int, kernel: int, stride: int, padding: str, declared: int | None) -> int:
    """Return an input size for which the window gives `steps` outputs.

    Several sizes do, so prefer the size that the model declares.
    """
    if declared is not None and slide(declared, kernel, stride, padding).steps == steps:
        return declared
    size = steps * stride if padding == "SAME" else (steps - 1) * stride + kernel
    return slide(max(size, 0), kernel, stride, padding).size


def window_ints(vertical: WindowAxis, horizontal: WindowAxis) -> dict[str, int]:
    return {
        "kernel_height": vertical.kernel,
        "kernel_width": horizontal.kernel,
        "stride_y": vertical.stride,
        "stride_x": horizontal.stride,
        "dilation_y": vertical.dilation,
        "dilation_x": horizontal.dilation,
        "pad_y": vertical.pad,
        "pad_x": horizontal.pad,
    }
