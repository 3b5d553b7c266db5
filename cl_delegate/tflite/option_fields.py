"""The types that describe how a file stores an operator's options."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from cl_delegate.errors import InputError, UnsupportedError, one_of
from cl_delegate.tflite.schema import TENSOR_TYPES

# The format character of each kind of vector's entries.
VECTOR_KINDS = {"ints": "i", "longs": "q", "floats": "f"}


@dataclasses.dataclass(frozen=True)
class Field:
    """One option. `kind` is a `struct` format character, a vector kind, "text", or "unused"."""

    name: str
    kind: str = "i"
    default: Any = 0
    members: Sequence[str] = ()  # An enumeration's names by code, with "" for a refused code.

    def decode(self, stored: Any) -> Any:
        if not self.members:
            return stored
        if not 0 <= stored < len(self.members) or not self.members[stored]:
            raise UnsupportedError(f"its {self.name} has the code {stored}")
        return self.members[stored]

    def encode(self, value: Any) -> Any:
        if not self.members:
            return value
        if not value or value not in self.members:
            raise InputError(f"{self.name} is one of {one_of(filter(None, self.members))}")
        return self.members.index(value)


@dataclasses.dataclass(frozen=True)
class Row:
    """A member of the schema's BuiltinOptions union, with its fields in slot order."""

    union_type: int
    fields: Sequence[Field]
    second_union: bool = False  # The member belongs to BuiltinOptions2.
    # The decoder for a C struct that does not have these fields in order. It takes the `read` and
    # `text_at` of `c_struct_fields`.
    from_c_struct: (
        Callable[[Callable[[int], bytes], Callable[[int], str]], dict[str, Any]] | None
    ) = None


def type_field(name: str) -> Field:
    return Field(name, "b", members=TENSOR_TYPES)


ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH")
ACTIVATION = Field("fused_activation_function", "b", members=ACTIVATIONS)
