"""Runs inputs in a plan that was made for larger ones."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate import cl
from cl_delegate.cl.storage_choice import describe
from cl_delegate.compiler.capacity.layouts import Layout, size_at
from cl_delegate.driver.kernel_files import read_kernel_file
from cl_delegate.graph import Shape
from cl_delegate.plan.summary import Plan
from cl_delegate.runtime.executor.inference_context import InferenceContext, Inputs
from cl_delegate.runtime.inputs import filled
from cl_delegate.runtime.tensor import Tensor, dense_buffer_of

if TYPE_CHECKING:
    from cl_delegate.runtime.plans.capacities import Fit


@dataclasses.dataclass
class PaddedRun:
    """Pads the inputs of one set of shapes to a capacity, and crops the results.

    `staging` has a host array of the capacity for each input. Its padding is never cleared, since
    the plan is right whatever that holds.
    """

    environment: cl.Environment
    context: InferenceContext
    staging: list[NDArray[Any]]
    fit: Fit

    @property
    def summary(self) -> Plan:
        return self.context.summary

    @property
    def output_shapes(self) -> list[Shape]:
        return self.fit.output_shapes

    @property
    def tensor_shapes(self) -> list[Shape]:
        layouts = self.fit.capacity.padding.tensors
        shapes = {layout: self.fit.shape_of(layout) for layout in set(layouts)}
        return [shapes[layout] for layout in layouts]

    def run(self, inputs: Inputs, out: Sequence[NDArray[Any]] | None = None) -> list[NDArray[Any]]:
        shapes, layouts = self.output_shapes, self.fit.capacity.padding.outputs
        results = self.context.run(self._padded(inputs))
        for position, (result, shape) in enumerate(zip(results, shapes, strict=True)):
            if result.shape != shape:
                rooms, sizes = self._factors(layouts[position])
                real = result.reshape(rooms)[tuple(map(slice, sizes))]
                results[position] = np.ascontiguousarray(real).reshape(shape)
        return results if out is None else filled(out, results)

    def run_resident(self, inputs: Inputs) -> list[Tensor]:
        results = self.context.run_resident(self._padded(inputs))
        outputs = zip(results, self.fit.capacity.padding.outputs, self.output_shapes, strict=True)
        return [self._resized(result, layout, shape) for result, layout, shape in outputs]

    def _padded(self, inputs: Inputs) -> Inputs:
        padded: list[NDArray[Any] | Tensor] = []
        for item, room, layout in zip(
            inputs, self.staging, self.fit.capacity.padding.inputs, strict=True
        ):
            if item.shape == room.shape:
                padded.append(item)
            elif isinstance(item, Tensor):
                padded.append(self._resized(item, layout, room.shape))
            else:
                room[tuple(map(slice, item.shape))] = item
                padded.append(room)
        return [*padded, *self.fit.numbers]

    def _factors(self, layout: Layout) -> tuple[list[int], list[int]]:
        """Return the padded and the real sizes of a view in which the real elements are a box."""
        rooms, sizes = [1], [1]
        for room, size in (factor for axis in layout for factor in axis.factors):
            if (size := size_at(size, self.fit.point)) == room or rooms[-1] == 1:
                rooms[-1], sizes[-1] = rooms[-1] * room, sizes[-1] * size
            else:
                rooms.append(room)
                sizes.append(size)
        return rooms, sizes

    def _resized(self, item: Tensor, layout: Layout, shape: Shape) -> Tensor:
        """Pad or crop a Tensor on the device. PoCL crashes in a rectangular copy of a view."""
        if item.shape == shape:
            return item
        environment, context = self.environment, self.environment.context
        descriptor = describe(shape, item.dtype, None, context)
        memory = cl.Buffer(context, descriptor.size_in_bytes)
        rooms, sizes = self._factors(layout)
        unit = 1 if item.dtype.itemsize % 4 else 4
        is_padding = math.prod(shape) == math.prod(rooms)
        source = read_kernel_file("movement/copy_box.cl")
        kernel = environment.program_cache.get_kernel(source, "copy_box")
        kernel.set_next_argument(dense_buffer_of(item).handle)
        kernel.set_next_argument(memory.handle)
        for own in (sizes, sizes, rooms) if is_padding else (sizes, rooms, sizes):
            inner_first = [item.dtype.itemsize // unit, *reversed(own)]
            kernel.set_next_argument(np.resize(np.array(inner_first, np.int32), 16))
        kernel.set_next_argument(np.int32(1 + len(sizes)))
        kernel.set_next_argument(np.int32(unit == 4))
        items = math.prod(sizes) * item.dtype.itemsize // unit
        group = min(128, kernel.max_work_group_size)
        environment.queue.dispatch(kernel, [-(-items // group)], [group])
        environment.queue.flush()
        return Tensor(environment, descriptor, shape, cl.Tensor(context, descriptor, memory))
