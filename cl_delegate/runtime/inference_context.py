"""A compiled graph with its memory allocated, its kernels built and their arguments set."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyopencl
from numpy.typing import NDArray

from cl_delegate import cl
from cl_delegate.cl.chain import FAULT_ARGUMENT, Stage, launch_chained, point_at_fault
from cl_delegate.cl.operation import Launch, launch_alone
from cl_delegate.compiler.pipeline import CompiledGraph
from cl_delegate.compiler.scheduling import LaunchPlan
from cl_delegate.errors import DeviceError
from cl_delegate.graph import Value
from cl_delegate.runtime import faults
from cl_delegate.runtime.constant_pool import ConstantPool
from cl_delegate.runtime.tensor import Tensor
from cl_delegate.runtime.transfers import Downloader, Region, Uploader


class _Port:
    """The kernel arguments that name one buffer, which a run may point at another."""

    def __init__(self, home: pyopencl.Buffer, slots: list[tuple[cl.CLKernel, int]]) -> None:
        self.home = self._bound = home
        self._slots = slots

    def bind(self, buffer: pyopencl.Buffer) -> None:
        if buffer is not self._bound:
            self._bound = None  # type: ignore[assignment]  # In case this is interrupted.
            for kernel, index in self._slots:
                kernel.set_argument(index, buffer)
            self._bound = buffer


class InferenceContext:
    """Runs one graph at one set of input shapes. It takes one run at a time."""

    def __init__(
        self,
        environment: cl.Environment,
        compiled: CompiledGraph,
        constants: ConstantPool,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> None:
        self._environment = environment
        self.plan = compiled.plan()
        context, memory = environment.context, compiled.memory
        self._memory = {block: cl.Buffer(context, block.size) for block in memory.inputs}
        self._memory[memory.outputs] = cl.Buffer(context, memory.outputs.size)
        self._memory |= {b: cl.Buffer(context, b.size) for b in memory.arena if b.image is None}
        self._images = {b: cl.Tensor(context, b.image) for b in memory.arena if b.image}
        self._set_objects(compiled, constants)

        outputs = self._memory[memory.outputs].handle
        self._own_fault = cl.BufferResource(outputs, memory.fault_offset)
        self._clear_fault()
        self.launches: list[Launch] = []
        self._chains: list[Launch] = []
        for launch in compiled.launches:
            if on_progress:
                on_progress(len(self.launches), len(compiled.launches))
            self.launches.append(self._build(launch, compiled))
        if on_progress:
            on_progress(len(self.launches), len(compiled.launches))
        self._commands = [
            (launch.kernel.handle, (launch.groups * launch.group_size,), (launch.group_size,))
            for launch in self.launches
        ]

        pinned = not environment.device.shares_host_memory
        self._inputs = [self._port(self._memory[block].handle) for block in memory.inputs]
        self._uploaders = [Uploader(environment, port.home, pinned) for port in self._inputs]
        self._outputs = self._port(outputs)
        self._fault: cl.BufferResource | None = None
        self._results = [
            (memory.places[value], compiled.storage.descriptor(value))
            for value in compiled.graph.outputs
        ]
        self.output_shapes = [descriptor.shape for _, descriptor in self._results]
        regions = [Region(p.offset, p.size, d.shape, d.dtype) for p, d in self._results]
        regions.append(Region(memory.fault_offset, 4, (), np.dtype(np.int32)))
        self._downloader = Downloader(environment, memory.outputs.size, regions, pinned)

    def run(self, inputs: Sequence[NDArray[Any] | Tensor]) -> list[NDArray[Any]]:
        try:
            self._enqueue(inputs, self._outputs.home, self._own_fault)
            *results, fault = self._downloader.download(self._outputs.home)
        except pyopencl.Error as error:
            raise DeviceError(f"the run failed: {error}") from error
        if fault:
            self._clear_fault()
            raise faults.timed_out()
        for item in inputs:
            if isinstance(item, Tensor):
                faults.check_shared_word(self._environment)
                break
        return results

    def run_resident(self, inputs: Sequence[NDArray[Any] | Tensor]) -> list[Tensor]:
        """Returns without waiting. The results get memory of their own."""
        environment = self._environment
        outputs = cl.Buffer(environment.context, self._outputs.home.size).handle
        fault = faults.shared_word(environment) if self._chains else self._own_fault
        try:
            self._enqueue(inputs, outputs, fault)
            environment.queue.handle.flush()
        except pyopencl.Error as error:
            raise DeviceError(f"the run failed: {error}") from error
        tensors = []
        for place, descriptor in self._results:
            view = cl.Buffer.borrow(
                environment.context, outputs, offset=place.offset, size_in_bytes=place.size
            )
            stored = cl.Tensor(environment.context, descriptor, view)
            tensors.append(Tensor(environment, stored, descriptor.shape))
        return tensors

    def _enqueue(
        self,
        inputs: Sequence[NDArray[Any] | Tensor],
        outputs: pyopencl.Buffer,
        fault: cl.BufferResource,
    ) -> None:
        for item, port, uploader in zip(inputs, self._inputs, self._uploaders, strict=True):
            if isinstance(item, Tensor):
                port.bind(item._dense_buffer().handle)
            else:
                uploader.upload(item)
                port.bind(port.home)
        self._outputs.bind(outputs)
        if fault is not self._fault:
            self._fault = None
            for chain in self._chains:
                point_at_fault(chain, fault)
            self._fault = fault
        queue, enqueue = self._environment.queue.handle, pyopencl.enqueue_nd_range_kernel
        for kernel, items, group in self._commands:
            enqueue(queue, kernel, items, group)

    def _set_objects(self, compiled: CompiledGraph, constants: ConstantPool) -> None:
        context, steps = self._environment.context, compiled.steps
        values = dict.fromkeys(value for step in steps for value in step.values)
        stored = {value: value.data for value in values if value.data is not None}
        packed = [array for step in steps for array in step.packed.values()]
        self._constants = constants.upload([*stored.values(), *packed])
        uploaded = iter(self._constants)
        views = {value: next(uploaded) for value in stored}

        def tensor_of(value: Value) -> cl.Tensor:
            if value not in views:
                block, offset, size = compiled.memory.places[value]
                if block in self._images:
                    return self._images[block]
                handle = self._memory[block].handle
                views[value] = cl.Buffer.borrow(context, handle, offset=offset, size_in_bytes=size)
            return cl.Tensor(context, compiled.storage.descriptor(value), views[value])

        tensors = {value: tensor_of(value) for value in values}
        for step in steps:
            for name, value in (step.reads | step.writes).items():
                step.operation.arguments.set_object(name, tensors[value])
            for name in step.packed:
                step.operation.arguments.set_object(name, next(uploaded))

    def _build(self, plan: LaunchPlan, compiled: CompiledGraph) -> Launch:
        environment, target = self._environment, compiled.target
        if len(plan.steps) == 1:
            operation = plan.steps[0].operation
            return launch_alone(
                environment, operation, bake_sizes=compiled.bake_sizes, ptx=target.ptx
            )
        stages = [
            Stage(s.operation, waits) for s, waits in zip(plan.steps, plan.waits, strict=True)
        ]
        chain = launch_chained(
            environment, stages, target.parallel_groups, self._own_fault, ptx=target.ptx
        )
        self._chains.append(chain)
        return chain

    def _port(self, buffer: pyopencl.Buffer) -> _Port:
        slots = [
            (launch.kernel, index)
            for launch in self.launches
            for index, argument in launch.kernel._arguments.items()
            if argument is buffer and not (launch in self._chains and index == FAULT_ARGUMENT)
        ]
        return _Port(buffer, slots)

    def _clear_fault(self) -> None:
        handle, offset = self._own_fault
        self._environment.queue.write_buffer(handle, np.zeros(1, np.int32), offset)
