"""Generates the kernel that runs one operation, with a work group for each tile."""

from __future__ import annotations

from cl_delegate.cl import CLDevice
from cl_delegate.cl.internals import driver_quirks
from cl_delegate.codegen.operation import (
    GPUOperation,
    kernel_signature,
    language_options,
    passed_parameters,
    preamble,
    register_limit,
    scratch_declaration,
)
from cl_delegate.driver.kernel_files import read_kernel_file
from cl_delegate.plan.format import Launch, Program


def standalone_launch(
    device: CLDevice, operation: GPUOperation, *, bake_sizes: bool = False, ptx: bool = False
) -> Launch:
    """Generate the launch. With `bake_sizes`, scalars become constants in its source."""
    used = operation.parameters()
    parameters = passed_parameters(used, bake_sizes)
    passed = [parameter.expression(bake_sizes) for parameter in parameters]
    declared = [text for parameter in parameters for text in parameter.declarations(bake_sizes)]
    wrapper = (
        read_kernel_file("launch/alone.cl")
        .replace("SIGNATURE", kernel_signature(operation.name, declared, operation.attribute))
        .replace("DECLARE_SCRATCH;", scratch_declaration([operation]))
        .replace("BODY_ARGUMENTS", ",\n               ".join(passed))
    )
    header = preamble(operation.group_size, ptx=ptx)
    source = "\n".join([header, operation.definition(used, bake_sizes), wrapper])
    options = register_limit(device, operation.resident_items) if ptx else []
    options += language_options(device, source)
    options += driver_quirks(device).build_options(operation.name)
    return Launch(
        program=Program(source, tuple(options)),
        kernel_name=operation.name,
        groups=operation.tiles,
        group_size=operation.group_size,
        arguments=tuple(value for p in parameters for value in p.values(bake_sizes)),
    )
