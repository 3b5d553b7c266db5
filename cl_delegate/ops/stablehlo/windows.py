"""StableHLO's padding and broadcasting, and reductions over windows in any number of axes."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cl_delegate.graph import Node, Value
from cl_delegate.ops.decomposition import Decomposition, decomposed_operator
from cl_delegate.ops.definition import refuse_if, require
from cl_delegate.ops.element_types import EVERY_TYPE, SUMMABLE
from cl_delegate.ops.movement.tiling import dilate
from cl_delegate.ops.reduce.combining import Combination
from cl_delegate.ops.stablehlo.bodies import BODY_LIMITS, combination_of

_ELEMENTWISE = {
    Combination.SUM: "ADD",
    Combination.PRODUCT: "MUL",
    Combination.MAXIMUM: "MAXIMUM",
    Combination.MINIMUM: "MINIMUM",
}


@dataclasses.dataclass(frozen=True)
class PadOptions:
    """STABLEHLO_PAD's options. Missing entries mean zero, as in LiteRT's C struct."""

    edge_padding_low: tuple[int, ...] = ()
    edge_padding_high: tuple[int, ...] = ()
    interior_padding: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class BroadcastInDimOptions:
    broadcast_dimensions: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class ReduceWindowOptions:
    reduce_function: str = "UNSUPPORTED"


@dataclasses.dataclass(frozen=True)
class WindowOptions:
    window_dimensions: tuple[int, ...] = ()
    window_strides: tuple[int, ...] = ()
    base_dilations: tuple[int, ...] = ()
    window_dilations: tuple[int, ...] = ()
    padding: tuple[int, ...] = ()
    body_subgraph_index: int = 0

    @property
    def callees(self) -> tuple[int, ...]:
        return (self.body_subgraph_index,)


def _scalar(node: Node, builder: Decomposition) -> Value:
    require(node.input(1).size == 1, "its second input is not a scalar")
    return builder.reshape(node.input(1))


def _dilate_and_pad(
    node: Node,
    builder: Decomposition,
    low: Sequence[int],
    high: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    """Dilate and pad the first input, filling with the second. A negative padding crops."""
    fill = _scalar(node, builder)
    spaced = dilate(builder, node.input(0), dilations, fill)
    require(len(low) == len(high) == len(dilations), "its paddings do not match its input's rank")
    edges = list(zip(low, high, strict=True))
    sizes = [max(0, size + sum(pair)) for size, pair in zip(spaced.shape, edges, strict=True)]
    amounts = np.array([[max(0, edge) for edge in pair] for pair in edges], np.int64).reshape(-1, 2)
    begins = [max(0, -edge) if size else 0 for edge, size in zip(low, sizes, strict=True)]
    return builder("SLICE", builder("PADV2", spaced, amounts, fill), begins, sizes)


def _pad(node: Node, builder: Decomposition) -> Value:
    rank, vectors = len(node.input(0).shape), dataclasses.astuple(node.options)
    require(all(len(v) <= rank for v in vectors), "its paddings do not match its input's rank")
    low, high, interior = ((*vector, *[0] * rank)[:rank] for vector in vectors)
    return _dilate_and_pad(node, builder, low, high, [gap + 1 for gap in interior])


def _broadcast_in_dim(node: Node, builder: Decomposition) -> Value:
    """Decompose STABLEHLO_BROADCAST_IN_DIM, taking the new sizes from the declared output shape."""
    source, places, shape = node.input(0), node.options.broadcast_dimensions, node.output.shape
    refuse_if(-1 in (node.output.shape_signature or ()), "the shape of its result may change")
    fits = len(set(places)) == len(places) == len(source.shape) and min(shape, default=0) >= 0
    require(fits and set(places) <= set(range(len(shape))), f"{places} are no axes of {shape}")
    ordered = builder("TRANSPOSE", source, np.argsort(places).tolist())
    sizes = dict(zip(places, source.shape, strict=True))
    spread = builder.reshape(ordered, *(sizes.get(axis, 1) for axis in range(len(shape))))
    return builder("BROADCAST_TO", spread, shape)


def _reduced(node: Node, builder: Decomposition, value: Value, *vectors: Sequence[int]) -> Value:
    """Reduce over a window, axis by axis. `vectors` are its sizes, strides and dilations."""
    combination = combination_of(node)
    refuse_if(combination not in _ELEMENTWISE, "its body only picks a value")
    fits = all(len(v) == len(value.shape) and min(v, default=1) > 0 for v in vectors)
    require(fits, f"its window's sizes, strides and dilations do not fit {value.shape}")
    for axis, (window, stride, dilation) in enumerate(zip(*vectors, strict=True)):
        size = value.shape[axis]
        steps = max(0, (size - (window - 1) * dilation - 1) // stride + 1)
        if steps != size:
            sizes = {"window": window, "stride": stride, "dilation": dilation}
            sizes = {name: min(number, size) for name, number in sizes.items()}
            value = builder(
                "SLIDE", value, axis=axis, steps=steps, combination=combination, **sizes
            )
    return builder(_ELEMENTWISE[combination], value, _scalar(node, builder))


def _reduce_window(node: Node, builder: Decomposition) -> Value:
    vectors = map(node.integers, (2, 3, 4))
    return _reduced(node, builder, node.input(0), *vectors)


def _stablehlo_reduce_window(node: Node, builder: Decomposition) -> Value:
    options, ones = node.options, [1] * len(node.input(0).shape)
    padding = options.padding or [0, 0] * len(ones)
    padded = _dilate_and_pad(
        node, builder, padding[::2], padding[1::2], options.base_dilations or ones
    )
    spacing = options.window_strides or ones, options.window_dilations or ones
    return _reduced(node, builder, padded, options.window_dimensions, *spacing)


OPERATORS = (
    decomposed_operator("STABLEHLO_PAD", _pad, inputs=2, options=PadOptions, types=EVERY_TYPE),
    decomposed_operator(
        "STABLEHLO_BROADCAST_IN_DIM",
        _broadcast_in_dim,
        options=BroadcastInDimOptions,
        types=EVERY_TYPE,
        limits="the result has its declared shape; LiteRT hides its options from the delegate",
    ),
    decomposed_operator(
        "REDUCE_WINDOW",
        _reduce_window,
        folds=False,
        inputs=5,
        options=ReduceWindowOptions,
        types=(*SUMMABLE, "bool"),
        static_inputs=[2, 3, 4],
    ),
    decomposed_operator(
        "STABLEHLO_REDUCE_WINDOW",
        _stablehlo_reduce_window,
        folds=False,
        inputs=2,
        options=WindowOptions,
        types=(*SUMMABLE, "bool"),
        limits=BODY_LIMITS,
    ),
)
