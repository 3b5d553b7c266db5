"""A short test of each feature that a driver can get wrong, with its answer from numpy."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl import CLDevice, Environment, TensorDescriptor, _health
from cl_delegate.cl.chain_probe import chaining_works
from cl_delegate.diagnostics.deviation import deviation
from cl_delegate.diagnostics.sample_data import sample_array
from cl_delegate.errors import DeviceError
from cl_delegate.graph import Value
from cl_delegate.options import TensorStorageType
from cl_delegate.runtime.model import load
from cl_delegate.tflite.builder import ModelBuilder

Array = NDArray[Any]
# A model, its input and its answer.
Problem = tuple[bytes, Array, Array]

# Sizes that end inside a slice, a tile and a group.
_IMAGE = (2, 9, 11, 22)
_TOLERANCE = {"f32": 2e-5, "f32_f16": 5e-3}
_PLAIN = {"chaining": False, "vendor_kernels": False, "use_tuning": False}


@dataclasses.dataclass(frozen=True)
class KnownAnswer:
    """It is not tried if a feature that it `needs` has failed."""

    feature: str
    problem: Callable[[], Problem]
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    needs: tuple[str, ...] = (_health.BASICS,)


def known_answers() -> Iterator[KnownAnswer]:
    """In an order in which each comes after what it needs."""
    naive, half = {"conv_variant": "naive"}, {"precision": "f32_f16"}
    vendor = {"vendor_kernels": True}
    yield KnownAnswer(_health.BASICS, _network, naive, needs=())
    yield KnownAnswer(_health.HALF, _network, naive | half)
    yield KnownAnswer(_health.INT64, _wide_integers)
    yield KnownAnswer(_health.VENDOR_KERNELS, _network, naive | half | vendor)
    families = [
        KnownAnswer(name, _narrow_moves if name.startswith("SINGLE") else _moves, {"storage": name})
        for name in TensorStorageType.__members__
    ]
    for name, problem in _VARIANTS.items():
        is_vendors = name.endswith("mma")
        needs = _health.VENDOR_KERNELS if is_vendors else _health.BASICS
        options = {"conv_variant": name, "vendor_kernels": is_vendors}
        families.append(KnownAnswer(name, problem, options, (needs,)))
    for test in families:
        yield test
        needs_both = test.feature, _health.HALF
        feature = _health.in_half(test.feature)
        yield KnownAnswer(feature, test.problem, test.options | half, needs_both)
    chained = naive | {"chaining": True}
    yield KnownAnswer(_health.CHAINING, _network, chained)
    yield KnownAnswer(
        _health.VENDOR_CHAINING, _network, chained | vendor, (_health.VENDOR_KERNELS,)
    )


def attempt(device: int, test: KnownAnswer) -> str | None:
    """Raises if the answer is wrong. Returns why, if the device does not offer the feature."""
    _health.ignore_records()
    environment = Environment.shared(CLDevice.all()[device])
    options: dict[str, Any] = _PLAIN | {"precision": "f32"} | test.options
    model, given, answer = test.problem()
    if lack := _lack(environment, options, given):
        return lack
    with load(model, environment, **options) as loaded:
        for _ in range(3):  # A chain resets its counters from one run to the next.
            (result,) = loaded.run(given)
            error = deviation(result, answer, Value.constant(answer)).relative
            if error > _TOLERANCE[options["precision"]] * (answer.dtype.kind == "f"):
                raise DeviceError(f"its answer is wrong, by {error:.2g} of the peak")
    return None


def _lack(environment: Environment, options: dict[str, Any], given: Array) -> str | None:
    if options["vendor_kernels"] and not environment.device.supports_ptx:
        return "the device has no inline PTX for NVIDIA's matrix units"
    if given.dtype == np.int64 and not environment.device.supports_int64:
        return "the device has no 64-bit integers"
    if options["chaining"] and not chaining_works(environment, options["vendor_kernels"]):
        return "its work groups do not see each other's writes in time, which OpenCL allows"
    if "storage" not in options:
        return None
    dtype = "float32" if options["precision"] == "f32" else "float16"
    return TensorDescriptor(dtype, options["storage"], given.shape).obstacle(environment.context)


def _noise(*shape: int) -> Array:
    return sample_array(shape, np.dtype(np.float32), seed=sum(shape))


def _convolved(builder: ModelBuilder, x: Any, image: Array, size: int, depthwise: bool) -> Any:
    """Adds a convolution and its ReLU. Returns the symbol, and what numpy makes of `image`."""
    channels, pad = image.shape[-1], (size // 2, size // 2)
    weights = _noise(1 if depthwise else 18, size, size, channels) / size
    bias = _noise(channels if depthwise else 18)
    padded = np.pad(image.astype(np.float64), ((0, 0), pad, pad, (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))
    sums = np.einsum("bhwcyx,oyxc->bhw" + ("c" if depthwise else "o"), windows, weights)
    op = "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D"
    symbol = builder.op(op, x, weights, bias, fused_activation_function="RELU")
    return symbol, np.maximum(sums + bias, 0).astype(np.float32)


def _layers(*layers: tuple[int, bool]) -> Problem:
    builder, given = ModelBuilder(), _noise(*_IMAGE)
    x, answer = builder.input(_IMAGE), given
    for size, depthwise in layers:
        x, answer = _convolved(builder, x, answer, size, depthwise)
    return builder.build(x), given, answer


def _window() -> Problem:
    return _layers((3, False))


def _pointwise() -> Problem:
    return _layers((1, False))


def _depthwise() -> Problem:
    return _layers((3, True))


def _separable() -> Problem:
    return _layers((3, True), (1, False))


_VARIANTS = {
    **dict.fromkeys(("matmul", "direct", "wide", "mma"), _window),
    "pointwise": _pointwise,
    "depthwise": _depthwise,
    **dict.fromkeys(("separable", "separable_mma"), _separable),
}


def _network() -> Problem:
    """Fused code, an unaligned concatenation, and reductions, which a GPU makes in teams."""
    builder, given = ModelBuilder(), _noise(*_IMAGE)
    x = builder.input(_IMAGE)
    y, convolved = _convolved(builder, x, given, 3, False)
    means = builder.op("MEAN", builder.op("CONCATENATION", y, x, axis=3), [1, 2])
    exponentials = np.exp(np.concatenate([convolved, given], 3).mean((1, 2), np.float64))
    answer = exponentials / exponentials.sum(1, keepdims=True)
    return builder.build(builder.op("SOFTMAX", means)), given, answer.astype(np.float32)


def _moves(shape: tuple[int, ...] = _IMAGE) -> Problem:
    builder, given = ModelBuilder(), _noise(*shape)
    swapped = builder.op("TRANSPOSE", builder.input(shape), [0, 2, 1, 3])
    return builder.build(swapped), given, given.transpose(0, 2, 1, 3)


def _narrow_moves() -> Problem:
    return _moves((*_IMAGE[:3], 4))


def _wide_integers() -> Problem:
    builder, given = ModelBuilder(), np.arange(-9, 9, dtype=np.int64) * 3**33
    product = builder.op("MUL", builder.input(given.shape, "int64"), np.int64(7))
    return builder.build(product), given, given * 7
