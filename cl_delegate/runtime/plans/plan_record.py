"""A built plan as JSON, from which it is made again without the model or the compiler."""

from __future__ import annotations

import base64
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl

from cl_delegate import cl
from cl_delegate.codegen.chain import Chain
from cl_delegate.codegen.operation import Launch
from cl_delegate.options import Progress, TensorStorageType
from cl_delegate.plan.summary import Plan, PlannedOperation
from cl_delegate.runtime.cleanup import freeing_on_failure
from cl_delegate.runtime.executor.constant_pool import ConstantBlock, ConstantPool
from cl_delegate.runtime.executor.executable import Executable
from cl_delegate.runtime.executor.inference_context import InferenceContext
from cl_delegate.runtime.executor.transfers import Region


@dataclasses.dataclass(frozen=True)
class PlanRecord:
    """`blocks` has the content of the constant blocks that the document names."""

    document: dict[str, Any]
    blocks: Mapping[str, memoryview]


def blocks_of(executable: Executable) -> list[ConstantBlock]:
    return list(dict.fromkeys(constant.block for constant in executable.constants))


def document_of(context: InferenceContext, queue: cl.CLCommandQueue) -> dict[str, Any]:
    """Of a plan that has not run yet. A kernel's argument is a scalar, or a number of a memory."""
    executable, blocks = context.executable, blocks_of(context.executable)
    memory = _memory(executable.ends, executable.arena, executable.images, blocks)
    numbers = {handle.int_ptr: number for number, handle in enumerate(memory)}
    tables: list[str] = []  # What a launch owns, such as the schedule of a chain.

    def argument(value: Any) -> Any:
        if isinstance(value, np.generic):
            return [value.dtype.name, value.tobytes().hex()]
        if value.int_ptr not in numbers:
            numbers[value.int_ptr] = len(memory) + len(tables)
            content = cl.Buffer.borrow(queue.context, value).read_data(queue)
            tables.append(base64.b64encode(content.data).decode())
        return numbers[value.int_ptr]

    launches = [
        {
            "is_chain": isinstance(launch, Chain),
            "built_from": [launch.source, launch.kernel.name],
            "grid": [launch.groups, launch.group_size],
            "options": launch.build_options,
            "arguments": [argument(value) for _, value in sorted(launch.kernel._arguments.items())],
        }
        for launch in executable.launches
    ]
    return {
        "ends": [handle.size for handle in executable.ends],
        "arena": [handle.size for handle in executable.arena],
        "images": [[t.dtype.name, t.storage.name, t.shape] for t in executable.images],
        "blocks": [block.key for block in blocks],
        "constants": [
            [c.key, c.block.key, c.buffer._resource().offset, c.buffer.size_in_bytes]
            for c in dict.fromkeys(executable.constants)
        ],
        "tables": tables,
        "launches": launches,
        "operations": [vars(o) | {"storage": o.storage.name} for o in context.plan.operations],
        "arena_bytes": context.plan.arena_bytes,
        "tensor_shapes": context.tensor_shapes,
        "outputs": [[r.offset, r.size, r.shape, r.dtype.name] for r in context.output_regions],
        "fault_offset": context.home.fault.offset,
    }


@freeing_on_failure
def restore(
    record: PlanRecord,
    environment: cl.Environment,
    pool: ConstantPool,
    on_progress: Progress | None,
) -> InferenceContext:
    document, context = record.document, environment.context
    plan = Plan(
        operations=tuple(map(_operation, document["operations"])),
        launches=len(document["launches"]),
        arena_bytes=document["arena_bytes"],
    )
    ends, arena = ([cl.Buffer(context, n).handle for n in document[k]] for k in ("ends", "arena"))
    images = [cl.Tensor(context, cl.TensorDescriptor(*fields)) for fields in document["images"]]
    blocks = {key: pool.block(key, record.blocks[key]) for key in document["blocks"]}
    constants = [pool.part(key, blocks[b], *span) for key, b, *span in document["constants"]]
    memory = _memory(ends, arena, images, list(blocks.values()))
    for table in map(base64.b64decode, document["tables"]):
        memory.append(cl.Buffer.from_data(context, np.frombuffer(table, np.uint8)).handle)

    launches, total = list[Launch](), len(plan.operations)
    report = on_progress or (lambda done, total: None)
    for done, operation in enumerate(plan.operations):
        if operation.launch == len(launches):
            report(done, total)
            launches.append(_launch(environment, document["launches"][operation.launch], memory))
    report(total, total)
    return InferenceContext(
        environment,
        Executable(
            environment, launches, ends=ends, arena=arena, images=images, constants=constants
        ),
        plan=plan,
        tensor_shapes=list(map(tuple, document["tensor_shapes"])),
        output_regions=[
            Region(offset, size, tuple(shape), np.dtype(dtype))
            for offset, size, shape, dtype in document["outputs"]
        ],
        fault_offset=document["fault_offset"],
    )


def _memory(
    ends: Sequence[pyopencl.Buffer],
    arena: Sequence[pyopencl.Buffer],
    images: Sequence[cl.Tensor],
    blocks: Sequence[ConstantBlock],
) -> list[Any]:
    """In the order of their numbers."""
    return [
        *ends,
        *arena,
        *(tensor._image for tensor in images if tensor._image is not None),
        *(tensor._buffer.handle for tensor in images if tensor._buffer is not None),
        *(block.buffer.handle for block in blocks),
    ]


def _operation(fields: dict[str, Any]) -> PlannedOperation:
    fields = {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
    fields["storage"] = TensorStorageType[fields["storage"]]
    return PlannedOperation(**fields)


def _launch(environment: cl.Environment, fields: dict[str, Any], memory: Sequence[Any]) -> Launch:
    (source, name), (groups, group_size) = fields["built_from"], fields["grid"]
    kind = Chain if fields["is_chain"] else Launch
    launch = kind(environment, source, name, groups, group_size, fields["options"])
    for argument in fields["arguments"]:
        if isinstance(argument, int):
            launch.kernel.set_next_argument(memory[argument])
        else:
            dtype, bits = argument
            launch.kernel.set_next_argument(np.frombuffer(bytes.fromhex(bits), dtype)[0])
    return launch
