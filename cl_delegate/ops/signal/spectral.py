"""RFFT2D, and the real part, imaginary part and magnitude of complex numbers."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import Decomposition, decomposed_operator
from cl_delegate.ops.definition import (
    Operator,
    require,
    same_shape,
)
from cl_delegate.ops.elementwise.expressions import IMAGINARY_PART, REAL_PART, expression_operator
from cl_delegate.ops.signal.fourier import transform_columns, transform_rows


def _rfft2d(node: Node, builder: Decomposition) -> Value:
    source, lengths = node.input(0), node.integers(1)
    rank = len(source.shape)
    require(source.dtype.kind == "f", f"its input is {source.dtype}")
    require(rank >= 2 and len(lengths) == 2, f"the lengths {lengths} do not fit {source.shape}")
    require(all(n > 0 and n & (n - 1) == 0 for n in lengths), f"{lengths} are not powers of two")
    height, width = lengths
    source = builder.cut(source, rank - 2, 0, min(height, source.shape[-2]))
    return transform_columns(builder, transform_rows(builder, source, width), height, height)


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
    _part("REAL", REAL_PART, np.real),
    _part("IMAG", IMAGINARY_PART, np.imag),
    _part("COMPLEX_ABS", f"hypot({REAL_PART}, {IMAGINARY_PART})", np.abs),
)
