"""The interface through which an operator hands a matrix product to a schedule."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from cl_delegate.graph import Value
from cl_delegate.ops.definition import KernelCall, Target, ceil_div
from cl_delegate.ops.matmul.arithmetic import Arithmetic, attach_arithmetic
from cl_delegate.ops.matmul.weight_formats import WeightFormat

# Puts a matrix of [output channel][input channel] weights into the order that a schedule reads.
Arrangement = Callable[[NDArray[Any]], NDArray[Any]]
# They are off unless a schedule has turned them on.
_SWITCHES = "MATRIX_UNIT", "HALF_PRODUCTS", "PAIRED_READS", "PANELS", "HALF_SUMS", "BYTE_PRODUCTS"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProductOptions:
    """The zero points that lowering adds to the options of a node on stored integers."""

    input_zero_point: int = 0
    weights_zero_point: int = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Product:
    """The properties of a product that determine its tiling. Sizes are per matrix and group."""

    rows: int
    depth: int  # In slices of four input channels, over all filter taps.
    slices: int  # In slices of four output channels.
    weights: WeightFormat  # For unpacked weights, the format closest to their type.
    packed: bool = True  # If False, the weights are read from a plain tensor.
    row_major: bool = False  # They are constants, but in the file's order instead of the kernel's.
    transposed: bool = False  # That tensor has rows of input channels.
    matrices: int = 1
    groups: int = 1
    taps: int = 1
    depthwise_taps: int = 0  # The taps of a depthwise convolution fused into the input loader.
    input_bits: int = 0  # Zero for floats.
    unsigned_input: bool = False
    wide_input: bool = False  # The input stays in float32 in half precision.
    long_sums: bool = False  # The sums need 64 bits.
    arithmetic: Arithmetic = Arithmetic.WIDE  # For the schedules that use `attach_narrow`.

    def row_tiles(self, rows: int) -> int:
        """Count tiles of `rows` rows, over all matrices."""
        return self.matrices * ceil_div(self.rows, rows)

    def slice_tiles(self, slices: int) -> int:
        """Count output-channel tiles, each `slices` wide, over all groups."""
        return self.groups * ceil_div(self.slices, slices)

    def operand_type(self, target: Target) -> str:
        """Return the name of the type in which a matrix unit multiplies this product."""
        return "integer" if self.input_bits else "half" if target.half else "float"


class Padding(NamedTuple):
    """A product's sizes, rounded up to whole tiles. `slices` counts those of all groups."""

    rows: int
    depth: int
    slices: int


class InputLoader(Protocol):
    def attach(self, call: KernelCall, product: Product, padding: Padding) -> None:
        """Add the kernel file that reads the left-hand matrix, and its arguments."""


class WeightSource(Protocol):
    def attach(
        self, call: KernelCall, product: Product, padding: Padding, arrange: Arrangement
    ) -> None:
        """Add the kernel files that read the right-hand matrix and the bias, and their data."""


@dataclasses.dataclass(frozen=True)
class Operands:
    product: Product
    loader: InputLoader
    weights: WeightSource
    result: Value

    def attach(self, call: KernelCall, padding: Padding, arrange: Arrangement) -> KernelCall:
        """Complete a schedule's call with the parts that read and write the operands."""
        product = self.product
        call.writes["dst"] = self.result
        call.ints |= {"depth": product.depth, "ragged": int(padding.depth > product.depth)}
        call.defines |= {
            "GROUPED": product.groups > 1,
            "INTEGERS": product.input_bits > 0,
            "PACKED_WEIGHTS": product.packed,
        }
        call.defines = dict.fromkeys(_SWITCHES, 0) | call.defines
        self.loader.attach(call, product, padding)
        self.weights.attach(call, product, padding, arrange)
        return call

    def attach_narrow(self, call: KernelCall, padding: Padding, arrange: Arrangement) -> KernelCall:
        """Do the same for a schedule whose ADD_PRODUCT follows the product's `arithmetic`."""
        product = self.product
        attach_arithmetic(call, product.arithmetic)
        call.defines["HALF_PRODUCTS"] = product.arithmetic is Arithmetic.HALVES
        if product.arithmetic is not Arithmetic.BYTES:
            return self.attach(call, padding, arrange)

        def in_transposed_blocks(matrix: NDArray[Any]) -> NDArray[Any]:
            blocks = matrix.reshape(len(matrix) // 4, 4, -1, 4)
            return arrange(blocks.swapaxes(1, 3).reshape(matrix.shape))

        self.attach(call, padding, in_transposed_blocks)
        has_offset = product.unsigned_input or call.ints["weights_zero_point"] != 0
        call.defines |= {"UNSIGNED_INPUT": product.unsigned_input, "WEIGHTS_OFFSET": has_offset}
        return call


def tiling_defines(tiling: Any) -> dict[str, int]:
    """Return a named tuple's fields as the macros of a kernel file."""
    return {name.upper(): size for name, size in tiling._asdict().items()}


@dataclasses.dataclass(frozen=True)
class FullyConnectedOptions(ProductOptions):
    fused_activation_function: str = "NONE"
    weights_format: str = "DEFAULT"
    keep_num_dims: bool = False
    asymmetric_quantize_inputs: bool = False  # Inputs stay in float, so they are never quantized.
    quantized_bias_type: str = "FLOAT32"
