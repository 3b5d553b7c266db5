"""The rewrite that folds a PAD into the window of the convolution or pooling that reads it."""

import dataclasses

from cl_delegate.compiler.fusion.patterns import Match, Op
from cl_delegate.compiler.fusion.rules import NodeReplacements, Rule
from cl_delegate.ops.movement.rearrangement import pad_amounts

_WINDOWED = ("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D")


def _condition(match: Match) -> str | None:
    pad = match.node("pad")
    zero, fill = getattr(match.node("window").options, "input_zero_point", 0), pad.optional(2)
    if not (zero == 0 if fill is None else fill.data is not None and fill.data.item() == zero):
        return f"{pad.label} does not pad with a constant zero"
    if not pad.input(0).size:
        return f"the input of {pad.label} is empty"
    batch, _, _, channels = pad_amounts(pad)
    return None if batch == channels == (0, 0) else f"{pad.label} pads the batch or the channels"


def _replacement(match: Match) -> NodeReplacements:
    pad, window = match.node("pad"), match.node("window")
    _, height, width, _ = pad_amounts(pad)
    options = dataclasses.replace(window.options, extra_padding=(height, width))
    inputs = [pad.input(0), *window.inputs[1:]]
    return {window: [dataclasses.replace(window, inputs=inputs, options=options)]}


RULE = Rule(
    pattern=Op(_WINDOWED, Op(("PAD", "PADV2"), name="pad", shared=True), name="window"),
    condition=_condition,
    replacement=_replacement,
)
