"""A convolution as a matrix product, for the kernels that include kernels/conv_input.cl."""

from __future__ import annotations

import dataclasses
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Value
from cl_delegate.ops.definition import KernelCall, Target, ceil_div
from cl_delegate.ops.element_types import FLOATS
from cl_delegate.ops.window import WindowAxis, slide, window_ints

# A depthwise convolution and the pointwise one after it.
SEPARABLE = "SEPARABLE_CONV_2D"
# A pointwise convolution and the depthwise one after it: the start of an inverted residual block.
EXPANDED = "EXPANDED_DEPTHWISE_CONV_2D"
# Kernels unroll a depthwise window.
MAX_DEPTHWISE_TAPS = 49
# Every variant and target asks, and each answer takes a pass over the weights.
_HALF_ANSWERS: weakref.WeakKeyDictionary[Value, dict[bool, bool]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProductOptions:
    """What the compiler adds to the options of a node that multiplies stored integers."""

    input_zero_point: int = 0
    weights_zero_point: int = 0


@dataclasses.dataclass(frozen=True)
class Separable:
    """The options of SEPARABLE and EXPANDED."""

    depthwise: Node
    pointwise: Node


@dataclasses.dataclass(frozen=True)
class Product:
    """The sizes that the choice of a tiling depends on. `depth` and `slices` count slices.

    They are those of one group of channels.
    """

    rows: int
    depth: int
    slices: int
    taps: int  # Of a full convolution; they are part of the depth.
    depthwise_taps: int  # Of a separable one; else zero.
    half_weights: bool  # They are exact in half, and stored in no more.
    weight_bits: int = 0  # Of integer weights: 8 or 4.
    input_bits: int = 0  # Of integer inputs.
    long_sums: bool = False  # They need 64 bits.
    groups: int = 1

    def slice_tiles(self, slices: int) -> int:
        """Of so many slices each, for all groups."""
        return self.groups * ceil_div(self.slices, slices)

    def splits_floats(self, target: Target) -> bool:
        """On matrix units, into tf32 parts: more registers and steps than halves or bytes take."""
        return not (target.half or self.input_bits)


def parts_of(node: Node) -> list[Node]:
    """The graph's nodes that a joined convolution stands for, in order; or else the node."""
    if node.op == SEPARABLE:
        return [node.options.depthwise, node.options.pointwise]
    return [node.options.pointwise, node.options.depthwise] if node.op == EXPANDED else [node]


def window_of(node: Node) -> tuple[WindowAxis, WindowAxis]:
    if node.op == "FULLY_CONNECTED":
        return slide(1, 1, 1, "VALID"), slide(node.input(0).rows, 1, 1, "VALID")
    size, kernel, options = node.input(0).shape, node.input(1).shape, node.options
    padding, (extra_y, extra_x) = options.padding, options.extra_padding
    return (
        slide(size[1], kernel[1], options.stride_h, padding, options.dilation_h_factor, extra_y),
        slide(size[2], kernel[2], options.stride_w, padding, options.dilation_w_factor, extra_x),
    )


def has_constant_weights(node: Node) -> bool:
    """And of a type that can be packed."""
    known = all(value.data is not None for value in node.inputs[1:] if value is not None)
    return known and node.input(1).dtype.name in (*FLOATS, "int8")


def in_half_if_given_so(weights: Value) -> Value:
    """For a kernel that reads them as a tensor: the file's halves, and not their expansion."""
    stored = weights.compact
    return stored if stored is not None and stored.dtype == np.float16 else weights


def with_zero_points(
    call: KernelCall, options: ProductOptions, source: Value, weights: Value
) -> KernelCall:
    """Adds what says how the two factors are stored."""
    call.defines["INTEGERS"] = source.dtype.kind != "f"
    call.defines["NARROW_WEIGHTS"] = weights.dtype.kind != "f"
    if call.defines["NARROW_WEIGHTS"]:
        call.ints["input_zero_point"] = options.input_zero_point
        call.ints["weights_zero_point"] = options.weights_zero_point
    return call


def is_product(node: Node) -> bool:
    if node.op == SEPARABLE:
        return True
    groups, weights = groups_of(node), node.input(1)
    in_whole_slices = weights.channels % 4 == 0 and weights.shape[0] % (4 * groups) == 0
    return has_constant_weights(node) and (groups == 1 or in_whole_slices)


def groups_of(node: Node) -> int:
    return node.input(0).channels // node.input(1).channels


def is_pointwise(node: Node) -> bool:
    if node.op not in ("CONV_2D", "FULLY_CONNECTED") or not is_product(node):
        return False
    return all(
        a.kernel == 1 and a.pad == 0 and a.steps == a.size and (a.stride == 1 or a.size == 1)
        for a in window_of(node)
    )


def is_plain_depthwise(node: Node) -> bool:
    return (
        node.op == "DEPTHWISE_CONV_2D"
        and has_constant_weights(node)
        and node.output.channels == node.input(0).channels
        and node.input(1).rows <= MAX_DEPTHWISE_TAPS
        and node.output.dtype != np.int64
    )


def product_of(node: Node, target: Target) -> Product:
    multiplying = multiplying_part(node)
    weights = multiplying.input(1)
    taps = weights.rows // weights.shape[0]
    is_narrow, source = weights.dtype == np.int8, multiplying.input(0)
    return Product(
        rows=node.output.rows,
        depth=taps * weights.slices,
        slices=node.output.slices // groups_of(multiplying),
        taps=taps,
        depthwise_taps=node.options.depthwise.input(1).rows if node.op == SEPARABLE else 0,
        half_weights=is_narrow or _fits_half(weights, target),
        weight_bits=max(4, weights.stored_bits) if is_narrow else 0,
        input_bits=0 if source.dtype.kind == "f" else 8 * source.dtype.itemsize,
        long_sums=node.output.dtype == np.int64,
        groups=groups_of(multiplying),
    )


def weight_matrix(node: Node, product: Product, depth: int, slices: int) -> NDArray[Any]:
    """The weights as [4 * slices][4 * depth], each group padded with their zero."""
    multiplying = multiplying_part(node)
    weights, zero = multiplying.constant(1), multiplying.options.weights_zero_point
    filters, channels = weights.shape[0], weights.shape[-1]
    by_tap = weights.reshape(filters, product.taps, channels)
    by_tap = padded(by_tap, 4 * ceil_div(channels, 4), zero)
    dtype = np.int8 if product.weight_bits else np.float16 if product.half_weights else np.float32
    groups = product.groups
    matrix = np.full((groups, 4 * slices // groups, 4 * depth), zero, dtype)
    matrix[:, : filters // groups, : 4 * product.depth] = by_tap.reshape(
        groups, filters // groups, -1
    )
    return matrix.reshape(4 * slices, -1)


def product_call(
    node: Node, product: Product, depth: int, slices: int, call: KernelCall
) -> KernelCall:
    """Adds what conv_input.cl needs, and the bias, for a product padded to `depth` and `slices`."""
    is_separable, multiplying = node.op == SEPARABLE, multiplying_part(node)
    reading = node.options.depthwise if is_separable else node
    vertical, horizontal = window_of(reading)
    call.reads["src"], call.writes["dst"] = reading.input(0), node.output
    bias = bias_of(multiplying, node.output.slices).reshape(product.groups, -1)
    call.packed["bias"] = padded(bias, 4 * slices // product.groups)
    call.defines["GROUPED"] = product.groups > 1
    if product.groups > 1:
        call.ints["group_inputs"] = product.depth // product.taps
        call.ints |= {"group_outputs": product.slices, "padded_slices": slices // product.groups}
    call.ints |= window_ints(vertical, horizontal)
    call.ints |= {"depth": product.depth, "ragged": int(depth > product.depth)}
    call.defines |= {"POINTWISE": is_pointwise(node), "SEPARABLE": is_separable}
    with_zero_points(call, multiplying.options, reading.input(0), multiplying.input(1))
    if product.input_bits:
        call.ints["input_zero_point"] = reading.options.input_zero_point
    if product.weight_bits:
        call.defines["NIBBLE_WEIGHTS"] = product.weight_bits == 4
    if product.weight_bits == 4:
        call.packed["weights"] = nibbles(call.packed["weights"].reshape(-1))
    if is_separable:
        call.defines |= {"KERNEL_HEIGHT": vertical.kernel, "KERNEL_WIDTH": horizontal.kernel}
        call.packed["depthwise_weights"] = depthwise_weights(reading)
        call.packed["depthwise_bias"] = bias_of(reading, product.depth)
    return call


def depthwise_weights(node: Node) -> NDArray[Any]:
    """They are few, so they stay in float at every precision. Integers lose their zero point."""
    weights = node.constant(1)
    if weights.dtype.kind != "f":
        weights = weights.astype(np.int16) - node.options.weights_zero_point
    return padded(weights, 4 * node.output.slices)


def bias_of(node: Node, slices: int) -> NDArray[Any]:
    """It takes back what the input's zero point adds to each sum."""
    bias = np.zeros(4 * slices, np.float32 if node.output.dtype.kind == "f" else node.output.dtype)
    if node.optional(2) is not None:
        bias[: node.output.channels] = node.constant(2).reshape(-1)
    if node.options.input_zero_point:
        filters = filter_rows(node)
        sums = filters.sum(1, np.int64) - node.options.weights_zero_point * filters.shape[1]
        bias[: node.output.channels] -= node.options.input_zero_point * sums
    return bias


def filter_rows(node: Node) -> NDArray[Any]:
    """The constant weights, with a row for each output channel."""
    weights = node.constant(1)
    if node.op == "DEPTHWISE_CONV_2D":
        return weights.reshape(-1, weights.shape[-1]).T
    return weights.reshape(len(weights), -1)


def nibbles(numbers: NDArray[Any]) -> NDArray[np.uint8]:
    """Two 4-bit numbers of the last axis to a byte, the first in the low half."""
    return np.asarray((numbers[..., ::2] & 15) | (numbers[..., 1::2] << 4)).view(np.uint8)


def padded(array: NDArray[Any], length: int, fill: int = 0) -> NDArray[Any]:
    """At the end of the last axis."""
    if array.shape[-1] == length:
        return array
    result = np.full((*array.shape[:-1], length), fill, array.dtype)
    result[..., : array.shape[-1]] = array
    return result


def multiplying_part(node: Node) -> Node:
    pointwise: Node = node.options.pointwise if node.op in (SEPARABLE, EXPANDED) else node
    return pointwise


def _fits_half(weights: Value, target: Target) -> bool:
    """In half precision, unless they would overflow. In float32 too, if that changes no weight."""
    if not (target.half or target.is_gpu):
        return False
    answers = _HALF_ANSWERS.setdefault(weights, {})
    if target.half not in answers:
        assert weights.data is not None
        answers[target.half] = (_is_within_half if target.half else _is_exact_in_half)(weights.data)
    return answers[target.half]


def _is_within_half(weights: NDArray[Any]) -> bool:
    return bool(np.abs(weights).max() <= np.finfo(np.float16).max)


def _is_exact_in_half(weights: NDArray[Any]) -> bool:
    flat = weights.reshape(-1)
    with np.errstate(over="ignore"):
        return all(np.array_equal(part.astype(np.float16), part) for part in (flat[:64], flat))
