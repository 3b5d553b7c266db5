"""A short known-answer test of each feature that a driver can get wrong."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from cl_delegate.cl import CLDevice, Environment
from cl_delegate.diagnostics import kernel_problems, problems
from cl_delegate.diagnostics.builtin_functions import FAMILIES, check_functions
from cl_delegate.diagnostics.model_check import VARIANTS, check_model
from cl_delegate.driver import health
from cl_delegate.options import TensorStorageType
from cl_delegate.runtime.executor.batched_launches import check_command_buffers

# The layers that each variant is tried on.
_LAYERS = {
    **dict.fromkeys(("matmul", "tiled", "direct", "wide", "mma"), (problems.WINDOW,)),
    "pointwise": (problems.POINTWISE,),
    "depthwise": (problems.DEPTHWISE,),
    **dict.fromkeys(("separable", "separable_mma"), (problems.DEPTHWISE, problems.POINTWISE)),
    **dict.fromkeys(("expanded", "expanded_mma"), (problems.EXPANSION, problems.DEPTHWISE)),
}


@dataclasses.dataclass(frozen=True)
class KnownAnswer:
    """The test of one feature. It is skipped unless all features in `needs` have passed.

    It has either a `problem`, or a `check` that raises on a fault and returns what is lacking.
    """

    feature: str
    problem: Callable[[], problems.Problem] | None = None
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    needs: tuple[str, ...] = (health.BASICS,)
    variant: str | None = None  # One that no option can force.
    check: Callable[[Environment], str | None] | None = None
    parts: tuple[KnownAnswer, ...] = ()  # Tried if it fails, to find the cause.


def known_answers() -> Iterator[KnownAnswer]:
    """Yield all tests, each after those that it needs."""
    naive, half = {"conv_variant": "naive"}, {"precision": "f32_f16"}
    vendor = {"vendor_kernels": True}
    yield KnownAnswer(health.BASICS, problems.network, naive, needs=())
    yield from (_of_functions(family, list(calls)) for family, calls in FAMILIES.items())
    yield KnownAnswer(health.HALF, problems.network, naive | half)
    yield KnownAnswer(health.INT64, problems.wide_integers)
    yield KnownAnswer(health.VENDOR_KERNELS, problems.network, naive | half | vendor)
    yield KnownAnswer(
        health.QUANTIZED, partial(problems.quantized_layers, _LAYERS["direct"]), naive
    )
    for name in TensorStorageType.__members__:
        moves = partial(problems.moves, 4 if name == "SINGLE_TEXTURE_2D" else problems.IMAGE[3])
        yield KnownAnswer(name, moves, {"storage": name})
        in_half = half | {"storage": name}
        yield KnownAnswer(f"{name} {health.IN_HALF}", moves, in_half, (name, health.HALF))
    for name in _LAYERS:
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
        partial(problems.in_whole_slices, problems.DEEP // 4),
        transformed | half,
        ("winograd", health.HALF),
    )
    for name in kernel_problems.PROBLEMS:
        yield from _of_kernel(name)
    yield KnownAnswer(health.COMMAND_BUFFERS, check=check_command_buffers)
    chained = naive | {"chaining": True}
    yield KnownAnswer(health.CHAINING, problems.network, chained)
    yield KnownAnswer(
        health.VENDOR_CHAINING, problems.network, chained | vendor, (health.VENDOR_KERNELS,)
    )


def _of_variant(name: str) -> Iterator[KnownAnswer]:
    layers, is_vendors = _LAYERS[name], bool(VARIANTS[name].needs)
    options = {"conv_variant": name, "vendor_kernels": is_vendors}
    floats, half = partial(problems.float_layers, layers), options | {"precision": "f32_f16"}
    needs = health.VENDOR_KERNELS if is_vendors else health.BASICS
    base = needs if is_vendors else name  # Not every matrix unit multiplies floats.
    yield KnownAnswer(name, floats, options, (needs,))
    deep = partial(floats, channels=problems.DEEP)
    yield KnownAnswer(f"{name} {health.IN_HALF}", deep, half, (base, health.HALF))
    if name != "depthwise":  # Depthwise weights are always dequantized.
        compact = partial(problems.float_layers, layers, compact=True)
        yield KnownAnswer(f"{name} {health.WITH_INT8_WEIGHTS}", compact, options, (name,))
    integers, both = partial(problems.quantized_layers, layers), (base, health.QUANTIZED)
    if name != "tiled":  # It multiplies only floats.
        yield KnownAnswer(f"{name} {health.IN_INTEGERS}", integers, options, both)


def _of_kernel(name: str) -> Iterator[KnownAnswer]:
    problem, is_vendors = partial(kernel_problems.problem_of, name), bool(VARIANTS[name].needs)
    options, needs = (
        {"vendor_kernels": is_vendors},
        health.VENDOR_KERNELS if is_vendors else health.BASICS,
    )
    yield KnownAnswer(name, problem, options, (needs,), name)
    half = options | {"precision": "f32_f16"}
    yield KnownAnswer(f"{name} {health.IN_HALF}", problem, half, (needs, health.HALF), name)


def _of_functions(family: str, names: list[str]) -> KnownAnswer:
    parts = (KnownAnswer(health.FUNCTION + n, check=partial(check_functions, [n])) for n in names)
    return KnownAnswer(family, check=partial(check_functions, names), parts=tuple(parts))


def attempt(device: int, test: KnownAnswer, trusts_vendor: bool = False) -> str | None:
    """Run a test, and raise DeviceError on a wrong answer. Return why, if it cannot be run."""
    health.ignore_records()
    environment = Environment.shared(CLDevice.all()[device])
    if test.problem is not None:
        return check_model(environment, test.problem(), test.options, test.variant, trusts_vendor)
    assert test.check is not None
    return test.check(environment)
