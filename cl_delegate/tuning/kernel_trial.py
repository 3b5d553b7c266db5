"""The timing of one operation's candidates on the same data, outside its model."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate import cl
from cl_delegate.cl.bound_kernel import BoundKernel
from cl_delegate.cl.internals import resource_of
from cl_delegate.codegen.chain import Stage, chained_launch
from cl_delegate.codegen.standalone import standalone_launch
from cl_delegate.compiler.pipeline import CompiledGraph
from cl_delegate.compiler.schedule.lowering import Step, lower
from cl_delegate.compiler.select.selection import Choice
from cl_delegate.diagnostics.sample_data import sample_array
from cl_delegate.errors import DeviceError
from cl_delegate.graph import Value

# A stage is timed as a chain of this many copies, each waiting for the one before.
_CHAINED_REPEATS = 12
_LAUNCHES = 7
_POISON = 12345.0


class KernelTrial:
    """A timer for candidates. The first one timed gives the output that the others must match."""

    def __init__(
        self,
        environment: cl.Environment,
        compiled: CompiledGraph,
        step: Step,
        gpu_lock: contextlib.AbstractContextManager[Any] | None = None,
    ) -> None:
        """Take a `gpu_lock` that processes share, so that only one times at once."""
        self._environment, self._compiled, self._step = environment, compiled, step
        self._gpu_lock = gpu_lock or contextlib.nullcontext()
        self._expected: NDArray[Any] | None = None

    def seconds(self, choice: Choice) -> float | None:
        """Return a candidate's median time, or None if it does not build or is wrong."""
        queue = cl.ProfilingCommandQueue(self._environment.context)
        step = lower(self._step.group, choice, self._compiled.storage)
        try:
            result = self._set_objects(step)
            kernel, repeats = self._build(step)
            with self._gpu_lock:
                times = [kernel.enqueue(queue).duration_ms for _ in range(_LAUNCHES)]
            output = result.read_data(queue).astype(np.float64)
        except DeviceError:
            return None
        self._expected = output if self._expected is None else self._expected
        max_abs = np.abs(self._expected[np.isfinite(self._expected)]).max(initial=0)
        tolerance = (5e-3 if choice.target.half else 2e-5) * max_abs
        tolerance *= result.dtype.kind == "f"  # Integers must be equal.
        if not np.allclose(output, self._expected, rtol=0, atol=tolerance, equal_nan=True):
            return None
        return float(np.median(times)) / 1e3 / repeats

    def _set_objects(self, step: Step) -> cl.Tensor:
        """Allocate and fill the step's tensors anew, and return its result."""
        context, arguments = self._environment.context, step.operation.arguments
        seeds = {value: seed for seed, value in enumerate(self._step.reads.values())}

        def tensor(value: Value) -> cl.Tensor:
            stored = cl.Tensor(context, self._compiled.storage.descriptor(value))
            if value.data is not None:
                data = value.data
            elif value in seeds:
                data = sample_array(value.shape, stored.dtype, seeds[value])
            else:
                data = np.full(value.shape, _POISON).astype(stored.dtype)
            stored.write_data(self._environment.queue, data.reshape(stored.shape))
            return stored

        tensors = {name: tensor(value) for name, value in (step.reads | step.writes).items()}
        for name, stored in tensors.items():
            arguments.set_object(name, stored)
        for name, array in step.packed.items():
            arguments.set_object(name, cl.Buffer.from_data(context, array))
        return tensors["dst"]

    def _build(self, step: Step) -> tuple[BoundKernel, int]:
        """Return the kernel to time, and how often one launch of it runs the operation."""
        environment, target = self._environment, step.target
        device, ptx = environment.device, target.capabilities.inline_ptx
        if not target.chained:
            baked = self._compiled.bake_sizes
            launch = standalone_launch(device, step.operation, bake_sizes=baked, ptx=ptx)
            return BoundKernel(environment, launch), 1
        repeats = _CHAINED_REPEATS if target.is_gpu else 2
        stages = [Stage(step.operation, (i - 1,) if i else ()) for i in range(repeats)]
        launch = chained_launch(device, stages, target.parallel_groups, ptx=ptx)
        kernel = BoundKernel(environment, launch)
        kernel.set_fault_word(resource_of(cl.Buffer(environment.context, 16)))
        return kernel, repeats
