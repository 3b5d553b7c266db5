"""Writes .litertlm files, from the sections of the tiny public ones or from new ones."""

import functools
import json
import struct

import flatbuffers

from cl_delegate.language import metadata
from cl_delegate.language.container import Container, Section, SectionKind

_BLOCK = 16384


def tiny(shared, name):
    return shared / "models" / "language" / f"{name}.litertlm"


@functools.cache
def answers(shared, name):
    """Returns prompts, each with PyTorch's greedy tokens."""
    return json.loads(tiny(shared, name).with_suffix(".json").read_text())


def written(sections):
    builder, entries, body = flatbuffers.Builder(), [], b""

    def table(*fields):
        builder.StartObject(len(fields))
        for slot, (kind, value) in enumerate(fields):
            getattr(builder, f"Prepend{kind}Slot")(slot, value, 0)
        return builder.EndObject()

    def vector(offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    link = "UOffsetTRelative"
    for kind, role, content in sections:
        value = table((link, builder.CreateString(f"tf_lite_{role}")))
        items = vector(
            [table((link, builder.CreateString("model_type")), ("Uint8", 9), (link, value))]
        )
        begin = _BLOCK + len(body)
        end = begin + len(content)
        entries.append(table((link, items), ("Uint64", begin), ("Uint64", end), ("Uint8", kind)))
        body += bytes(content) + bytes(-len(content) % _BLOCK)
    builder.Finish(table((link, 0), (link, table((link, vector(entries))))))
    header = bytes(builder.Output())
    start = struct.pack("<8s3I4xQ", b"LITERTLM", 1, 7, 0, 32 + len(header)) + header
    return start.ljust(_BLOCK, b"\0") + body


def changed(path, *new, without=()):
    """Returns the file without some kinds of section, and with new ones that hide its own."""
    return written([*new, *(s for s in Container(path).sections if s.kind not in without)])


def message(name, **fields):
    kind = SectionKind.METADATA if name == "Metadata" else SectionKind.EXECUTOR_METADATA
    return Section(kind, "", metadata._message_classes()[name](**fields).SerializeToString())
