"""A compiled graph with its memory allocated, its kernels built and their arguments set."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pyopencl

from cl_delegate import cl
from cl_delegate.cl.chain import FAULT_ARGUMENT, Chain, Stage, launch_chained, point_at_fault
from cl_delegate.cl.operation import Launch, launch_alone
from cl_delegate.compiler.lowering import Step
from cl_delegate.compiler.pipeline import CompiledGraph
from cl_delegate.compiler.scheduling import LaunchPlan
from cl_delegate.errors import DeviceError
from cl_delegate.graph import Value
from cl_delegate.runtime.constant_pool import ConstantPool

# More weights than this do not stay in a GPU's cache from one run to the next.
_CACHED_WEIGHTS = 24 << 20

Progress = Callable[[int, int], None]


class Executable:
    """Only its ends, which are the inputs, the outputs and the fault word, are ever bound again."""

    def __init__(
        self,
        environment: cl.Environment,
        compiled: CompiledGraph,
        constants: ConstantPool,
        on_progress: Progress | None = None,
        timestamps: bool = False,
    ) -> None:
        self._environment, self._timestamps = environment, timestamps
        context, memory = environment.context, compiled.memory
        blocks = [*memory.inputs, memory.outputs, *memory.arena]
        # Drivers allocate lazily, and one that shares the host's memory may never refuse.
        needed = sum(block.size for block in blocks)
        if needed > (available := context.device.limits.global_memory_size):
            raise DeviceError(
                f"the model's tensors need {needed:,} bytes, and {context.device.name} has "
                f"{available:,} (global_memory_size)"
            )
        self.memory = {b: cl.Buffer(context, b.size) for b in blocks if b.image is None}
        self._images = {b: cl.Tensor(context, b.image) for b in blocks if b.image is not None}
        self._weights: dict[Step, cl.Buffer] = {}
        self._set_objects(compiled, constants)
        self.ends = [self.memory[block].handle for block in (*memory.inputs, memory.outputs)]
        self._bound: list[pyopencl.Buffer | None] = list(self.ends)
        self._fault: cl.BufferResource | None = None

        self.launches: list[Launch] = []
        self.chains: list[Chain] = []
        report = on_progress or (lambda done, total: None)
        done, total = 0, len(compiled.steps)
        for plan in compiled.launches:
            report(done, total)
            self.launches.append(self._build(plan, compiled))
            done += len(plan.steps)
        report(total, total)
        self._weights.clear()  # Its steps hold the host's copies of the weights.
        self._slots = self._slots_of_ends()
        self._commands = [
            (launch.kernel.handle, (launch.groups * launch.group_size,), (launch.group_size,))
            for launch in self.launches
        ]

    def bind(self, ends: Sequence[pyopencl.Buffer], fault: cl.BufferResource) -> None:
        """What is bound is forgotten first, so that an interruption cannot leave it half true."""
        for position, buffer in enumerate(ends):
            if buffer is not self._bound[position]:
                self._bound[position] = None
                for kernel, index in self._slots[position]:
                    kernel.set_argument(index, buffer)
                self._bound[position] = buffer
        if fault is not self._fault:
            self._fault = None
            for chain in self.chains:
                point_at_fault(chain, fault)
            self._fault = fault

    def enqueue(self) -> None:
        queue, enqueue = self._environment.queue.handle, pyopencl.enqueue_nd_range_kernel
        every = self._environment.device._quirks.launches_per_flush
        for count, (kernel, items, group) in enumerate(self._commands, 1):
            enqueue(queue, kernel, items, group)
            if every and (count % every == 0 or count == len(self._commands)):
                queue.flush()

    def _set_objects(self, compiled: CompiledGraph, constants: ConstantPool) -> None:
        context, steps = self._environment.context, compiled.steps
        values = dict.fromkeys(value for step in steps for value in step.values)
        stored = {value: value.data for value in values if value.data is not None}
        packed = [array for step in steps for array in step.packed.values()]
        self.constants = constants.upload([*stored.values(), *packed])
        uploaded = iter(self.constants)
        views = {value: next(uploaded) for value in stored}

        def tensor_of(value: Value) -> cl.Tensor:
            if value not in views:
                block, offset, size = compiled.memory.places[value]
                if block in self._images:
                    return self._images[block]
                handle = self.memory[block].handle
                views[value] = cl.Buffer.borrow(context, handle, offset=offset, size_in_bytes=size)
            return cl.Tensor(context, compiled.storage.descriptor(value), views[value])

        tensors = {value: tensor_of(value) for value in values}
        for step in steps:
            for name, value in (step.reads | step.writes).items():
                step.operation.arguments.set_object(name, tensors[value])
            for name in step.packed:
                step.operation.arguments.set_object(name, buffer := next(uploaded))
                if name == "weights":
                    self._weights[step] = buffer

    def _build(self, plan: LaunchPlan, compiled: CompiledGraph) -> Launch:
        environment, target = self._environment, plan.steps[0].target
        if len(plan.steps) == 1:
            operation = plan.steps[0].operation
            return launch_alone(
                environment, operation, bake_sizes=compiled.bake_sizes, ptx=target.ptx
            )
        weights = [self._weights.get(step) for step in plan.steps]
        spills = sum(buffer.size_in_bytes for buffer in weights if buffer) > _CACHED_WEIGHTS
        upcoming = [*weights[1:], None] if spills else [None] * len(weights)
        stages = list(map(Stage, (step.operation for step in plan.steps), plan.waits, upcoming))
        fault = cl.BufferResource(self.ends[-1], compiled.memory.fault_offset)
        chain = launch_chained(
            environment,
            stages,
            target.parallel_groups,
            fault,
            ptx=target.ptx,
            timestamps=self._timestamps,
        )
        self.chains.append(chain)
        return chain

    def _slots_of_ends(self) -> list[list[tuple[cl.CLKernel, int]]]:
        slots: dict[int, list[tuple[cl.CLKernel, int]]] = {id(end): [] for end in self.ends}
        for launch in self.launches:
            for index, argument in launch.kernel._arguments.items():
                is_fault = index == FAULT_ARGUMENT and isinstance(launch, Chain)
                if id(argument) in slots and not is_fault:
                    slots[id(argument)].append((launch.kernel, index))
        return [slots[id(end)] for end in self.ends]
