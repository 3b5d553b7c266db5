"""Allocates a compiled graph's memory, builds its kernels and sets their arguments."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cl_delegate import cl
from cl_delegate.codegen.chain import Stage, launch_chained
from cl_delegate.codegen.operation import GroupTooLargeError, Launch, launch_alone
from cl_delegate.compiler.pipeline import CompiledGraph, compile_graph
from cl_delegate.compiler.schedule.lowering import Step
from cl_delegate.compiler.schedule.memory_plan import Block
from cl_delegate.compiler.schedule.scheduling import LaunchPlan
from cl_delegate.driver.startup import claim_driver
from cl_delegate.errors import DeviceError
from cl_delegate.graph import Graph, Shape, Value
from cl_delegate.options import Options, Progress
from cl_delegate.runtime.cleanup import freeing_on_failure
from cl_delegate.runtime.executor.constant_pool import Constant, ConstantPool
from cl_delegate.runtime.executor.executable import Executable
from cl_delegate.runtime.executor.inference_context import InferenceContext
from cl_delegate.runtime.executor.transfers import Region

# More weights than this do not stay in a GPU's cache from one run to the next.
_CACHED_WEIGHTS = 24 << 20
# Few, since only about half of a build's time overlaps that of the others.
_BUILDING_THREADS = 4


@freeing_on_failure
def prepare(
    source: Graph,
    shapes: Sequence[Shape],
    environment: cl.Environment,
    options: Options,
    constants: ConstantPool,
    **choices: Any,
) -> tuple[CompiledGraph, InferenceContext]:
    """Compiles and builds; again if a built kernel allows a smaller group than was planned."""
    claim_driver()
    group_limit = 1024
    while True:
        compiled = compile_graph(
            source, shapes, environment, options, group_limit=group_limit, **choices
        )
        try:
            return compiled, build_context(environment, compiled, constants, options.on_progress)
        except GroupTooLargeError:
            group_limit = max(step.target.group_size for step in compiled.steps) // 2
            if not group_limit:
                raise


def build_context(
    environment: cl.Environment,
    compiled: CompiledGraph,
    constants: ConstantPool,
    on_progress: Progress | None = None,
) -> InferenceContext:
    regions = []
    for value in compiled.graph.outputs:
        result, place = compiled.storage.descriptor(value), compiled.memory.places[value]
        regions.append(Region(place.offset, place.size, result.shape, result.dtype))
    return InferenceContext(
        environment,
        build_executable(environment, compiled, constants, on_progress),
        plan=compiled.plan(),
        tensor_shapes=[value.shape for value in compiled.graph.tensors],
        output_regions=regions,
        fault_offset=compiled.memory.fault_offset,
    )


def build_executable(
    environment: cl.Environment,
    compiled: CompiledGraph,
    pool: ConstantPool,
    on_progress: Progress | None = None,
    timestamps: bool = False,
) -> Executable:
    context, memory, steps = environment.context, compiled.memory, compiled.steps
    ends = [*memory.inputs, memory.outputs]
    blocks = [*ends, *memory.arena]
    # Drivers allocate lazily, and one that shares the host's memory may never refuse.
    needed = sum(block.size for block in blocks)
    if needed > (available := context.device.limits.global_memory_size):
        raise DeviceError(
            f"the model's tensors need {needed:,} bytes, and {context.device.name} has "
            f"{available:,} (global_memory_size)"
        )
    buffers = {b: cl.Buffer(context, b.size) for b in blocks if b.image is None}
    images = {b: cl.Tensor(context, b.image) for b in blocks if b.image is not None}
    constants, weights = _set_objects(context, compiled, pool, buffers, images)
    fault = cl.BufferResource(buffers[memory.outputs].handle, memory.fault_offset)

    def build(plan: LaunchPlan) -> Launch:
        if len(plan.steps) > 1:
            return _chain(environment, plan, weights, fault, timestamps)
        operation, ptx = plan.steps[0].operation, plan.steps[0].target.capabilities.inline_ptx
        return launch_alone(environment, operation, bake_sizes=compiled.bake_sizes, ptx=ptx)

    launches, done = [], 0
    report = on_progress or (lambda done, total: None)
    report(done, len(steps))
    with _building(context.device, build, compiled.launches) as built:
        for plan, launch in zip(compiled.launches, built, strict=True):
            launches.append(launch)
            report(done := done + len(plan.steps), len(steps))
    return Executable(
        environment,
        launches,
        ends=[buffers[block].handle for block in ends],
        arena=[buffers[block].handle for block in memory.arena if block in buffers],
        images=list(images.values()),
        constants=constants,
    )


@contextlib.contextmanager
def _building(
    device: cl.CLDevice, build: Callable[[LaunchPlan], Launch], plans: Sequence[LaunchPlan]
) -> Iterator[Iterator[Launch]]:
    """Gives the launches in order. No build outlasts the block."""
    threads = min(_BUILDING_THREADS, len(plans), os.cpu_count() or 1)
    if threads < 2 or not device._quirks.builds_side_by_side:
        yield map(build, plans)
        return
    pool = ThreadPoolExecutor(threads, "cl-delegate-build")
    try:
        try:
            launches = pool.map(build, plans)
        except RuntimeError:  # The main thread has ended, or there is no memory for a thread.
            pool.shutdown(cancel_futures=True)
            launches = map(build, plans)
        yield launches
    finally:
        pool.shutdown(cancel_futures=True)


def _set_objects(
    context: cl.CLContext,
    compiled: CompiledGraph,
    pool: ConstantPool,
    buffers: Mapping[Block, cl.Buffer],
    images: Mapping[Block, cl.Tensor],
) -> tuple[list[Constant], dict[Step, cl.Buffer]]:
    """Gives the constants, and the packed weights of the steps that have some."""
    steps = compiled.steps
    values = dict.fromkeys(value for step in steps for value in step.values)
    stored = {value: value.data for value in values if value.data is not None}
    packed = [array for step in steps for array in step.packed.values()]
    constants = pool.upload([*stored.values(), *packed])
    uploaded = (constant.buffer for constant in constants)
    views = {value: next(uploaded) for value in stored}

    def tensor_of(value: Value) -> cl.Tensor:
        if value not in views:
            block, offset, size = compiled.memory.places[value]
            if block in images:
                return images[block]
            handle = buffers[block].handle
            views[value] = cl.Buffer.borrow(context, handle, offset=offset, size_in_bytes=size)
        return cl.Tensor(context, compiled.storage.descriptor(value), views[value])

    tensors, weights = {value: tensor_of(value) for value in values}, {}
    for step in steps:
        for name, value in (step.reads | step.writes).items():
            step.operation.arguments.set_object(name, tensors[value])
        for name in step.packed:
            step.operation.arguments.set_object(name, buffer := next(uploaded))
            if name == "weights":
                weights[step] = buffer
    return constants, weights


def _chain(
    environment: cl.Environment,
    plan: LaunchPlan,
    weights_of: Mapping[Step, cl.Buffer],
    fault: cl.BufferResource,
    timestamps: bool,
) -> Launch:
    weights, target = [weights_of.get(step) for step in plan.steps], plan.steps[0].target
    spills = sum(buffer.size_in_bytes for buffer in weights if buffer) > _CACHED_WEIGHTS
    upcoming = [*weights[1:], None] if spills else [None] * len(weights)
    stages = list(map(Stage, (step.operation for step in plan.steps), plan.waits, upcoming))
    return launch_chained(
        environment,
        stages,
        target.parallel_groups,
        fault,
        ptx=target.capabilities.inline_ptx,
        timestamps=timestamps,
    )
