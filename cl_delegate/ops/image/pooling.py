"""Pooling, including MediaPipe's max pooling with indices and its inverse."""

import dataclasses

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import Decomposition, decomposed_operator
from cl_delegate.ops.definition import (
    KernelCall,
    Operator,
    Target,
    only_variant,
    refuse_if,
    require,
    require_rank,
    tiles_of_slices,
)
from cl_delegate.ops.element_types import FLOATS
from cl_delegate.ops.image.window import (
    NO_EXTRA_PADDING,
    ExtraPadding,
    WindowAxis,
    slide,
    unslide,
    window_ints,
)
from cl_delegate.ops.reduce.reduction import reduction_node

_WITH_INDICES = "MaxPoolingWithArgmax2D"
_LARGEST_EXACT_HALF = 2048
_LARGE_WINDOW = 36


@dataclasses.dataclass(frozen=True)
class PoolOptions:
    padding: str = "SAME"
    stride_w: int = 0
    stride_h: int = 0
    filter_width: int = 0
    filter_height: int = 0
    fused_activation_function: str = "NONE"
    extra_padding: ExtraPadding = NO_EXTRA_PADDING


def _window(node: Node, unpooled: Value) -> tuple[WindowAxis, WindowAxis]:
    require_rank(unpooled, 4, "input")
    options, (_, height, width, _) = node.options, unpooled.shape
    extra_y, extra_x = options.extra_padding
    return (
        slide(height, options.filter_height, options.stride_h, options.padding, extra=extra_y),
        slide(width, options.filter_width, options.stride_w, options.padding, extra=extra_x),
    )


def _infer_pool(node: Node) -> list[Shape]:
    source = node.input(0)
    vertical, horizontal = _window(node, source)
    shape = (source.shape[0], vertical.steps, horizontal.steps, source.shape[3])
    if node.op != _WITH_INDICES:
        return [shape]
    require(all(v.dtype == source.dtype for v in node.outputs), "its outputs differ in type")
    positions = vertical.kernel * horizontal.kernel
    refuse_if(positions > _LARGEST_EXACT_HALF, f"its window has {positions} positions")
    return [shape, shape]


def _large_pool_in_steps(node: Node) -> list[Node] | None:
    """Make a global pool a reduction. Take any other large window across, and then down."""
    source, options = node.input(0), node.options
    if all(a.steps == 1 and a.kernel - a.pad >= a.size > 1 for a in _window(node, source)):
        op = "MEAN" if node.op == "AVERAGE_POOL_2D" else "REDUCE_MAX"
        return [reduction_node(node, op, source, [1, 2], node.output)]
    height, width = options.filter_height, options.filter_width
    if min(height, width) < 3 or height * width <= _LARGE_WINDOW:
        return None
    across = dataclasses.replace(options, filter_height=1, stride_h=1)
    down = dataclasses.replace(options, filter_width=1, stride_w=1)
    lines = node.output.intermediate("across", (*source.shape[:2], *node.output.shape[2:]))
    lines.keep_float = True
    return [
        node.derive(node.op, [source], lines, across),
        node.derive(node.op, [lines], node.output, down),
    ]


def _pool(node: Node, target: Target) -> KernelCall:
    (_, height, width, _), (extra_y, extra_x) = node.input(0).shape, node.options.extra_padding
    zeros = {"zeros_above": extra_y[0], "padded_height": height + sum(extra_y)}
    zeros |= {"zeros_left": extra_x[0], "padded_width": width + sum(extra_x)}
    return KernelCall(
        file="image/pool.cl",
        tiles=tiles_of_slices(node.output, target),
        reads={"src": node.input(0)},
        writes=dict(zip(("dst", "indices"), node.outputs, strict=False)),
        ints=window_ints(*_window(node, node.input(0))) | zeros,
        defines={"AVERAGE": node.op == "AVERAGE_POOL_2D", "INDICES": node.op == _WITH_INDICES},
    )


def _infer_unpool(node: Node) -> list[Shape]:
    source, options, declared = node.input(0), node.options, node.output.shape
    require_rank(source, 4, "input")
    require(node.input(1).shape == source.shape, "its values and indices differ in shape")
    refuse_if(options.fused_activation_function != "NONE", "it has an activation")
    height, width = declared[1:3] if len(declared) == 4 else (None, None)
    return [
        (
            source.shape[0],
            unslide(
                source.shape[1], options.filter_height, options.stride_h, options.padding, height
            ),
            unslide(
                source.shape[2], options.filter_width, options.stride_w, options.padding, width
            ),
            source.shape[3],
        )
    ]


def _unpool(node: Node, target: Target) -> KernelCall:
    return KernelCall(
        file="image/unpool.cl",
        tiles=tiles_of_slices(node.output, target),
        reads={"src": node.input(0), "indices": node.input(1)},
        writes={"dst": node.output},
        ints=window_ints(*_window(node, node.output)),
    )


def _l2_pool(node: Node, builder: Decomposition) -> Value:
    window = dataclasses.asdict(node.options) | {"fused_activation_function": "NONE"}
    return builder("SQRT", builder("AVERAGE_POOL_2D", builder("SQUARE", node.input(0)), **window))


OPERATORS = (
    *(
        Operator(
            name=name,
            infer=_infer_pool,
            options=PoolOptions,
            types=FLOATS,
            decompose=_large_pool_in_steps,
            variants=only_variant("pool", _pool),
        )
        for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D")
    ),
    decomposed_operator("L2_POOL_2D", _l2_pool, folds=False, options=PoolOptions),
    Operator(
        name=_WITH_INDICES,
        infer=_infer_pool,
        options=PoolOptions,
        result_types=lambda node: [node.input(0).dtype] * 2,
        variants=only_variant("pool", _pool),
        custom=True,
        limits="an index is `ky * filter_width + kx` of the first maximum, as a float",
    ),
    Operator(
        name="MaxUnpooling2D",
        infer=_infer_unpool,
        inputs=2,
        options=PoolOptions,
        variants=only_variant("unpool", _unpool),
        custom=True,
    ),
)
