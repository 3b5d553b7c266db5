"""The profiler, which times each operation of a model on the device."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate import cl
from cl_delegate.codegen.chain import stage_times
from cl_delegate.compiler.control_flow.shape_inference import static_segments
from cl_delegate.compiler.emission import emit_plan
from cl_delegate.compiler.pipeline import CompiledGraph, compile_graph
from cl_delegate.compiler.schedule.lowering import Step
from cl_delegate.diagnostics.sample_data import sample_array
from cl_delegate.diagnostics.state_memory import provide_state
from cl_delegate.errors import InputError
from cl_delegate.graph import Graph, Node
from cl_delegate.ops.language.cached_attention import KEYS, MASK
from cl_delegate.options import Options
from cl_delegate.runtime import faults
from cl_delegate.runtime.executor.constant_pool import ConstantPool
from cl_delegate.runtime.executor.executable import Executable

_RUNS = 9


@dataclasses.dataclass(frozen=True, kw_only=True)
class KernelProfile:
    """One operation's median times. `start_us` leaves out the gaps between launches."""

    operators: tuple[str, ...]
    variant: str
    tiling: tuple[int, ...]
    shape: tuple[int, ...]
    launch: int
    start_us: float
    duration_us: float
    flops: int
    bytes: int


def profile_graph(
    graph: Graph,
    environment: cl.Environment,
    options: Options,
    inputs: Mapping[str, NDArray[Any]] = {},
) -> list[KernelProfile]:
    """Time each operation. With control flow, each straight-line part is timed once, in order.

    `inputs` holds arrays by the name of their tensor. State is zero, and others get seeded noise.
    """
    kernels: list[KernelProfile] = []
    for part in static_segments(graph):
        launches = kernels[-1].launch + 1 if kernels else 0
        end = max((kernel.start_us + kernel.duration_us for kernel in kernels), default=0.0)
        kernels += [
            dataclasses.replace(k, launch=launches + k.launch, start_us=end + k.start_us)
            for k in _profile_part(part, environment, options, inputs)
        ]
    return kernels


def _profile_part(
    graph: Graph, environment: cl.Environment, options: Options, inputs: Mapping[str, NDArray[Any]]
) -> list[KernelProfile]:
    compiled = compile_graph(graph, [value.shape for value in graph.inputs], environment, options)
    if any(
        len(p.steps) > 1 and not p.steps[0].target.capabilities.inline_ptx
        for p in compiled.launches
    ):
        raise InputError("only NVIDIA's kernels can read a clock inside a chain; use --no-chaining")
    plan = emit_plan(compiled, environment.device, timestamps=True)
    pool = ConstantPool(environment.context)
    executable = Executable(environment, plan, pool, options.on_progress)
    queue = cl.ProfilingCommandQueue(environment.context)
    provide_state(executable, compiled.graph, environment.context)
    for value in compiled.graph.inputs:
        block, offset, _ = compiled.memory.places[value]
        buffer, given = (
            executable.io_buffers[compiled.memory.inputs.index(block)],
            inputs.get(value.name),
        )
        if given is not None or not value.state:
            array = sample_array(value.shape, value.dtype) if given is None else given
            queue.write_buffer(buffer, array, offset)
    executable.bind(executable.io_buffers, faults.shared_word(environment))
    runs = np.array([_spans(executable, queue) for _ in range(1 + _RUNS)][1:]).reshape(_RUNS, -1, 2)
    faults.check_shared_word(environment)
    return [
        KernelProfile(
            operators=operation.operators,
            variant=operation.variant,
            tiling=step.candidate.tiling,
            shape=operation.shape,
            launch=operation.launch,
            start_us=float(start) / 1e3,
            duration_us=float(duration) / 1e3,
            flops=sum(map(flops_of, step.group.nodes)),
            bytes=_least_bytes(step, compiled),
        )
        for step, operation, (start, duration) in zip(
            compiled.steps, plan.summary.operations, np.median(runs, 0), strict=True
        )
    ]


def _spans(executable: Executable, queue: cl.ProfilingCommandQueue) -> list[tuple[int, int]]:
    """Run once, and return each operation's start and duration in nanoseconds."""
    queue.reset()
    events = [bound.enqueue(queue) for bound in executable.kernels]
    spans, now = [], 0
    for bound, event in zip(executable.kernels, events, strict=True):
        duration = event.end_ns - event.start_ns
        stages = [(0, duration)]
        if bound.launch.chain and bound.counters:
            stages = stage_times(bound.launch.chain, bound.counters.read_data(queue))
        spans += [(now + start, end - start) for start, end in stages]
        now += duration
    return spans


def flops_of(node: Node) -> int:
    """Count two operations for each term of a product, or else one for each element."""
    if node.op in ("CONV_2D", "FULLY_CONNECTED", "DEPTHWISE_CONV_2D"):
        return 2 * node.output.rows * node.input(1).size
    if node.op in ("TRANSPOSE_CONV", "Convolution2DTransposeBias"):
        return 2 * node.input(2 if node.op == "TRANSPOSE_CONV" else 0).rows * node.input(1).size
    if node.op == "BATCH_MATMUL":
        return 2 * node.output.size * node.input(0).shape[-2 if node.options.adj_x else -1]
    if node.op == "ROW_MAJOR_FULLY_CONNECTED":
        return 2 * node.output.size * node.input(0).channels
    if node.op == "VECTOR_MATMUL":
        return 2 * sum(int(matrix.channels * matrix.depth) for matrix in node.options.matrices)
    if node.op == "RECURRENCE":
        sizes = node.options.ints
        return int(2 * node.output.size * sizes["gates"] * sizes["cells"])
    if node.op == "CACHED_ATTENTION":  # As if the cache were full.
        keys, mask = node.input(KEYS), node.input(MASK)
        return int(4 * node.options.heads * mask.size * keys.channels)
    return max(node.output.size, node.input(0).size)


def _least_bytes(step: Step, compiled: CompiledGraph) -> int:
    tensors = sum(compiled.storage.descriptor(value).size_in_bytes for value in set(step.values))
    return tensors + sum(array.nbytes for array in step.packed.values())


def trace_document(kernels: Sequence[KernelProfile]) -> dict[str, Any]:
    """Return a trace in Chrome's format, for Perfetto. Overlapping stages get separate tracks."""
    events, busy_until = [], list[float]()
    for kernel in sorted(kernels, key=lambda kernel: kernel.start_us):
        track = next(
            (i for i, end in enumerate(busy_until) if end <= kernel.start_us), len(busy_until)
        )
        busy_until[track : track + 1] = [kernel.start_us + kernel.duration_us]
        timing = {
            "ph": "X",
            "pid": 0,
            "tid": track,
            "ts": kernel.start_us,
            "dur": kernel.duration_us,
        }
        events.append(
            {"name": "+".join(kernel.operators), "args": dataclasses.asdict(kernel), **timing}
        )
    return {"traceEvents": events, "displayTimeUnit": "ns"}
