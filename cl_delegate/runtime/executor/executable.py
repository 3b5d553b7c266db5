"""Built kernels with their arguments set, and the memory that those point at."""

from __future__ import annotations

from collections.abc import Sequence

import pyopencl

from cl_delegate import cl
from cl_delegate.codegen.chain import FAULT_ARGUMENT, Chain, point_at_fault
from cl_delegate.codegen.operation import Launch
from cl_delegate.driver.lifetime import enqueue_holding
from cl_delegate.runtime.executor.constant_pool import Constant


class Executable:
    """Only its ends, which are the inputs, the outputs and the fault word, are ever bound again."""

    def __init__(
        self,
        environment: cl.Environment,
        launches: list[Launch],
        *,
        ends: list[pyopencl.Buffer],
        arena: list[pyopencl.Buffer],
        images: list[cl.Tensor],
        constants: list[Constant],
    ) -> None:
        self._environment, self.launches = environment, launches
        self.ends, self.arena, self.images, self.constants = ends, arena, images, constants
        self.chains = [launch for launch in launches if isinstance(launch, Chain)]
        self._bound: list[pyopencl.Buffer | None] = list(ends)
        self._fault: cl.BufferResource | None = None
        self._slots = self._slots_of_ends()
        self._commands = [
            (launch.kernel.handle, (launch.groups * launch.group_size,), (launch.group_size,))
            for launch in launches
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

    def enqueue(self) -> pyopencl.Event | None:
        """Returns the last launch's event. The caller must wait before it drops any memory."""
        queue, enqueue = self._environment.queue.handle, pyopencl.enqueue_nd_range_kernel
        every, event = self._environment.device._quirks.launches_per_flush, None
        for count, (kernel, items, group) in enumerate(self._commands, 1):
            event = enqueue(queue, kernel, items, group)
            if every and (count % every == 0 or count == len(self._commands)):
                queue.flush()
        return event

    def enqueue_detached(self) -> pyopencl.Event:
        """Enqueues a run that holds the kernels, and all that is bound, until it has finished."""
        return enqueue_holding(self._environment.queue.handle, (self, *self._bound), self.enqueue)

    def _slots_of_ends(self) -> list[list[tuple[cl.CLKernel, int]]]:
        slots: dict[int, list[tuple[cl.CLKernel, int]]] = {id(end): [] for end in self.ends}
        for launch in self.launches:
            for index, argument in launch.kernel._arguments.items():
                is_fault = index == FAULT_ARGUMENT and isinstance(launch, Chain)
                if id(argument) in slots and not is_fault:
                    slots[id(argument)].append((launch.kernel, index))
        return [slots[id(end)] for end in self.ends]
