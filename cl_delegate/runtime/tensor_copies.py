"""Copies data from one place on the device to another, without waiting."""

from typing import Any

import pyopencl

from cl_delegate import cl
from cl_delegate.cl.bound_kernel import BoundKernel
from cl_delegate.cl.internals import resource_of
from cl_delegate.codegen.operation import GPUOperation
from cl_delegate.codegen.standalone import standalone_launch
from cl_delegate.driver.calls import driver_errors
from cl_delegate.driver.kernel_files import read_kernel_file
from cl_delegate.driver.lifetime import enqueue_holding


def copy_buffer(environment: cl.Environment, source: cl.Buffer, destination: cl.Buffer) -> None:
    if not (size := destination.size_in_bytes):
        return
    queue, to, of = environment.queue.handle, resource_of(destination), resource_of(source)
    places: Any = {"byte_count": size, "dst_offset": to.offset, "src_offset": of.offset}
    with driver_errors("copy a Tensor"):
        enqueue_holding(
            queue, (to, of), lambda: pyopencl.enqueue_copy(queue, to.handle, of.handle, **places)
        )
        queue.flush()


def convert_storage(environment: cl.Environment, source: cl.Tensor, destination: cl.Tensor) -> None:
    """Enqueue a kernel that copies between tensors of one shape, in any two storages."""
    shape = source.descriptor
    group_size = min(32, environment.device.limits.max_work_group_size)
    operation = GPUOperation(
        source=read_kernel_file("elementwise/elementwise.cl"),
        tiles=-(-shape.batch * shape.height * shape.width * shape.slices // group_size),
        group_size=group_size,
        links={"dst": "out_value = args.src.ReadRow(out_row, out_slice);"},
    )
    for name, stored, access in (
        ("src", source, cl.AccessType.READ),
        ("dst", destination, cl.AccessType.WRITE),
    ):
        operation.arguments.add_object(name, stored.descriptor, access)
        operation.arguments.set_object(name, stored)
    launch = standalone_launch(environment.device, operation)
    BoundKernel(environment, launch).enqueue(environment.queue)
