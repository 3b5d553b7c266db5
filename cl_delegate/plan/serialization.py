"""Converts an execution plan to JSON and back. The content of its constants travels apart."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from cl_delegate.dtypes import dtype_named
from cl_delegate.options import TensorStorageType
from cl_delegate.plan.format import (
    Chain,
    Constant,
    ConstantBlock,
    ExecutionPlan,
    Image,
    Launch,
    MemoryRef,
    Program,
    Region,
)
from cl_delegate.plan.mapped_file import bytes_in_file, is_key_in_file
from cl_delegate.plan.summary import Plan, PlannedOperation

VERSION = 3


def serialize(plan: ExecutionPlan) -> bytes:
    """Encode all of a plan but the content of its constant blocks."""
    programs = {program: position for position, program in enumerate(plan.programs)}
    document = {
        "version": VERSION,
        "io_buffers": plan.io_buffers,
        "outputs": [[r.offset, r.size, r.shape, r.dtype.name] for r in plan.outputs],
        "fault_offset": plan.fault_offset,
        "arena": plan.arena,
        "images": [[image.dtype.name, image.storage.name, image.shape] for image in plan.images],
        "constants": [[block.key, block.size, block.constants] for block in plan.constants],
        "programs": list(programs),
        "launches": [
            vars(launch)
            | {
                "program": programs[launch.program],
                "arguments": list(map(_encode_argument, launch.arguments)),
                "chain": launch.chain and [*launch.chain[:-1], launch.chain.table.hex()],
            }
            for launch in plan.launches
        ],
        "tensor_shapes": plan.tensor_shapes,
        "operations": [vars(o) | {"storage": o.storage.name} for o in plan.summary.operations],
        "arena_bytes": plan.summary.arena_bytes,
    }
    return json.dumps(document).encode()


def deserialize(
    encoded: bytes,
    read_block: Callable[[str], bytes | memoryview | None],
    file: memoryview | None = None,
) -> ExecutionPlan | None:
    """Decode a plan. `read_block` returns the content of the constant block with a given key.

    `file` is the mapped model, for blocks that lie in it.
    Return None if the plan has another version, or if one of its blocks is missing.
    """
    document = json.loads(encoded)
    if document["version"] != VERSION:
        return None
    blocks = []
    for key, size, entries in document["constants"]:
        constants = tuple(Constant(*entry) for entry in entries)
        if file is not None and is_key_in_file(constants[0].key):
            chunks = tuple((c.offset, bytes_in_file(c.key, file)) for c in constants)
        elif (content := read_block(key)) is not None:
            chunks = ((0, np.frombuffer(content, np.uint8)),)
        else:
            return None
        blocks.append(ConstantBlock(key=key, size=size, constants=constants, chunks=chunks))
    programs = [Program(source, tuple(options)) for source, options in document["programs"]]
    return ExecutionPlan(
        io_buffers=tuple(document["io_buffers"]),
        outputs=tuple(
            Region(offset, size, tuple(shape), dtype_named(dtype))
            for offset, size, shape, dtype in document["outputs"]
        ),
        fault_offset=document["fault_offset"],
        arena=tuple(document["arena"]),
        images=tuple(
            Image(dtype_named(dtype), TensorStorageType[storage], tuple(shape))
            for dtype, storage, shape in document["images"]
        ),
        constants=tuple(blocks),
        launches=tuple(_decode_launch(fields, programs) for fields in document["launches"]),
        tensor_shapes=tuple(map(tuple, document["tensor_shapes"])),
        summary=Plan(
            operations=tuple(map(_decode_operation, document["operations"])),
            launches=len(document["launches"]),
            arena_bytes=document["arena_bytes"],
        ),
    )


def _encode_argument(argument: MemoryRef | np.generic) -> tuple[str, int | str]:
    """Encode a scalar as its type and its bytes in hexadecimal, which keeps every float exact."""
    if isinstance(argument, MemoryRef):
        return argument
    return argument.dtype.name, argument.tobytes().hex()


def _decode_argument(kind: Any, value: int | str) -> Any:
    if isinstance(value, int):
        return MemoryRef(kind, value)
    return np.frombuffer(bytes.fromhex(value), kind)[0]


def _decode_launch(fields: dict[str, Any], programs: list[Program]) -> Launch:
    chain = fields["chain"]
    return Launch(
        program=programs[fields["program"]],
        kernel_name=fields["kernel_name"],
        groups=fields["groups"],
        group_size=fields["group_size"],
        arguments=tuple(_decode_argument(*argument) for argument in fields["arguments"]),
        chain=chain and Chain(tuple(chain[0]), chain[1], chain[2], bytes.fromhex(chain[3])),
    )


def _decode_operation(fields: dict[str, Any]) -> PlannedOperation:
    fields = {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
    fields["storage"] = TensorStorageType[fields["storage"]]
    return PlannedOperation(**fields)
