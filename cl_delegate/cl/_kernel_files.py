"""Reads the files of kernels/ and resolves their includes and feature switches."""

import functools
import re
from collections.abc import Mapping
from importlib import resources

_INCLUDE = re.compile(r'^#include "(\w+\.cl)"\n', re.MULTILINE)
_DIRECTIVE = re.compile(r"\s*#\s*(if|else|endif)(.*)")
_SWITCH = re.compile(r"\s+(!?)(\w+)\s*(//.*)?")


@functools.cache
def read_kernel_file(name: str) -> str:
    text = resources.files("cl_delegate.kernels").joinpath(name).read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda match: read_kernel_file(match[1]), text)


def apply_switches(source: str, defines: Mapping[str, int]) -> str:
    """Resolves `#if NAME` and `#if !NAME`, so that a branch not taken may name absent arguments."""
    lines = []
    branches: list[bool | None] = []  # None: a condition that is left to the compiler.
    for line in source.splitlines():
        directive = _DIRECTIVE.match(line) if "#" in line else None
        resolved = False
        if directive and directive[1] == "if":
            switch = _SWITCH.fullmatch(directive[2])
            if switch and switch[2] in defines:
                branches.append(bool(defines[switch[2]]) != bool(switch[1]))
            else:
                branches.append(None)
            resolved = branches[-1] is not None
        elif directive and branches:
            resolved = branches[-1] is not None
            if directive[1] == "endif":
                branches.pop()
            elif resolved:
                branches[-1] = not branches[-1]
        if not resolved and False not in branches:
            lines.append(line)
    return "\n".join(lines)


def specialized_file(name: str, defines: dict[str, int]) -> str:
    lines = [f"#define {macro} {int(value)}" for macro, value in defines.items()]
    return "\n".join([*lines, apply_switches(read_kernel_file(name), defines), ""])
