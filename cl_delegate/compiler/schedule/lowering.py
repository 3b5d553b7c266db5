"""The lowering of each group to a GPUOperation."""

from __future__ import annotations

import dataclasses
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl import AccessType, BufferDescriptor
from cl_delegate.codegen.operation import GPUOperation
from cl_delegate.compiler.fusion.groups import Group, Link
from cl_delegate.compiler.fusion.linking import linked_code
from cl_delegate.compiler.select.selection import Choice
from cl_delegate.compiler.storage import StorageMap
from cl_delegate.driver.kernel_files import read_kernel_file
from cl_delegate.graph import Value
from cl_delegate.ops.definition import Candidate, KernelCall, Target


@dataclasses.dataclass(eq=False, kw_only=True)
class Step:
    """A GPUOperation, with the graph's value for each of its tensor arguments."""

    group: Group
    variant: str
    candidate: Candidate
    target: Target
    operation: GPUOperation
    reads: dict[str, Value]
    writes: dict[str, Value]
    packed: dict[str, NDArray[Any]]
    instructions: int

    @property
    def values(self) -> list[Value]:
        return [*self.reads.values(), *self.writes.values()]


def lower(group: Group, choice: Choice, storage: StorageMap) -> Step:
    variant, candidate, target = choice
    call = candidate.build()
    call.writes["dst"] = group.result
    links = _linked_code(call, group, storage)
    source = call.header + "".join(map(read_kernel_file, [*call.includes, *call.parts, call.file]))
    operation = GPUOperation(
        name=PurePosixPath(call.file).stem + "_kernel",
        source=source.replace("STATEMENTS", call.statements),
        tiles=call.tiles,
        group_size=target.group_size,
        defines=call.defines,
        links=links,
        scratch_bytes=call.scratch_bytes,
    )
    arguments = operation.arguments
    for name, integer in call.ints.items():
        arguments.add_int(name, integer)
    for name, number in call.floats.items():
        arguments.add_float(name, number)
    for values, access in ((call.reads, AccessType.READ), (call.writes, AccessType.WRITE)):
        for name, value in values.items():
            allowed = AccessType.READ_WRITE if name == "workspace" else access
            arguments.add_object(name, storage.descriptor(value), allowed)
    for name, array in call.packed.items():
        arguments.add_object(name, BufferDescriptor(array.dtype))
    return Step(
        group=group,
        variant=variant.name,
        candidate=candidate,
        target=target,
        operation=operation,
        reads=call.reads,
        writes=call.writes,
        packed={name: np.ascontiguousarray(array) for name, array in call.packed.items()},
        instructions=call.instructions,
    )


def _linked_code(call: KernelCall, group: Group, storage: StorageMap) -> dict[str, str]:
    def is_clamped(value: Value) -> bool:
        """Return whether to clamp.

        A tensor demoted to half is assumed far from float32's limits.
        """
        return value.limits is not None and storage.stored_type(value) == value.dtype

    links = group.links
    if is_clamped(group.result) and all(link.name != "dst" for link in links):
        links.append(Link("dst", [], group.result, {group.result: "out_value"}))
    return linked_code(call, links, is_clamped)
