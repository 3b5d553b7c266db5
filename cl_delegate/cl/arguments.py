"""Expands the `args.` references in a kernel's source, and binds their values."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from cl_delegate.cl.gpu_object import AccessType, BufferResource, GPUObject, GPUObjectDescriptor
from cl_delegate.cl.kernel import CLKernel
from cl_delegate.driver.kernel_files import specialized_file
from cl_delegate.errors import InputError

# A pattern that begins with letters is found far sooner than one that begins with \b.
_REFERENCE = re.compile(r"args(?<!\wargs)\.(\w+)(?:::(\w+)|\.(\w+)\()?")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_PUNCTUATION = re.compile(r"[,()\[\]]")
_PARAMETER = re.compile(r"args(?<!\wargs)_\w+")


@dataclasses.dataclass(frozen=True)
class Parameter:
    """Describes one C parameter. `value` is a numpy scalar, a BufferResource or an image."""

    name: str
    c_type: str
    value: Any

    @property
    def is_buffer(self) -> bool:
        return isinstance(self.value, BufferResource)

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.value, np.generic)

    @property
    def literal(self) -> str:
        if self.c_type == "int":
            return str(self.value) if self.value > -(2**31) else "INT_MIN"
        if np.isnan(self.value):
            return "NAN"
        return f"{self.value:.9e}f".replace("inff", "INFINITY")

    def declarations(self, baked: bool) -> list[str]:
        """Return the kernel parameters: two for a buffer, and none for a baked scalar."""
        if self.is_buffer:
            return [f"__global uchar* {self.name}_base", f"const ARGS__OFFSET {self.name}_offset"]
        return [] if self.is_scalar and baked else [f"{self.c_type} {self.name}"]

    def values(self, baked: bool) -> list[Any]:
        if self.is_buffer:
            return [self.value.handle, np.uint64(self.value.offset)]
        return [] if self.is_scalar and baked else [self.value]

    def expression(self, baked: bool) -> str:
        """Return the C expression for the value, in a kernel that has its `declarations`."""
        if self.is_buffer:
            return f"({self.c_type})({self.name}_base + ARGS__BYTES({self.name}_offset))"
        return self.literal if self.is_scalar and baked else self.name


class Arguments:
    """Holds the scalars and objects that a kernel's source calls `args.<name>`."""

    def __init__(self) -> None:
        self._scalars: dict[str, np.int32 | np.float32] = {}
        self._descriptors: dict[str, tuple[GPUObjectDescriptor, AccessType]] = {}
        self._objects: dict[str, GPUObject] = {}

    def add_int(self, name: str, value: int) -> None:
        if not isinstance(value, int | np.integer) or not -(2**31) <= value < 2**31:
            raise InputError(f"argument {name} must be a 32-bit integer, not {value!r}")
        self._scalars[self._new_name(name)] = np.int32(value)

    def add_float(self, name: str, value: float) -> None:
        self._scalars[self._new_name(name)] = np.float32(value)

    def add_object(
        self, name: str, descriptor: GPUObjectDescriptor, access: AccessType = AccessType.READ
    ) -> None:
        """Declare an object. `set_object` supplies its memory."""
        self._descriptors[self._new_name(name)] = (descriptor, access)

    def set_object(self, name: str, gpu_object: GPUObject) -> None:
        if name not in self._descriptors:
            raise InputError(f"no object named {name!r} was added")
        gpu_object.get_gpu_resources(*self._descriptors[name])  # Refuses a wrong pairing now.
        self._objects[name] = gpu_object

    def expand(self, source: str, links: Mapping[str, str] | None = None) -> str:
        """Replace every `args.` reference with OpenCL C.

        `links` maps a name to statements that change `out_value`, given `out_row` and
        `out_slice`. They run ahead of each `Write` to that object, and at `args.<name>.Link`.
        """
        if "args." not in source:
            return source
        # Comments may mention selectors, and hold brackets that do not pair.
        masked = _COMMENT.sub(lambda comment: " " * len(comment[0]), source)
        fragments, position = [], 0
        while reference := _REFERENCE.search(masked, position):
            fragments.append(source[position : reference.start()])
            name, type_selector, selector = reference.groups()
            position, arguments = reference.end(), list[str]()
            if selector:
                raw, position = _split_arguments(masked, position)
                arguments = [self.expand(argument, links) for argument in raw]
            fragments.append(self._select(name, selector or type_selector, arguments, links or {}))
        return "".join([*fragments, source[position:]])

    def kernel_source(self, name: str, body: str, *, bake_sizes: bool = False) -> str:
        """Return a program with one kernel that runs `body`, and the parameters that it uses.

        With `bake_sizes`, scalars and the objects' sizes become constants instead.
        """
        code = self.expand(body)
        parameters = self._parameters(code)
        declared = [text for p in parameters for text in p.declarations(bake_sizes)]
        derived = [
            f"  {p.c_type} {p.name} = {p.expression(bake_sizes)};"
            for p in parameters
            if p.expression(bake_sizes) != p.name
        ]
        header = specialized_file("lib/common.cl", {"PTX": False, "COHERENT_READS": False})
        opening = f"__kernel void {name}(" + ",".join(f"\n    {text}" for text in declared) + ") {"
        return "\n".join([header, opening, *derived, code, "}\n"])

    def bind(self, kernel: CLKernel, body: str, *, bake_sizes: bool = False) -> None:
        """Set the arguments of a kernel that was built from `kernel_source` with this `body`."""
        set_parameters(kernel, self._parameters(self.expand(body)), bake_sizes)

    def _parameters(self, code: str) -> list[Parameter]:
        used = set(_PARAMETER.findall(code))

        def scalars(
            prefix: str, keys: Iterable[str], values: Mapping[str, Any], kind: Any
        ) -> list[Parameter]:
            return [_scalar(prefix + k, kind(values[k])) for k in keys if prefix + k in used]

        found = scalars("args_", self._scalars, self._scalars, lambda value: value)
        for name, (descriptor, access) in self._descriptors.items():
            if name not in self._objects:
                raise InputError(f"the object {name!r} was added but never set")
            declared = descriptor.get_gpu_resources(access)
            values = self._objects[name].get_gpu_resources(descriptor, access)
            prefix, writes = f"args_{name}_", AccessType.WRITE in access
            found += scalars(prefix, declared.ints, values.ints, np.int32)
            found += scalars(prefix, declared.floats, values.floats, np.float32)
            for key, element in declared.buffers.items():
                c_type = f"__global {'' if writes else 'const '}{element}*"
                found.append(Parameter(prefix + key, c_type, values.buffers[key]))
            for key, image in declared.images.items():
                mode = "__write_only" if writes and not declared.buffers else "__read_only"
                found.append(Parameter(prefix + key, f"{mode} {image}", values.images[key]))
        return [parameter for parameter in found if parameter.name in used]

    def _select(
        self, name: str, selector: str | None, arguments: list[str], links: Mapping[str, str]
    ) -> str:
        if selector == "Link":
            return self._link(name, arguments, links)
        if selector is None and name in self._scalars:
            return f"args_{name}"
        if selector is None or name not in self._descriptors:
            kind = "scalar" if selector is None else "object"
            raise InputError(f"the kernel uses args.{name}, and there is no {kind} of that name")
        descriptor, access = self._descriptors[name]
        reads, writes = selector.startswith("Read"), selector.startswith(("Write", "Store"))
        if (reads and AccessType.READ not in access) or (writes and AccessType.WRITE not in access):
            raise InputError(f"args.{name}.{selector} is not allowed with {access}")
        code = descriptor.perform_selector(selector, arguments).replace("$LINK(", "@LINK(")
        head, marker, tail = code.replace("$", f"args_{name}_").partition("@LINK(")
        if not marker:
            return head
        link_arguments, end = _split_arguments(tail, 0)
        return head + self._link(name, link_arguments, links) + tail[end:]

    def _link(self, name: str, arguments: list[str], links: Mapping[str, str]) -> str:
        if len(arguments) != 3:
            raise InputError(f"Link takes (value, row, s), not ({', '.join(arguments)})")
        if name not in links:
            return ""
        value, row, s = arguments
        # The caller's variables may have the link's own names, so those take our prefix.
        names = {"out_value": value, "out_row": "args_link_row", "out_slice": "args_link_slice"}
        body = re.sub(
            r"\bout_\w+", lambda word: names.get(word[0], word[0]), self.expand(links[name])
        )
        lines = [f"const int args_link_row = {row}, args_link_slice = {s};", *body.splitlines()]
        return "{" + "".join(f"\n        {line}" for line in lines) + "\n      }"

    def _new_name(self, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            raise InputError(f"an argument's name must be a C identifier, not {name!r}")
        if name in self._scalars or name in self._descriptors:
            raise InputError(f"there is already an argument named {name!r}")
        return name


def set_parameters(kernel: CLKernel, parameters: Iterable[Parameter], baked: bool) -> None:
    kernel.reset_binding_counter()
    for parameter in parameters:
        for value in parameter.values(baked):
            kernel.set_next_argument(value)


def _scalar(name: str, value: np.int32 | np.float32) -> Parameter:
    return Parameter(name, "int" if isinstance(value, np.int32) else "float", value)


def _split_arguments(text: str, start: int) -> tuple[list[str], int]:
    """Split the arguments of a call that opens just before `start`. Also return where it ends."""
    arguments, depth, begin = [], 0, start
    for mark in _PUNCTUATION.finditer(text, start):
        character, position = mark[0], mark.start()
        if depth == 0 and character in ",)":
            arguments.append(" ".join(text[begin:position].split()))
            begin = position + 1
            if character == ")":
                return ([] if arguments == [""] else arguments), begin
        depth += (character in "([") - (character in ")]")
    raise InputError(f"a selector's bracket is never closed: ({text[start : start + 40]}")
