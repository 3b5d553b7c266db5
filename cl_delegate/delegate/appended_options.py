"""Reading of the option fields that only newer runtimes have at the end of their C structs."""

from __future__ import annotations

import dataclasses
import functools
import struct
from collections.abc import Sequence
from typing import Any

import flatbuffers

from cl_delegate.delegate import abi
from cl_delegate.delegate.stock import stock
from cl_delegate.errors import UnsupportedError
from cl_delegate.graph import Graph
from cl_delegate.tflite import schema
from cl_delegate.tflite.option_table import APPENDED_FIELDS

_SCHEMA_VERSION = 3


def read_appended_options(context: Any, graph: Graph, runtimes: Sequence[str]) -> None:
    """Complete the options of an imported subgraph's nodes, or set their `refusal`.

    `runtimes` names the interpreter modules that `context` may belong to.
    """
    for node in graph.nodes:
        if node.op not in APPENDED_FIELDS or node.refusal:
            continue
        live, registration = abi.node_and_registration(context, node.index)
        for field in APPENDED_FIELDS[node.op] if live.builtin_data else ():
            is_present = registration.version >= field.since_version or (
                bool(runtimes)
                and all(has_version(name, node.op, field.since_version) for name in runtimes)
            )
            if not is_present:
                continue
            stored = abi.ffi.buffer(live.builtin_data, field.offset + struct.calcsize(field.kind))
            try:
                (number,) = struct.unpack_from(field.kind, stored, field.offset)
                node.options = dataclasses.replace(node.options, **field.decode(number))
            except UnsupportedError as error:
                node.refusal = str(error)


@functools.cache
def has_version(runtime: str, op: str, version: int) -> bool:
    """Return whether an interpreter module has a kernel for that version of a builtin operator."""
    try:
        stock(runtime)(model_content=_model_listing(op, version))
    except ValueError:
        return False
    return True


def _model_listing(op: str, version: int) -> bytes:
    """Build a model that lists the operator but has no nodes.

    LiteRT still looks the operator up.
    """
    builder = flatbuffers.Builder()

    def vector(*tables: int) -> int:
        builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            builder.PrependUOffsetTRelative(table)
        return int(builder.EndVector())

    def table(vectors: dict[Any, int], numbers: dict[Any, int]) -> int:
        builder.StartObject(1 + max([0, *vectors, *numbers]))
        for slot, offset in vectors.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, number in numbers.items():
            builder.PrependInt32Slot(slot, number, 0)
        return int(builder.EndObject())

    code = {
        schema.OperatorCode.CODE: schema.BUILTIN_OPERATORS.index(op),
        schema.OperatorCode.VERSION: version,
    }
    subgraph = {schema.SubGraph.TENSORS: vector(), schema.SubGraph.OPERATORS: vector()}
    lists = {
        schema.Model.OPERATOR_CODES: vector(table({}, code)),
        schema.Model.SUBGRAPHS: vector(table(subgraph, {})),
        schema.Model.BUFFERS: vector(table({}, {})),
    }
    builder.Finish(table(lists, {schema.Model.VERSION: _SCHEMA_VERSION}), b"TFL3")
    return bytes(builder.Output())
