"""Reads the two protocol buffers of a .litertlm file: its tokens and template, and its caches."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from cl_delegate.errors import ModelError
from cl_delegate.language.container import Container, SectionKind
from cl_delegate.language.extra import library

# The fields that are read, as (number, type). A type in a list is repeated.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "TokenIds": {"ids": (1, ["int32"])},
    "Token": {"ids": (1, "TokenIds"), "text": (2, "string")},
    "Affixes": {"prefix": (1, "string"), "suffix": (2, "string")},
    "Roles": {"user": (1, "Affixes"), "assistant": (2, "Affixes"), "system": (3, "Affixes")},
    "Metadata": {
        "start": (1, "Token"),
        "stops": (2, ["Token"]),
        "roles": (3, "Roles"),
        "max_tokens": (5, "int32"),
        "template": (7, "string"),
        "suppressed": (9, "TokenIds"),
        "pad": (13, "Token"),
    },
    "StateBuffer": {
        "prefill_input": (1, "string"),
        "prefill_output": (2, "string"),
        "decode_input": (3, "string"),
        "decode_output": (4, "string"),
        "kind": (6, "int32"),
        "length": (9, "int32"),
    },
    "MaskSettings": {"window": (3, "int32")},
    "Executor": {"state": (2, ["StateBuffer"]), "masks": (3, "MaskSettings")},
    "ExecutorMetadata": {"executor": (1, "Executor")},
}
_RING_BUFFERS, _RECURRENT_STATE = (3, 4), 5  # Values of StateBuffer's `kind`.

# One or more tokens, which the file gives as text or as ids.
Tokens = str | tuple[int, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Metadata:
    start: Tokens
    stops: tuple[Tokens, ...]
    pad: Tokens
    suppressed: tuple[int, ...]  # Ids that are never generated.
    max_tokens: int  # Zero if the file does not say.
    template: str
    affixes: dict[str, tuple[str, str]]  # Without a template, the text around each role's turn.
    # For each input or output that is a cache, the name of that cache's input in `decode`.
    cache_names: dict[str, str]
    window: int  # The positions that a sliding window sees, if the caller makes its mask.
    ring_size: int  # The positions in the cache of such a window, which wraps around.
    has_recurrent_state: bool

    def usable_tokens(self, cache_length: int) -> int:
        return min(cache_length, self.max_tokens or cache_length)


def read_metadata(container: Container) -> Metadata:
    """Read the metadata. A section that the file lacks counts as empty."""
    found = _parse("Metadata", container.find(SectionKind.METADATA))
    executor = _parse("ExecutorMetadata", container.find(SectionKind.EXECUTOR_METADATA)).executor
    return Metadata(
        start=_tokens(found.start),
        stops=tuple(filter(None, map(_tokens, found.stops))),
        pad=_tokens(found.pad),
        suppressed=tuple(found.suppressed.ids),
        max_tokens=max(0, found.max_tokens),
        template=found.template,
        affixes={f.name: (own.prefix, own.suffix) for f, own in found.roles.ListFields()},
        cache_names={
            name: cache.decode_input
            for cache in executor.state
            for name in (cache.prefill_input, cache.prefill_output, cache.decode_output)
        },
        window=executor.masks.window,
        ring_size=min((c.length for c in executor.state if c.kind in _RING_BUFFERS), default=0),
        has_recurrent_state=any(cache.kind == _RECURRENT_STATE for cache in executor.state),
    )


def _tokens(message: Any) -> Tokens:
    return str(message.text) or tuple(message.ids.ids)


def _parse(name: str, content: memoryview | None) -> Any:
    try:
        return _message_classes()[name].FromString(bytes(content or b""))
    except library("google.protobuf.message").DecodeError as error:
        raise ModelError(f"its metadata is damaged: {error}") from None


@functools.cache
def _message_classes() -> dict[str, Any]:
    descriptors = library("google.protobuf.descriptor_pb2")
    file = descriptors.FileDescriptorProto(name="litertlm.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if isinstance(kind, list) else field.LABEL_OPTIONAL
            kind = kind[0] if isinstance(kind, list) else kind
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    return dict(library("google.protobuf.message_factory").GetMessages([file]))
