"""Decoders for the C structs in which the nodes of a LiteRT interpreter hold their options."""

from __future__ import annotations

import ctypes
import dataclasses
import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any

from cl_delegate.errors import UnsupportedError
from cl_delegate.tflite.option_fields import VECTOR_KINDS, Field
from cl_delegate.tflite.schema import TENSOR_TYPES

Read = Callable[[int], bytes]
Decoder = Callable[[Read, Callable[[int], str]], dict[str, Any]]

# TfLiteType, by code. Zero means "no type", and appears where the schema has its default, FLOAT32.
C_TENSOR_TYPES = """
    FLOAT32 FLOAT32 INT32 UINT8 INT64 STRING BOOL INT16 COMPLEX64 INT8 FLOAT16 FLOAT64 COMPLEX128
    UINT64 RESOURCE VARIANT UINT32 UINT16 INT4 BFLOAT16 INT2 UINT4 FLOAT8_E4M3FN FLOAT8_E5M2
""".split()  # noqa: SIM905
# These enumerations begin with "unknown" in C.
_SHIFTED = (("SAME", "VALID"), ("REFLECT", "SYMMETRIC"), ("DEFAULT", "PHILOX", "THREEFRY"))
_VECTOR_LENGTH = 8


def unpack_fields(fields: Sequence[Field], read: Read) -> dict[str, Any]:
    """Decode a C struct. An enumeration is an int, and a vector is an array and then its length."""

    def kind_of(field: Field) -> str:
        if field.kind in VECTOR_KINDS:
            return f"{_VECTOR_LENGTH}{VECTOR_KINDS[field.kind]}i"
        return "i" if field.members else field.kind

    layout = struct.Struct("@" + "".join(map(kind_of, fields)))
    numbers = iter(layout.unpack(read(layout.size)))
    decoded: dict[str, Any] = {}
    for field in fields:
        if field.kind in VECTOR_KINDS:
            *entries, count = itertools.islice(numbers, _VECTOR_LENGTH + 1)
            decoded[field.name] = tuple(entries[:count])
        else:
            decoded[field.name] = _decoded(field, next(numbers))
    return decoded


def _decoded(field: Field, number: Any) -> Any:
    members = C_TENSOR_TYPES if field.members is TENSOR_TYPES else field.members
    members = ("", *members) if members in _SHIFTED else members
    return dataclasses.replace(field, members=members).decode(number)


@dataclasses.dataclass(frozen=True)
class AppendedField:
    """A field at the end of a C struct, which a runtime has if it knows the operator's version.

    `kind` is a format character of `struct`, and `offset` is in bytes. `decode` turns the stored
    number into options by name, or raises UnsupportedError.
    """

    name: str
    since_version: int
    offset: int
    kind: str
    decode: Callable[[Any], dict[str, Any]]


def appended(field: Field, since_version: int, offset: int) -> AppendedField:
    """Describe a field of the file that newer runtimes have at `offset` bytes of the C struct."""

    def decode(number: Any) -> dict[str, Any]:
        return {field.name: _decoded(field, number)}

    kind = "i" if field.members else field.kind
    return AppendedField(field.name, since_version, offset, kind, decode)


def refuse_quant_spec(size: int) -> dict[str, Any]:
    """Refuse a FULLY_CONNECTED that has a `quant_spec`, whose length is `size` bytes."""
    if size > 0:
        raise UnsupportedError("its quant_spec asks for arithmetic that is not implemented")
    return {}


def in_order(*fields: Field) -> Decoder:
    return lambda read, _: unpack_fields(fields, read)


def bare_arrays(*fields: Field) -> Decoder:
    """Return a decoder for int64 arrays that have no length field and are padded with zeros."""

    def decode(read: Read, _: object) -> dict[str, Any]:
        layout = struct.Struct(f"@{_VECTOR_LENGTH}q")
        arrays = [list(array) for array in layout.iter_unpack(read(len(fields) * layout.size))]
        while arrays[0] and not any(array[-1] for array in arrays):
            arrays = [array[:-1] for array in arrays]
        return {field.name: tuple(array) for field, array in zip(fields, arrays, strict=True)}

    return decode


def boundaries(read: Read, _: object) -> dict[str, Any]:
    count, address = struct.unpack("@iP", read(struct.calcsize("@iP")))
    stored = ctypes.string_at(address, 4 * count) if count else b""
    return {"boundaries": struct.unpack(f"<{count}f", stored)}


def with_body(read: Read, _: object) -> dict[str, Any]:
    raise UnsupportedError("its body is a subgraph, which the delegate does not read")
