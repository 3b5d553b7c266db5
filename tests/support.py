"""Builds small models, runs them and compares them with LiteRT's reference kernels."""

import dataclasses
import re
import zlib

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st

import cl_delegate as cld
from cl_delegate.codegen.capabilities import capabilities_of
from cl_delegate.compiler.emission import emit_plan
from cl_delegate.compiler.pipeline import compile_graph
from cl_delegate.compiler.select.selection import cheapest
from cl_delegate.diagnostics.state_memory import provide_state
from cl_delegate.graph import Node, StateSlot
from cl_delegate.graph.state import with_state
from cl_delegate.ops import REGISTRY
from cl_delegate.runtime.executor.constant_pool import ConstantPool
from cl_delegate.runtime.executor.executable import Executable
from cl_delegate.runtime.executor.inference_context import InferenceContext
from cl_delegate.tflite.reader import read_network
from tools.accuracy import run_litert

STORAGES = [None, *cld.TensorStorageType.__members__]
PRECISIONS = ["f32", "f32_f16"]  # "f16" differs from "f32_f16" only in test_arithmetic.py.
# Relative to an output's max-abs. Half rounds to 5e-4, and a model here has a few tensors in a row.
TOLERANCE = {"f32": 1e-5, "f32_f16": 3e-3, "f16": 3e-3}

# Sizes on both sides of the edges of a slice (4), a matrix block (16) and a group (32).
channel_counts = st.sampled_from([1, 2, 3, 4, 5, 8, 11, 16, 18, 33])
# Most examples use the default storage and precision, whose programs they can share.
configurations = st.fixed_dictionaries(
    {
        "storage": st.sampled_from([None] * 6 + STORAGES),
        "precision": st.sampled_from(["f32", "f32", "f32", "f32_f16"]),
    }
)


def is_full():
    """Returns whether pytest was given --full. It works while test modules are imported."""
    return settings.get_current_profile_name() == "full"


def shapes(min_rank=0, max_rank=6):
    def of_rank(rank):
        sizes = [st.integers(1, 7 if rank <= 4 else 3)] * (rank - 1) + [channel_counts] * bool(rank)
        return st.tuples(*sizes)

    return st.integers(min_rank, max_rank).flatmap(of_rank)


def noise(shape, dtype=np.float32, seed=0):
    """Returns seeded random data. Floats are exact in half, so that only arithmetic rounds."""
    generator = np.random.default_rng([seed, zlib.crc32(repr(tuple(shape)).encode())])
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(generator.standard_normal(shape)).astype(np.float16).astype(dtype)
    if dtype.kind == "c":
        return np.asarray(noise(shape, seed=seed) + 1j * noise(shape, seed=seed + 1), dtype)
    if dtype.kind == "b":
        return np.asarray(generator.random(shape) < 0.5)
    limits = np.iinfo(dtype)
    return np.asarray(generator.integers(limits.min, limits.max, shape, dtype, endpoint=True))


def weights(*shape, seed=1):
    """Returns seeded random weights, which are not exact in half."""
    scale = max(1, np.prod(shape[1:])) ** -0.5
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


@dataclasses.dataclass
class Case:
    """A model with its inputs. `expected` stands in where LiteRT has no reference kernel."""

    model: bytes = dataclasses.field(repr=False)
    inputs: list = dataclasses.field(repr=False)
    expected: list | None = dataclasses.field(default=None, repr=False)
    graph: object = None  # Compiled instead of the model's, which has state.

    def oracle(self):
        return self.expected or run_litert(self.model, self.inputs, reference=True)


@dataclasses.dataclass
class Scaled:
    """Quantized data, for an input of a `case` or a constant in it."""

    data: np.ndarray
    quantization: cld.Quantization
    int4: bool = False

    def _repr_pretty_(self, printer, cycle):
        printer.text(f"{self.data.dtype}{self.data.shape}, {self.quantization}")

    @property
    def real(self):
        along = [-1 if axis == self.quantization.axis else 1 for axis in range(self.data.ndim)]
        steps = self.data - np.reshape(self.quantization.zero_points, along)
        return steps.astype(np.float32) * np.float32(self.quantization.scales).reshape(along)


def scale(size, zero_point=0):
    return cld.Quantization((float(np.float32(size)),), (int(zero_point),))


def case(describe, *inputs, expected=None):
    """Builds a model from `describe(op, *symbols)`. An input given as a shape becomes noise."""
    arrays = [noise(x, seed=i) if isinstance(x, tuple) else x for i, x in enumerate(inputs)]
    scales = [x.quantization if isinstance(x, Scaled) else None for x in arrays]
    arrays = [x.data if isinstance(x, Scaled) else x for x in arrays]
    builder = cld.ModelBuilder()

    def op(name, /, *operands, **options):
        operands = [
            builder.constant(x.data, x.quantization, int4=x.int4) if isinstance(x, Scaled) else x
            for x in operands
        ]
        return builder.op(name, *operands, **options)

    symbols = [
        builder.input(array.shape, array.dtype, quantization=quantization)
        for array, quantization in zip(arrays, scales, strict=True)
    ]
    model = builder.build(describe(op, *symbols))
    return Case(model, arrays, expected and expected(*arrays))


def in_place(subject, updates):
    """Makes outputs overwrite inputs, by position. Copies of the new state are returned too."""
    graph = read_network(subject.model).graphs[0]
    slots = {position: StateSlot(position, 0) for position in updates.values()}
    graph = with_state(graph, slots, updates)
    for output in updates:
        updated = graph.outputs[output]
        graph.outputs.append(updated)
        graph.outputs[output] = updated.intermediate("copy")
        graph.nodes.append(Node("COPY", [updated], [graph.outputs[output]]))
    return dataclasses.replace(subject, graph=graph)


def compile_case(subject, chooser=cheapest, tactics=None, **options):
    graph = subject.graph or read_network(subject.model).graphs[0]
    shapes = [array.shape for array in subject.inputs]
    environment = cld.cl.Environment.shared()
    return compile_graph(
        graph, shapes, environment, cld.Options(**options), tactics=tactics, chooser=chooser
    )


def load_compiled(compiled):
    environment = cld.cl.Environment.shared()
    plan = emit_plan(compiled, environment.device)
    executable = Executable(environment, plan, ConstantPool(environment.context))
    provide_state(executable, compiled.graph, environment.context)
    return InferenceContext(environment, plan, executable)


def run_case(subject, chooser=cheapest, **options):
    """Returns the outputs and the plan. Memory starts as NaNs, to expose uninitialized reads."""
    environment = cld.cl.Environment.shared()
    compiled = compile_case(subject, chooser, **options)
    context = load_compiled(compiled)
    for buffer in (*context.executable.io_buffers, *context.executable.arena):
        environment.queue.write_buffer(buffer, np.full(buffer.size, 255, np.uint8))
    context.home.clear_fault()
    return context.run(subject.inputs), context.summary


def assert_close(outputs, expected, tolerance=TOLERANCE["f32"]):
    assert [(y.shape, y.dtype) for y in outputs] == [(y.shape, y.dtype) for y in expected]
    for found, wanted in zip(outputs, expected, strict=True):
        if wanted.dtype.kind == "f":
            max_abs = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * max_abs)
        else:
            np.testing.assert_array_equal(found, wanted)


def check(subject, chooser=cheapest, **options):
    """Compares the device's outputs with the oracle's, and returns the plan."""
    outputs, plan = run_case(subject, chooser, **options)
    assert_close(outputs, subject.oracle(), TOLERANCE[options.get("precision", "f32")])
    return plan


def check_steps(subject, **options):
    """Compares quantized outputs, which may be one quantization step from the oracle's."""
    for found, wanted in zip(run_case(subject, **options)[0], subject.oracle(), strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(found.astype(int), wanted, rtol=0, atol=1)


def constant_bytes(subject, **options):
    """Returns the bytes that the plan's constants take on the device."""
    steps = compile_case(subject, **options).steps
    tensors = {value for step in steps for value in step.reads.values() if value.data is not None}
    packed = [array for step in steps for array in step.packed.values()]
    return sum(array.nbytes for array in [*packed, *(value.data for value in tensors)])


def check_drawn(data, subject, **options):
    """Checks the case with a drawn storage, precision, variant and tiling."""

    def any_choice(node, choices):
        name = data.draw(
            st.sampled_from(list(dict.fromkeys(c.variant.name for c in choices))[::-1])
        )
        own = [choice for choice in choices if choice[0].name == name]
        return own[data.draw(st.integers(0, len(own) - 1))]

    return check(subject, any_choice, **data.draw(configurations) | options)


def operators_of(plan):
    return ["+".join(operation.operators) for operation in plan.operations]


def variants_of(plan):
    return [o.variant for o in plan.operations if o.operators != ("COPY",)]


def algorithms_of(plan):
    """Returns the plan's variants, without the suffix that says how they multiply."""
    return [re.sub("_(mma|pipelined|tiled)$", "", name) for name in variants_of(plan)]


def require_device_for(name, environment):
    capabilities = capabilities_of(environment.device)
    for variant in (v for operator in REGISTRY.values() for v in operator.variants):
        if variant.name == name and (need := variant.unmet_need(capabilities)):
            pytest.skip(f"the variant {name} needs {need.description}")
