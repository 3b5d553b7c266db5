"""Transposed convolution: the builtin, and MediaPipe's custom operator."""

import dataclasses

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.conv.sub_pixel import as_convolution
from cl_delegate.ops.definition import (
    KernelCall,
    Operator,
    Target,
    only_variant,
    require,
    require_rank,
    tiles_of_slices,
)
from cl_delegate.ops.image.window import WindowAxis, slide, unslide, window_ints
from cl_delegate.ops.matmul.product import ProductOptions
from cl_delegate.ops.matmul.weights import prefer_stored_half, with_zero_points


@dataclasses.dataclass(frozen=True)
class TransposeConvOptions(ProductOptions):
    padding: str = "SAME"
    stride_w: int = 0
    stride_h: int = 0
    fused_activation_function: str = "NONE"
    quantized_bias_type: str = "FLOAT32"  # INT32 changes how 16-bit activations round.


def _operands(node: Node) -> tuple[Value, Value, Value | None]:
    if node.op == "TRANSPOSE_CONV":
        return node.input(2), node.input(1), node.optional(3)
    return node.input(0), node.input(1), node.optional(2)


def _window(node: Node, result: Shape) -> tuple[WindowAxis, WindowAxis]:
    """Return the window of the forward convolution that maps `result` to the node's input."""
    kernel, options = node.input(1).shape, node.options
    return (
        slide(result[1], kernel[1], options.stride_h, options.padding),
        slide(result[2], kernel[2], options.stride_w, options.padding),
    )


def _infer(node: Node) -> list[Shape]:
    (source, weights, bias), options = _operands(node), node.options
    require_rank(source, 4, "input")
    require_rank(weights, 4, "filter")
    filters, kernel_height, kernel_width, channels = weights.shape
    require(channels == source.channels, f"filter {weights.shape} does not fit {source.shape}")
    require(bias is None or bias.shape == (filters,), f"its bias does not have {filters} values")
    if node.op == "TRANSPOSE_CONV":
        shape = tuple(node.integers(0))
    else:
        declared = node.output.shape
        height, width = declared[1:3] if len(declared) == 4 else (None, None)
        height = unslide(source.shape[1], kernel_height, options.stride_h, options.padding, height)
        width = unslide(source.shape[2], kernel_width, options.stride_w, options.padding, width)
        shape = (source.shape[0], height, width, filters)
    fault = f"the output shape {shape} does not fit the input {source.shape}"
    require(len(shape) == 4 and min(shape) >= 0, fault)
    steps = tuple(axis.steps for axis in _window(node, shape))
    require((shape[0], *steps) == source.shape[:3] and shape[3] == filters, fault)
    return [shape]


def _gather(node: Node, target: Target) -> KernelCall:
    source, weights, bias = _operands(node)
    if node.op == "TRANSPOSE_CONV":  # MediaPipe's operator has few weights: keep them in float.
        weights = prefer_stored_half(weights)
    call = KernelCall(
        file="conv/transposed.cl",
        tiles=tiles_of_slices(node.output, target),
        reads={"src": source, "weights": weights} | ({"bias": bias} if bias else {}),
        writes={"dst": node.output},
        ints=window_ints(*_window(node, node.output.shape)),
        defines={"HAS_BIAS": bias is not None},
    )
    return with_zero_points(call, node.options, source, weights)


_BUILTIN = Operator(
    name="TRANSPOSE_CONV",
    infer=_infer,
    inputs=range(3, 5),
    options=TransposeConvOptions,
    static_inputs=[0],
    weights_input=1,
    decompose=lambda node: as_convolution(node, *_operands(node), _window(node, node.output.shape)),
    variants=only_variant("transposed", _gather),
)
OPERATORS = (
    _BUILTIN,
    dataclasses.replace(
        _BUILTIN,
        name="Convolution2DTransposeBias",
        inputs=range(2, 4),
        static_inputs=(),
        custom=True,
    ),
)
