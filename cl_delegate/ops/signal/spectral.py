"""The Fourier transform, and the real part, imaginary part and magnitude of complex numbers."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import Decomposition, around, decomposed_operator, resized
from cl_delegate.ops.definition import (
    KernelCall,
    Operator,
    Target,
    only_variant,
    require,
    same_shape,
)
from cl_delegate.ops.elementwise.expressions import IMAGINARY_PART, REAL_PART, expression_operator
from cl_delegate.ops.movement.remap import slice_call

_RADIX = 8


@dataclasses.dataclass(frozen=True)
class PassOptions:
    axis: int
    length: int
    done: int
    radix: int
    kept: int


def fourier_transform(
    builder: Decomposition, value: Value, axis: int, length: int, kept: int
) -> Value:
    """Transform an axis that is cut or zero-padded to `length`, and keep the first `kept` bins."""
    done = 1
    while done < length or value.shape[axis] != kept or value.dtype.kind != "c":
        radix = min(_RADIX, length // done)
        made = kept if done * radix == length else length
        value = builder(
            "FFT_PASS", value, axis=axis, length=length, done=done, radix=radix, kept=made
        )
        done *= radix
    return value


def _rfft2d(node: Node, builder: Decomposition) -> Value:
    source, lengths = node.input(0), node.integers(1)
    rank = len(source.shape)
    require(source.dtype.kind == "f", f"its input is {source.dtype}")
    require(rank >= 2 and len(lengths) == 2, f"the lengths {lengths} do not fit {source.shape}")
    require(all(n > 0 and n & (n - 1) == 0 for n in lengths), f"{lengths} are not powers of two")
    height, width = lengths
    rows = fourier_transform(builder, source, rank - 1, width, width // 2 + 1)
    return fourier_transform(builder, rows, rank - 2, height, height)


def _fft_pass(node: Node, target: Target) -> KernelCall:
    source, ints = node.input(0), dataclasses.asdict(node.options)
    _, ints["count"], ints["inner"] = around(source.shape, ints.pop("axis"))
    floats = {"angle_step": 2 / (ints["done"] * ints["radix"])}
    defines = {"REAL": source.dtype.kind == "f"}
    return slice_call(
        "signal/fft_pass.cl", node, target, ["src"], ints=ints, floats=floats, defines=defines
    )


def _infer_part(node: Node) -> list[Shape]:
    require(node.input(0).dtype.kind == "c", f"its input is {node.input(0).dtype}, not complex")
    return same_shape(node)


def _part(name: str, code: str, on_host: Callable[..., Any]) -> Operator:
    operator = expression_operator(name, code, on_host, types=["float32"])
    return dataclasses.replace(operator, infer=_infer_part, converts=True, limits="of complex64")


OPERATORS = (
    decomposed_operator(
        "RFFT2D",
        _rfft2d,
        folds=False,
        inputs=2,
        types=["complex64"],
        converts=True,
        static_inputs=[1],
        limits="of floats; the lengths are powers of two, as in LiteRT",
    ),
    Operator(
        name="FFT_PASS",
        infer=lambda node: [resized(node.input(0).shape, node.options.axis, node.options.kept)],
        options=PassOptions,
        types=["complex64"],
        converts=True,
        variants=only_variant("fft_pass", _fft_pass),
        internal=True,
    ),
    _part("REAL", REAL_PART, np.real),
    _part("IMAG", IMAGINARY_PART, np.imag),
    _part("COMPLEX_ABS", f"hypot({REAL_PART}, {IMAGINARY_PART})", np.abs),
)
