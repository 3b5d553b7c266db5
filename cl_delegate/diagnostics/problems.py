"""Tiny models, each with an input and with its answer from numpy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cl_delegate.diagnostics.sample_data import sample_array
from cl_delegate.graph import Graph, Quantization
from cl_delegate.tflite.builder import ModelBuilder

Array = NDArray[Any]
# A model, its input or inputs, and the answer.
Problem = tuple[bytes | Graph, Array | tuple[Array, ...], Array]

# Sizes that leave a partial slice, tile and work group.
IMAGE, _FILTERS = (2, 9, 11, 22), 18
# Only a layer with so many input channels is summed in half.
DEEP = 262


class Layer(NamedTuple):
    op: str
    size: int
    filters: int = _FILTERS

    def weights(self, channels: int) -> Array:
        return noise(self.filters, self.size, self.size, channels)

    def sums(self, image: Array, weights: Array) -> Array:
        pad = (self.size // 2,) * 2
        padded = np.pad(image.astype(np.float64), ((0, 0), pad, pad, (0, 0)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, (self.size,) * 2, (1, 2))
        channel = "o" if self.op == "CONV_2D" else "c"
        return np.asarray(np.einsum(f"bhwcyx,oyxc->bhw{channel}", windows, weights))


WINDOW, POINTWISE = Layer("CONV_2D", 3), Layer("CONV_2D", 1)
DEPTHWISE, EXPANSION = Layer("DEPTHWISE_CONV_2D", 3, 1), Layer("CONV_2D", 1, IMAGE[3])


def noise(*shape: int) -> Array:
    return sample_array(shape, np.dtype(np.float32), seed=sum(shape))


def _add_layer(builder: ModelBuilder, layer: Layer, x: Any, image: Array, compact: bool) -> Any:
    """Add a layer with a bias and a ReLU. Return its symbol, and numpy's result for `image`."""
    steps, scale = np.round(127 * layer.weights(image.shape[3])), 1 / (127 * layer.size)
    weights: Any = steps * np.float32(scale)
    sums = layer.sums(image, weights)
    if compact:
        weights = builder.constant(steps.astype(np.int8), Quantization((scale,), (0,)))
    bias = noise(sums.shape[3])
    symbol = builder.op(layer.op, x, weights, bias, fused_activation_function="RELU")
    return symbol, np.maximum(sums + bias, 0).astype(np.float32)


def float_layers(
    layers: Sequence[Layer], compact: bool = False, channels: int = IMAGE[3]
) -> Problem:
    builder, given = ModelBuilder(), noise(*IMAGE[:3], channels)
    x, answer = builder.input(given.shape), given
    for layer in layers:
        x, answer = _add_layer(builder, layer, x, answer, compact)
    return builder.build(x), given, answer


def in_whole_slices(slices: int = 3) -> Problem:
    given, weights = noise(*IMAGE[:3], 4 * slices), noise(20, 3, 3, 4 * slices)
    builder = ModelBuilder()
    result = builder.op("CONV_2D", builder.input(given.shape), weights, np.zeros(20, np.float32))
    return builder.build(result), given, WINDOW.sums(given, weights).astype(np.float32)


def quantized_layers(layers: Sequence[Layer]) -> Problem:
    """Return a quantized problem with whole-number weights, so that rounding cannot matter."""
    zero, third = 5, Quantization((1 / 3,), (0,))
    builder, answer = ModelBuilder(), np.round(4 * noise(*IMAGE))
    given = (answer + zero).astype(np.int8)
    x = builder.input(IMAGE, "int8", quantization=Quantization((1.0,), (zero,)))
    for layer in layers:
        weights = np.round(layer.weights(answer.shape[3]))
        answer = np.clip(layer.sums(answer, weights) + 2, -128 - zero, 127 - zero)
        bias = builder.constant(np.full(answer.shape[3], 6, np.int32), third)
        x = builder.op(layer.op, x, builder.constant((3 * weights).astype(np.int8), third), bias)
    return builder.build(x), given, (answer + zero).astype(np.int8)


def network() -> Problem:
    """Return a problem with fused code, an unaligned concatenation and cooperative reductions."""
    builder, given = ModelBuilder(), noise(*IMAGE)
    x = builder.input(IMAGE)
    y, convolved = _add_layer(builder, WINDOW, x, given, compact=False)
    means = builder.op("MEAN", builder.op("CONCATENATION", y, x, axis=3), [1, 2])
    exponentials = np.exp(np.concatenate([convolved, given], 3).mean((1, 2), np.float64))
    answer = exponentials / exponentials.sum(1, keepdims=True)
    return builder.build(builder.op("SOFTMAX", means)), given, answer.astype(np.float32)


def moves(channels: int) -> Problem:
    shape = (*IMAGE[:3], channels)
    builder, given = ModelBuilder(), noise(*shape)
    swapped = builder.op("TRANSPOSE", builder.input(shape), [0, 2, 1, 3])
    return builder.build(swapped), given, given.transpose(0, 2, 1, 3)


def wide_integers() -> Problem:
    builder, given = ModelBuilder(), np.arange(-9, 9, dtype=np.int64) * 3**33
    product = builder.op("MUL", builder.input(given.shape, "int64"), np.int64(7))
    return builder.build(product), given, given * 7
