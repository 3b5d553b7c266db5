"""Defines the eager operators, which use the same registry and kernels as models.

Each takes Tensors and arrays, and returns a dense Tensor without waiting. Images are BHWC.
"""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cl_delegate import dtypes
from cl_delegate.errors import InputError
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.movement.slicing import StridedSliceOptions
from cl_delegate.runtime.eager.dispatch import Constant, as_operands, call
from cl_delegate.runtime.tensor import Tensor, host_data_of

Axes = int | Sequence[int] | None
Pair = int | Sequence[int]


def _options(op: str, **fields: Any) -> Any:
    option_type = REGISTRY[op].options
    return option_type(**fields) if option_type else None


def _integers(numbers: Any) -> Constant:
    array = np.asarray(numbers)
    if array.size and (array.dtype.kind not in "iu" or np.abs(array).max() >= 2**31):
        raise InputError(f"expected 32-bit integers, not {numbers!r}")
    return Constant(array.astype(np.int32))


def _one(x: Any) -> Any:
    return as_operands(x)[0]


def _require_numpys_meaning(op: str, x: Any) -> None:
    """Refuse an operation for which numpy would return a wider type than the operand's."""
    truncates = op in ("DIV", "MEAN") and x.dtype.kind in "iu"
    wraps = op in ("SUM", "REDUCE_PROD") and x.dtype.kind in "iub" and x.dtype.itemsize < 4
    if truncates or wraps:
        wider = "float32" if truncates else "int32"
        raise InputError(f"{op}: the result may not fit {x.dtype}; cast to {wider} first")


def _unary(op: str) -> Callable[[Any], Tensor]:
    def function(x: Any, /) -> Tensor:
        return call(op, as_operands(x), _options(op))

    function.__doc__ = f"Apply {op} to each element."
    return function


def _binary(op: str, dtype: DTypeLike | None = None) -> Callable[[Any, Any], Tensor]:
    def function(a: Any, b: Any, /) -> Tensor:
        operands = as_operands(a, b)
        _require_numpys_meaning(op, operands[0])
        return call(op, operands, _options(op), dtype)

    function.__doc__ = f"Apply {op} to two operands of one type, with numpy's broadcasting."
    return function


def _reduction(op: str) -> Callable[..., Tensor]:
    def function(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        x = _one(x)
        _require_numpys_meaning(op, x)
        axes = _integers(range(len(x.shape)) if axis is None else axis)
        return call(op, [x, axes], _options(op, keep_dims=keepdims))

    function.__doc__ = f"Apply {op} over some axes, or over all."
    return function


add, subtract, multiply, divide = map(_binary, ("ADD", "SUB", "MUL", "DIV"))
power, maximum, minimum = map(_binary, ("POW", "MAXIMUM", "MINIMUM"))
bitwise_and, bitwise_or, bitwise_xor = map(_binary, ("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR"))
left_shift, right_shift = map(_binary, ("SHIFT_LEFT", "SHIFT_RIGHT"))
equal, not_equal = _binary("EQUAL", bool), _binary("NOT_EQUAL", bool)
less, less_equal = _binary("LESS", bool), _binary("LESS_EQUAL", bool)
greater, greater_equal = _binary("GREATER", bool), _binary("GREATER_EQUAL", bool)
abs, exp, log, sqrt, round = map(_unary, ("ABS", "EXP", "LOG", "SQRT", "ROUND"))
relu, relu6, sigmoid, tanh = map(_unary, ("RELU", "RELU6", "LOGISTIC", "TANH"))
hard_swish = _unary("HARD_SWISH")
sum, mean, prod = map(_reduction, ("SUM", "MEAN", "REDUCE_PROD"))
max, min = map(_reduction, ("REDUCE_MAX", "REDUCE_MIN"))


def negative(x: Any, /) -> Tensor:
    return call("NEG", as_operands(x))


def bitwise_not(x: Any, /) -> Tensor:
    x = _one(x)
    if x.dtype.kind == "f":
        raise InputError(f"bitwise_not takes integers or bool, not {x.dtype}")
    return bitwise_xor(x, ~np.zeros((), x.dtype))


def where(condition: Any, a: Any, b: Any, /) -> Tensor:
    a, b = as_operands(a, b)
    return call("SELECT_V2", [_one(condition), a, b], dtype=a.dtype)


def leaky_relu(x: Any, /, alpha: float = 0.2) -> Tensor:
    return call("LEAKY_RELU", as_operands(x), _options("LEAKY_RELU", alpha=alpha))


def gelu(x: Any, /, *, approximate: bool = False) -> Tensor:
    return call("GELU", as_operands(x), _options("GELU", approximate=approximate))


def softmax(x: Any, /) -> Tensor:
    """Apply softmax over the last axis."""
    return call("SOFTMAX", as_operands(x), _options("SOFTMAX", beta=1.0))


def argmax(x: Any, /, axis: int = -1) -> Tensor:
    """Return the first index of the largest element along an axis, as int32."""
    return call("ARG_MAX", [_one(x), _integers(axis)], _options("ARG_MAX"), np.int32)


def argmin(x: Any, /, axis: int = -1) -> Tensor:
    """Return the first index of the smallest element along an axis, as int32."""
    return call("ARG_MIN", [_one(x), _integers(axis)], _options("ARG_MIN"), np.int32)


def cast(x: Any, /, dtype: DTypeLike) -> Tensor:
    """Convert to `dtype`. Going to an integer type, floats truncate and saturate; integers wrap."""
    wanted = dtypes.element_type(dtype, REGISTRY["CAST"].types, "the result of a cast")
    return call("CAST", as_operands(x), _options("CAST"), wanted)


def matmul(a: Any, b: Any, /) -> Tensor:
    """Multiply matrices over the last two axes, and broadcast the other axes."""
    return call("BATCH_MATMUL", as_operands(a, b), _options("BATCH_MATMUL"))


def _window(padding: str, **pairs: Pair) -> dict[str, Any]:
    if padding not in ("SAME", "VALID"):
        raise InputError(f"padding is 'SAME' or 'VALID', not {padding!r}")
    fields: dict[str, Any] = {"padding": padding}
    for name, pair in pairs.items():
        numbers = _integers(pair).data
        if numbers.shape not in ((), (2,)):
            raise InputError(f"{name} is a number, or one for height and one for width")
        fields |= zip(_PAIRS[name], np.broadcast_to(numbers, 2).tolist(), strict=True)
    return fields


_PAIRS = {
    "stride": ("stride_h", "stride_w"),
    "dilation": ("dilation_h_factor", "dilation_w_factor"),
    "size": ("filter_height", "filter_width"),
}


def _convolution(op: str, description: str) -> Callable[..., Tensor]:
    def function(
        x: Any,
        weights: Any,
        /,
        bias: Any = None,
        *,
        stride: Pair = 1,
        dilation: Pair = 1,
        padding: str = "SAME",
        variant: str | None = None,
    ) -> Tensor:
        x, *parameters = as_operands(x, weights, *([] if bias is None else [bias]))
        on_device = any(isinstance(p, Tensor) and host_data_of(p) is None for p in parameters)
        if not (on_device and variant in (None, "naive")):  # The others pack weights on the host.
            parameters = [Constant(np.asarray(parameter)) for parameter in parameters]
        options = _options(op, **_window(padding, stride=stride, dilation=dilation))
        return call(op, [x, *parameters], options, conv_variant=variant)

    function.__doc__ = description
    return function


def _pool(op: str) -> Callable[..., Tensor]:
    def function(
        x: Any, /, size: Pair, *, stride: Pair | None = None, padding: str = "VALID"
    ) -> Tensor:
        fields = _window(padding, size=size, stride=size if stride is None else stride)
        return call(op, as_operands(x), _options(op, **fields))

    function.__doc__ = f"Apply {op}. The stride is the window's size, unless it is given."
    return function


conv2d = _convolution(
    "CONV_2D", "Convolve with OHWI weights, in groups if I is less than the input's channels."
)
depthwise_conv2d = _convolution("DEPTHWISE_CONV_2D", "Convolve each channel with 1HWO weights.")
max_pool2d, average_pool2d = map(_pool, ("MAX_POOL_2D", "AVERAGE_POOL_2D"))


def resize(
    x: Any, /, size: Sequence[int], *, method: str = "bilinear", align_corners: bool = False
) -> Tensor:
    """Resize BHWC or HWC to (height, width), with half-pixel centres unless `align_corners`."""
    op = {"bilinear": "RESIZE_BILINEAR", "nearest": "RESIZE_NEAREST_NEIGHBOR"}.get(method)
    if op is None:
        raise InputError(f"method is 'bilinear' or 'nearest', not {method!r}")
    options = _options(op, align_corners=align_corners, half_pixel_centers=not align_corners)
    x = _one(x)
    if len(x.shape) == 3:
        return resize(x[None], size, method=method, align_corners=align_corners)[0]
    if method == "bilinear" and x.dtype.kind in "iu" and x.dtype.itemsize <= 2:
        return cast(round(call(op, [cast(x, np.float32), _integers(size)], options)), x.dtype)
    return call(op, [x, _integers(size)], options)


def pad(x: Any, /, amounts: Sequence[Sequence[int]], value: Any = 0) -> Tensor:
    """Pad with `value`. `amounts` has a (before, after) pair for each axis."""
    x = _one(x)
    return call("PADV2", [x, _integers(amounts), as_operands(x, value or x.dtype.type(0))[1]])


def reshape(x: Any, /, shape: Sequence[int]) -> Tensor:
    return call("RESHAPE", [_one(x), _integers(np.reshape(shape, -1))], _options("RESHAPE"))


def transpose(x: Any, /, axes: Sequence[int]) -> Tensor:
    return call("TRANSPOSE", [_one(x), _integers(axes)])


def concatenate(parts: Sequence[Any], /, axis: int = 0) -> Tensor:
    if not len(parts):
        raise InputError("there is nothing to concatenate")
    return call("CONCATENATION", as_operands(*parts), _options("CONCATENATION", axis=axis))


def reverse_channels(x: Any, /) -> Tensor:
    """Reverse the last axis, which turns BGR into RGB and back."""
    return index(x, (..., slice(None, None, -1)))


def index(x: Any, key: Any) -> Tensor:
    """Return `x[key]` by numpy's rules for basic indexing."""
    x, entries = _one(x), key if isinstance(key, tuple) else (key,)
    try:
        if not all(
            e is None or isinstance(e, int | np.integer | slice | type(...)) for e in entries
        ) or any(isinstance(e, bool) for e in entries):
            raise TypeError("only integers, slices, None and ... can")
        np.broadcast_to(np.False_, x.shape)[key]
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"cannot index the shape {x.shape} with {key!r}: {error}") from None

    def mask(test: Callable[[Any], bool]) -> int:
        return builtins.sum(1 << i for i, entry in enumerate(entries) if test(entry))

    def bounds(entry: Any) -> list[int]:
        if isinstance(entry, slice):
            numbers = (entry.start or 0, entry.stop or 0, entry.step or 1)
            return [builtins.max(1 - 2**31, builtins.min(2**31 - 1, n)) for n in numbers]
        return [0, 0, 1] if entry is None or entry is ... else [operator.index(entry), 0, 1]

    options = StridedSliceOptions(
        begin_mask=mask(lambda entry: isinstance(entry, slice) and entry.start is None),
        end_mask=mask(lambda entry: isinstance(entry, slice) and entry.stop is None),
        ellipsis_mask=mask(lambda entry: entry is ...),
        new_axis_mask=mask(lambda entry: entry is None),
        shrink_axis_mask=mask(lambda entry: isinstance(entry, int | np.integer)),
    )
    columns = np.reshape([bounds(entry) for entry in entries], (-1, 3)).T
    return call("STRIDED_SLICE", [x, *map(_integers, columns)], options)
