"""A way to run a plan so that Oclgrind, a simulated GPU, sees its out-of-bounds accesses."""

import dataclasses

import numpy as np

import cl_delegate as cld
from cl_delegate.compiler.emission import emit_plan
from cl_delegate.compiler.schedule.memory_plan import plan_memory
from cl_delegate.diagnostics.state_memory import provide_state
from cl_delegate.runtime.executor.constant_pool import ConstantPool
from cl_delegate.runtime.executor.executable import Executable
from cl_delegate.runtime.faults import shared_word

# Oclgrind misreads the two-bit integers that its own optimizer creates, such as in `lane_float`.
OCLGRIND = ["oclgrind", "--data-races", "--max-errors", "1000000"]
OCLGRIND += ["--build-options", "-cl-opt-disable"]


def run_apart(compiled, inputs):
    """Run with an exact allocation per tensor, since Oclgrind checks only allocations' bounds."""
    environment, graph, steps = cld.cl.Environment.shared(), compiled.graph, compiled.steps
    compiled.memory = plan_memory(
        dataclasses.replace(graph, outputs=[]),
        steps,
        [0] * len(steps),
        compiled.storage,
        dataclasses.replace(environment.device.limits, max_allocation_size=0),
    )
    plan = emit_plan(compiled, environment.device, max_block_bytes=0)
    executable = Executable(environment, plan, ConstantPool(environment.context))
    provide_state(executable, graph, environment.context)
    executable.bind(executable.io_buffers, shared_word(environment))
    for buffer, array in zip(executable.io_buffers, inputs, strict=False):
        environment.queue.write_buffer(buffer, np.asarray(array, order="C"))
    executable.enqueue()
    results = [value for value in graph.outputs if not value.state]
    outputs = [np.empty(value.shape, value.dtype) for value in results]
    arena = dict(
        zip((b for b in compiled.memory.arena if not b.image), executable.arena, strict=True)
    )
    for value, output in zip(results, outputs, strict=True):
        if value.size:
            block, offset, _ = compiled.memory.places[value]
            environment.queue.read_buffer(arena[block], output, offset)
    return outputs
