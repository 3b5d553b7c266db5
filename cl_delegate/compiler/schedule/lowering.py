"""The lowering of each group to a GPUOperation."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl import AccessType, BufferDescriptor, TensorDescriptor
from cl_delegate.cl.strided_descriptor import StridedDescriptor
from cl_delegate.codegen.operation import GPUOperation
from cl_delegate.compiler.fusion.groups import Group, Link
from cl_delegate.compiler.fusion.linking import linked_code
from cl_delegate.compiler.select.selection import Choice
from cl_delegate.compiler.storage import StorageMap
from cl_delegate.driver.kernel_files import read_kernel_file
from cl_delegate.graph import Value, element_order
from cl_delegate.graph.element_order import Selection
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
    body: Hashable  # Equal for steps that differ only in their memory, and so can share code.

    @property
    def values(self) -> list[Value]:
        return [*self.reads.values(), *self.writes.values()]


def lower(group: Group, choice: Choice, storage: StorageMap) -> Step:
    variant, candidate, target = choice
    call = candidate.build()
    call.writes["dst"] = group.result
    links = _linked_code(call, group, storage)
    reads, descriptors = {}, {name: storage.descriptor(v) for name, v in call.writes.items()}
    for name in call.reads:
        reads[name], descriptors[name] = _source_of(name, call, storage)
    source = call.header + "".join(map(read_kernel_file, [*call.includes, *call.parts, call.file]))
    operation = GPUOperation(
        name=PurePosixPath(call.file).stem + "_kernel",
        source=source.replace("STATEMENTS", call.statements),
        tiles=call.tiles,
        group_size=target.group_size,
        defines=call.defines,
        links=links,
        scratch_bytes=call.scratch_bytes,
        attribute=call.attribute,
    )
    if call.occupancy is not None:
        operation.group_size, operation.resident_items = (
            call.occupancy[0],
            math.prod(call.occupancy),
        )
    arguments = operation.arguments
    for name, integer in call.ints.items():
        arguments.add_int(name, integer)
    for name, number in call.floats.items():
        arguments.add_float(name, number)
    for name in (*call.reads, *call.writes):
        access = AccessType.READ if name in call.reads else AccessType.WRITE
        allowed = AccessType.READ_WRITE if name == "workspace" else access
        arguments.add_object(name, descriptors[name], allowed)
    for name, array in call.packed.items():
        arguments.add_object(name, BufferDescriptor(array.dtype))
    return Step(
        group=group,
        variant=variant.name,
        candidate=candidate,
        target=target,
        operation=operation,
        reads=reads,
        writes=call.writes,
        packed={name: np.ascontiguousarray(array) for name, array in call.packed.items()},
        instructions=call.instructions,
        body=(
            operation.source,
            *(tuple(named.items()) for named in (call.defines, call.ints, call.floats, links)),
            *map(repr, descriptors.values()),
        ),
    )


def _source_of(name: str, call: KernelCall, storage: StorageMap) -> tuple[Value, TensorDescriptor]:
    """Return the tensor in whose memory the kernel reads `name`, and how it finds it there."""
    value = call.reads[name]
    if (view := storage.strided_view(value)) is None:
        return value, storage.descriptor(value)
    strides, steps = view.strides, call.row_steps.get(name, {})
    axes = [((count, call.ints[step]),) for step, count in steps.items()]
    found = element_order.within(Selection(0, strides.rows), 0, *axes) if steps else None
    if found and all(len(loops) <= 1 for loops in found[1]):
        # The steps now count the owner's slices, so a row's number is its address.
        call.ints |= {
            s: loops[0][1] if loops else 0 for s, loops in zip(steps, found[1], strict=True)
        }
        strides = strides._replace(rows=((value.rows, 1),))
    return view.owner, StridedDescriptor(storage.descriptor(view.owner), value.shape, strides)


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
