"""A short known-answer test of each feature that a driver can get wrong."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from cl_delegate.cl import CLDevice, Environment, TensorDescriptor
from cl_delegate.codegen.chain_probe import chaining_works
from cl_delegate.diagnostics import problems
from cl_delegate.diagnostics.deviation import deviation
from cl_delegate.driver import health
from cl_delegate.errors import DeviceError
from cl_delegate.graph import Value
from cl_delegate.ops.conv.convolution import OPERATORS
from cl_delegate.options import TensorStorageType
from cl_delegate.runtime.loading import load

# The layers that each variant is tried on.
_VARIANTS = {
    **dict.fromkeys(("matmul", "direct", "wide", "mma"), (problems.WINDOW,)),
    "pointwise": (problems.POINTWISE,),
    "depthwise": (problems.DEPTHWISE,),
    **dict.fromkeys(("separable", "separable_mma"), (problems.DEPTHWISE, problems.POINTWISE)),
    **dict.fromkeys(("expanded", "expanded_mma"), (problems.EXPANSION, problems.DEPTHWISE)),
}
_WITH_NEEDS = {v.name for operator in OPERATORS for v in operator.variants if v.needs}
_TOLERANCE = {"f32": 2e-5, "f32_f16": 5e-3}
_PLAIN = {"chaining": False, "vendor_kernels": False, "use_tuning": False}


@dataclasses.dataclass(frozen=True)
class KnownAnswer:
    """The test of one feature. It is skipped unless all features in `needs` have passed."""

    feature: str
    problem: Callable[[], problems.Problem]
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    needs: tuple[str, ...] = (health.BASICS,)


def known_answers() -> Iterator[KnownAnswer]:
    """Yield all tests, each after those that it needs."""
    naive, half = {"conv_variant": "naive"}, {"precision": "f32_f16"}
    vendor = {"vendor_kernels": True}
    yield KnownAnswer(health.BASICS, problems.network, naive, needs=())
    yield KnownAnswer(health.HALF, problems.network, naive | half)
    yield KnownAnswer(health.INT64, problems.wide_integers)
    yield KnownAnswer(health.VENDOR_KERNELS, problems.network, naive | half | vendor)
    yield KnownAnswer(
        health.QUANTIZED, partial(problems.quantized_layers, _VARIANTS["direct"]), naive
    )
    for name in TensorStorageType.__members__:
        moves = partial(problems.moves, 4 if name == "SINGLE_TEXTURE_2D" else problems.IMAGE[3])
        yield KnownAnswer(name, moves, {"storage": name})
        in_half = half | {"storage": name}
        yield KnownAnswer(f"{name} {health.IN_HALF}", moves, in_half, (name, health.HALF))
    for name in _VARIANTS:
        yield from _of_variant(name)
    pipelined = {"conv_variant": "pipelined"} | vendor
    large = partial(problems.float_layers, (problems.WINDOW,))
    yield KnownAnswer("pipelined", large, pipelined, (health.VENDOR_KERNELS,))
    both = "pipelined", health.HALF
    yield KnownAnswer(f"pipelined {health.IN_HALF}", large, pipelined | half, both)
    transformed = {"conv_variant": "winograd"}
    yield KnownAnswer("winograd", problems.in_whole_slices, transformed)
    yield KnownAnswer(
        f"winograd {health.IN_HALF}",
        problems.in_whole_slices,
        transformed | half,
        ("winograd", health.HALF),
    )
    chained = naive | {"chaining": True}
    yield KnownAnswer(health.CHAINING, problems.network, chained)
    yield KnownAnswer(
        health.VENDOR_CHAINING, problems.network, chained | vendor, (health.VENDOR_KERNELS,)
    )


def _of_variant(name: str) -> Iterator[KnownAnswer]:
    layers, is_vendors = _VARIANTS[name], name in _WITH_NEEDS
    options = {"conv_variant": name, "vendor_kernels": is_vendors}
    floats, half = partial(problems.float_layers, layers), options | {"precision": "f32_f16"}
    needs = health.VENDOR_KERNELS if is_vendors else health.BASICS
    yield KnownAnswer(name, floats, options, (needs,))
    yield KnownAnswer(f"{name} {health.IN_HALF}", floats, half, (name, health.HALF))
    if name != "depthwise":  # Depthwise weights are always dequantized.
        compact = partial(problems.float_layers, layers, compact=True)
        yield KnownAnswer(f"{name} {health.WITH_INT8_WEIGHTS}", compact, options, (name,))
    integers, both = partial(problems.quantized_layers, layers), (name, health.QUANTIZED)
    yield KnownAnswer(f"{name} {health.IN_INTEGERS}", integers, options, both)


def attempt(device: int, test: KnownAnswer) -> str | None:
    """Run a test, and raise DeviceError on a wrong answer. Return why, if it cannot be run."""
    health.ignore_records()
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
                raise DeviceError(f"its answer is wrong, with a relative error of {error:.2g}")
    return None


def _lack(environment: Environment, options: dict[str, Any], given: problems.Array) -> str | None:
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
