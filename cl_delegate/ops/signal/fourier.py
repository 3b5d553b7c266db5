"""Fast Fourier transforms of real rows and of complex columns. All lengths are powers of two."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Value
from cl_delegate.ops.decomposition import Decomposition, resized
from cl_delegate.ops.definition import (
    Candidate,
    KernelCall,
    Operator,
    Target,
    Variant,
    ceil_div,
    streaming_cycles,
)

# A work group holds up to this many points of 32 bytes, which fit every device's local memory.
_MAX_BITS = 9
_MAX_SPAN = 1 << _MAX_BITS
_SAMPLES_PER_POINT = 8
_LONGEST_ROW = _MAX_SPAN * _SAMPLES_PER_POINT


@dataclasses.dataclass(frozen=True)
class RowOptions:
    length: int
    kept: int


@dataclasses.dataclass(frozen=True)
class ColumnOptions(RowOptions):
    done: int
    bits: int
    by_column: bool


def transform_rows(builder: Decomposition, value: Value, length: int) -> Value:
    """Return bins 0 to `length` / 2 of each real row, which is cut or zero-padded to `length`."""
    bins, leading, last = length // 2 + 1, value.shape[:-1], len(value.shape) - 1
    if length <= _LONGEST_ROW:
        return builder("FFT_ROWS", value, length=length, kept=bins)
    # Transform the interleaved parts of the row, and then join them down the columns.
    value = builder.cut(value, last, 0, min(length, value.channels))
    value = builder("PAD", value, [[0, 0]] * last + [[0, length - value.channels]])
    parts = max(8, length // _LONGEST_ROW)
    rows, part = math.prod(leading), length // parts
    value = builder("TRANSPOSE", builder.reshape(value, rows, part, parts), [0, 2, 1])
    value = builder("FFT_ROWS", value, length=part, kept=part)
    value = transform_columns(builder, value, parts, parts // 2 + 1, by_column=True)
    return builder.cut(builder.reshape(value, *leading, bins - 1 + part), last, 0, bins)


def transform_columns(
    builder: Decomposition, value: Value, length: int, kept: int, by_column: bool = False
) -> Value:
    """Transform the last axis but one, cut or zero-padded to `length`, and keep `kept` bins.

    With `by_column`, each element is first turned by its row times its column, as a share of the
    matrix's size.
    """
    if length == value.shape[-2] == 1:
        return value
    left, done = length.bit_length() - 1, 1
    for passes in range(max(1, ceil_div(left, _MAX_BITS)), 0, -1):
        bits, made = left // passes, kept if passes == 1 else length
        steps: dict[str, Any] = {"done": done, "bits": bits, "by_column": by_column and done == 1}
        value = builder("FFT_COLUMNS", value, length=length, kept=made, **steps)
        left, done = left - bits, done << bits
    return value


def _roots(exponents: Any, period: int) -> NDArray[np.complex128]:
    """Return roots of unity. Rounding makes those on the axes exact."""
    return np.asarray(np.exp(-2j * np.pi * (exponents % period) / period).round(14))


def _floats(*columns: Any) -> NDArray[np.float32]:
    return np.stack(columns, axis=-1).astype(np.complex64).view(np.float32).reshape(-1)


def _candidates(
    node: Node, target: Target, bits: int, transforms: int, complete: Any
) -> list[Candidate]:
    """Share the transforms among enough work groups. `complete` adds one kernel's arguments."""
    per_group = 1 << max(1, transforms // target.parallel_groups).bit_length() - 1
    span = min(_MAX_SPAN, per_group << bits)
    tiles = ceil_div(transforms, span >> bits)

    def build() -> KernelCall:
        places = np.arange(max(2, (1 << bits) // 2))
        quarters = 1 << np.log2(np.maximum(places, 1)).astype(int)
        roots = _roots((places - quarters) * (_MAX_SPAN // 4 // quarters), _MAX_SPAN)
        call = KernelCall(
            file="signal/fft_rows.cl" if node.op == "FFT_ROWS" else "signal/fft_columns.cl",
            tiles=tiles,
            reads={"src": node.input(0)},
            writes={"dst": node.output},
            packed={"twiddles": _floats(roots, roots**2)},
            ints={"span": span, "bits": bits},
            scratch_bytes=32 * span,
            instructions=1000,
        )
        complete(call)
        return call

    return [Candidate(build, streaming_cycles(tiles, target, 2000 + 8 * span))]


def _rows(node: Node, target: Target) -> list[Candidate]:
    length = node.options.length

    def complete(call: KernelCall) -> None:
        bins = np.arange(4 * node.output.slices).reshape(-1, 4).T[:, None, :, None]
        # The transforms of a point's real and imaginary parts are its even and odd parts.
        odd = np.array([-1j, 1j])[:, None, None] * _roots(4 * bins, length)
        weights = _roots(bins * np.arange(4), length) * (1 + odd) / 2
        call.packed["weights"] = np.stack([weights.real, weights.imag], 2).astype("f4").reshape(-1)
        call.ints["length"] = length

    bits = max(1, length // _SAMPLES_PER_POINT).bit_length() - 1
    return _candidates(node, target, bits, node.output.rows, complete)


def _columns(node: Node, target: Target) -> list[Candidate]:
    source, options = node.input(0), node.options
    matrices, stride = math.prod(source.shape[:-2]), options.length >> options.bits

    def complete(call: KernelCall) -> None:
        call.ints |= {"matrices": matrices, "count": source.shape[-2], "kept": options.kept}
        call.ints |= {"stride": stride, "done": options.done}
        rotates = options.by_column or options.done > 1
        call.defines = {"ROTATE": rotates, "BY_COLUMN": options.by_column}
        if rotates:
            whole = options.length * source.channels
            period = whole if options.by_column else options.done << options.bits
            fine = call.ints["fine"] = 1 << period.bit_length() // 2
            roots = _roots(np.append(np.arange(fine), np.arange(0, period, fine)), period)
            call.packed["roots"] = _floats(roots, roots)

    return _candidates(node, target, options.bits, matrices * stride * source.slices, complete)


def _operator(name: str, axes_after: int, options: type, candidates: Any) -> Operator:
    def infer(node: Node) -> list[tuple[int, ...]]:
        shape = node.input(0).shape
        return [resized(shape, len(shape) - 1 - axes_after, node.options.kept)]

    return Operator(
        name=name,
        infer=infer,
        options=options,
        types=["complex64"],
        converts=True,
        variants=[Variant(name.lower(), candidates)],
        internal=True,
    )


OPERATORS = (
    _operator("FFT_ROWS", 0, RowOptions, _rows),
    _operator("FFT_COLUMNS", 1, ColumnOptions, _columns),
)
