"""The two sources of a product's right-hand matrix: packed constants, and plain tensors."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Value
from cl_delegate.ops.definition import KernelCall, Target, ceil_div
from cl_delegate.ops.matmul.product import Arrangement, Padding, Product, ProductOptions
from cl_delegate.ops.matmul.weight_formats import FLOAT16, FLOAT32, WeightFormat


@dataclasses.dataclass(frozen=True)
class PackedWeights:
    """Constant filters with the axes [output channel][taps...][input channel]."""

    filters: NDArray[Any]
    zero_point: int
    make_bias: Callable[[], NDArray[Any]]  # In whole slices.

    def attach(
        self, call: KernelCall, product: Product, padding: Padding, arrange: Arrangement
    ) -> None:
        call.parts += [product.weights.decoder, "matmul/weights_packed.cl"]
        call.packed["weights"] = product.weights.encode(arrange(self.matrix(product, padding)))
        bias = self.make_bias().reshape(product.groups, -1)
        call.packed["bias"] = padded(bias, 4 * padding.slices // product.groups)
        call.defines["INTEGER_WEIGHTS"] = product.weights.is_integer
        if product.weights.is_integer:
            call.ints["weights_zero_point"] = self.zero_point

    def matrix(self, product: Product, padding: Padding) -> NDArray[Any]:
        """Return [output channel][input channel] weights, padded with the zero point."""
        groups, count, channels = product.groups, len(self.filters), self.filters.shape[-1]
        by_tap = self.filters.reshape(count, product.taps, channels)
        by_tap = padded(by_tap, 4 * ceil_div(channels, 4), self.zero_point)
        shape = groups, 4 * padding.slices // groups, 4 * padding.depth
        matrix = np.full(shape, self.zero_point, product.weights.dtype)
        used = by_tap.reshape(groups, count // groups, -1)
        matrix[:, : count // groups, : 4 * product.depth] = used
        return matrix.reshape(4 * padding.slices, -1)


@dataclasses.dataclass(frozen=True)
class TensorWeights:
    """Weights that kernels read unpacked from a tensor, so they may be computed at run time."""

    tensor: Value
    input_channels: int
    zero_point: int = 0
    bias: Value | None = None

    def attach(
        self, call: KernelCall, product: Product, padding: Padding, arrange: Arrangement
    ) -> None:
        call.parts.append("matmul/weights_tensor.cl")
        call.reads["weights"] = prefer_stored_half(self.tensor)
        call.reads |= {"bias": self.bias} if self.bias else {}
        call.ints |= {"taps": product.taps, "input_channels": self.input_channels}
        call.defines |= {
            "TRANSPOSED_WEIGHTS": product.transposed,
            "HAS_BIAS": self.bias is not None,
            "INTEGER_WEIGHTS": self.tensor.dtype.kind != "f",
        }
        if self.tensor.dtype.kind != "f":
            call.ints["weights_zero_point"] = self.zero_point


def tensor_format(tensor: Value, target: Target) -> WeightFormat:
    """Return FLOAT16 if a matrix unit may round the tensor's elements to half, else FLOAT32."""
    is_exact = prefer_stored_half(tensor).dtype.name in ("float16", "int8", "uint8")
    return FLOAT16 if is_exact or target.half else FLOAT32


def prefer_stored_half(weights: Value) -> Value:
    """Return the file's float16 constant in place of its expansion to float32, if there is one."""
    stored = weights.compact
    return stored if stored is not None and stored.dtype == np.float16 else weights


def with_zero_points(
    call: KernelCall, options: ProductOptions, source: Value, weights: Value
) -> KernelCall:
    """Add the switches and arguments of kernels/matmul/zero_points.cl."""
    call.defines["INTEGERS"] = source.dtype.kind != "f"
    call.defines["INTEGER_WEIGHTS"] = weights.dtype.kind != "f"
    if call.defines["INTEGER_WEIGHTS"]:
        call.ints["input_zero_point"] = options.input_zero_point
        call.ints["weights_zero_point"] = options.weights_zero_point
    return call


def padded(array: NDArray[Any], length: int, fill: int = 0) -> NDArray[Any]:
    """Extend the last axis to `length`."""
    if array.shape[-1] == length:
        return array
    result = np.full((*array.shape[:-1], length), fill, array.dtype)
    result[..., : array.shape[-1]] = array
    return result


def filter_rows(node: Node) -> NDArray[Any]:
    """Return the constant weights, with a row for each output channel."""
    weights = node.constant(1)
    if node.op == "DEPTHWISE_CONV_2D":
        return weights.reshape(-1, weights.shape[-1]).T
    return weights.reshape(len(weights), -1)
