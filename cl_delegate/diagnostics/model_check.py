"""Runs one of `doctor`'s problems in every way that the device may run it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from cl_delegate.cl import Environment, TensorDescriptor
from cl_delegate.codegen.capabilities import capabilities_of
from cl_delegate.codegen.chain_probe import chaining_works
from cl_delegate.compiler.select.selection import Choice, cheapest
from cl_delegate.diagnostics.deviation import deviation
from cl_delegate.diagnostics.problems import Array, Problem
from cl_delegate.diagnostics.state_memory import provide_state
from cl_delegate.errors import DeviceError
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.options import Options
from cl_delegate.runtime.executor.constant_pool import ConstantPool
from cl_delegate.runtime.executor.inference_context import InferenceContext
from cl_delegate.runtime.plans.building import prepare
from cl_delegate.tflite.reader import read_network

VARIANTS = {v.name: v for operator in REGISTRY.values() for v in operator.variants}
_TOLERANCE = {"f32": 2e-5, "f32_f16": 5e-3, "f16": 2e-2}


def check_model(
    environment: Environment,
    problem: Problem,
    keywords: dict[str, Any],
    variant: str | None,
    trusts_vendor: bool,
) -> str | None:
    """Raise DeviceError on a wrong answer. Return why, if the problem cannot be run.

    `variant` is chosen wherever it is offered. With `trusts_vendor`, portable kernels also run as
    they are built by default, with the vendor's instructions.
    """
    model, given, answer = problem
    graph = model if isinstance(model, Graph) else read_network(model).graphs[0]
    inputs = list(given) if isinstance(given, tuple) else [given]
    plain: dict[str, Any] = {"chaining": False, "vendor_kernels": False, "use_tuning": False}
    options = Options(**plain | keywords)
    if lack := _lack(environment, options, variant or options.conv_variant, graph):
        return lack
    ran = [
        _run(environment, graph, inputs, answer, way, variant)
        for way in _ways(options, trusts_vendor)
    ]
    return None if any(ran) else "the compiler does not choose it for this problem on this device"


def preferring(variant: str | None, node: Node, choices: Sequence[Choice]) -> Choice:
    return cheapest(node, [c for c in choices if c.variant.name == variant] or choices)


def _ways(options: Options, trusts_vendor: bool) -> Iterator[Options]:
    adds_vendor = trusts_vendor and not options.vendor_kernels and not options.chaining
    for vendor_kernels in (False, True) if adds_vendor else (options.vendor_kernels,):
        for precision in ("f32",) if options.precision == "f32" else ("f32_f16", "f16"):
            yield dataclasses.replace(options, vendor_kernels=vendor_kernels, precision=precision)


def _run(
    environment: Environment,
    graph: Graph,
    inputs: list[Array],
    answer: Array,
    options: Options,
    variant: str | None,
) -> bool:
    """Return whether the variant was part of the plan."""
    choose = functools.partial(preferring, variant)
    shapes, constants = [x.shape for x in inputs], ConstantPool(environment.context)
    compiled, plan, loaded = prepare(graph, shapes, environment, options, constants, chooser=choose)
    if variant is not None and all(step.variant != variant for step in compiled.steps):
        return False
    provide_state(loaded.executable, compiled.graph, environment.context)
    context = InferenceContext(environment, plan, loaded.executable)
    for _ in range(3):  # A chain resets its counters from one run to the next.
        (result,) = context.run(inputs)
        error = deviation(result, answer, Value.constant(answer)).relative
        if error > _TOLERANCE[options.precision] * (answer.dtype.kind == "f"):
            raise DeviceError(f"its answer is wrong, with a relative error of {error:.2g}")
    return True


def _lack(
    environment: Environment, options: Options, variant: str | None, graph: Graph
) -> str | None:
    device = environment.device
    capabilities = capabilities_of(device, options.vendor_kernels)
    if options.vendor_kernels and capabilities == capabilities_of(device, vendor_kernels=False):
        return "the device has no matrix unit or other instructions that kernels use"
    if options.vendor_kernels and options.chaining and not capabilities.memory_ordering:
        return "the device has no inline PTX"
    if variant and (need := VARIANTS[variant].unmet_need(capabilities)):
        return f"it needs {need.description}"
    in_floats = options.precision == "f32" and not any(v.quantization for v in graph.outputs)
    unit = capabilities.matrix_unit if variant and VARIANTS[variant].needs else None
    if unit and in_floats and not unit.multiplies("float"):
        return "its matrix unit multiplies only halves and bytes"
    if any(value.dtype.itemsize == 8 for value in graph.tensors) and not device.supports_int64:
        return "the device has no 64-bit integers"
    if options.chaining and not chaining_works(environment, options.vendor_kernels):
        return "its work groups do not see each other's writes in time, which OpenCL allows"
    if options.storage is None:
        return None
    dtype = "float32" if options.precision == "f32" else "float16"
    descriptor = TensorDescriptor(dtype, options.storage, graph.inputs[0].shape)
    return descriptor.obstacle(environment.context)
