"""Runs the self-test that a device must pass before operations are chained on it."""

import weakref

import numpy as np

from cl_delegate.cl.bound_kernel import BoundKernel
from cl_delegate.cl.buffer import Buffer, BufferDescriptor
from cl_delegate.cl.environment import Environment
from cl_delegate.cl.gpu_object import AccessType
from cl_delegate.cl.internals import has_fault, resource_of
from cl_delegate.cl.planning import PlanningEnvironment
from cl_delegate.codegen.chain import Stage, chained_launch
from cl_delegate.codegen.operation import GPUOperation
from cl_delegate.driver import health
from cl_delegate.driver.kernel_files import read_kernel_file
from cl_delegate.errors import DeviceError

_STAGES, _LAUNCHES = 6, 3
_verdicts: weakref.WeakKeyDictionary[Environment, dict[bool, bool]] = weakref.WeakKeyDictionary()


def chaining_works(environment: Environment, ptx: bool) -> bool:
    """Return whether a small chain gives right results. It is tried once for each environment."""
    if has_fault(environment.device, health.VENDOR_CHAINING if ptx else health.CHAINING):
        return False
    if isinstance(environment, PlanningEnvironment):
        return True
    verdicts = _verdicts.setdefault(environment, {})
    if ptx not in verdicts:
        try:
            verdicts[ptx] = _passes(environment, ptx)
        except DeviceError:
            verdicts[ptx] = False
    return verdicts[ptx]


def _passes(environment: Environment, ptx: bool) -> bool:
    context, limits = environment.context, environment.device.limits
    group_size, groups = min(64, limits.max_work_group_size), 2 * limits.compute_units
    start = np.arange(groups * group_size, dtype=np.int32)
    buffers = [Buffer.from_data(context, start) for _ in range(2)]
    fault = Buffer.from_data(context, np.zeros(1, np.int32))
    stages = []
    for index in range(_STAGES):
        source = read_kernel_file("probes/chain.cl")
        operation = GPUOperation(source=source, tiles=groups, group_size=group_size)
        operation.arguments.add_int("last", start.size - 1)
        for name, access, side in (("src", AccessType.READ, 0), ("dst", AccessType.WRITE, 1)):
            operation.arguments.add_object(name, BufferDescriptor("int32", 1), access)
            operation.arguments.set_object(name, buffers[(index + side) % 2])
        stages.append(Stage(operation, (index - 1,) if index else ()))
    kernel = BoundKernel(environment, chained_launch(environment.device, stages, groups, ptx=ptx))
    kernel.set_fault_word(resource_of(fault))
    for _ in range(_LAUNCHES):
        kernel.enqueue(environment.queue)
    right = np.array_equal(buffers[0].read_data(environment.queue), start + _STAGES * _LAUNCHES)
    return right and not fault.read_data(environment.queue)[0]
