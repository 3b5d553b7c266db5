"""Reads the files of kernels/ and resolves their includes and feature switches."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from importlib import resources

_INCLUDE = re.compile(r'^#include "([\w/]+\.cl)"\n', re.MULTILINE)
_DIRECTIVE = re.compile(r"\s*#\s*(if|elif|else|endif)(.*)")
_SWITCH = re.compile(r"\s+(!?)(\w+)\s*(//.*)?")


@functools.cache
def read_kernel_file(name: str) -> str:
    text = resources.files("cl_delegate.kernels").joinpath(name).read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda match: read_kernel_file(match[1]), text)


@dataclasses.dataclass
class _Conditional:
    """Tracks the state of one `#if` block while its lines are read."""

    is_decided: bool = False  # A branch so far is known to be taken, so no later one is.
    is_emitted: bool = False  # The compiler has to decide a branch, and needs an `#endif`.
    keeps_lines: bool = True

    def enter_branch(self, line: str, kind: str, condition: bool | None) -> str | None:
        """Return the directive that the compiler must see in place of `line`, if any."""
        self.keeps_lines = not self.is_decided and condition is not False
        if not self.keeps_lines:
            return None
        if condition:
            self.is_decided = True
            return "#else" if self.is_emitted else None
        was_emitted, self.is_emitted = self.is_emitted, True
        return line if was_emitted else line.replace(kind, "if", 1)


def apply_switches(source: str, defines: Mapping[str, int]) -> str:
    """Resolve the branches whose condition is `NAME` or `!NAME`, for a name in `defines`.

    A branch that is not taken may then name arguments that do not exist.
    """
    lines = []
    kept: str | None
    blocks: list[_Conditional] = []
    for line in source.splitlines():
        directive = _DIRECTIVE.match(line) if "#" in line else None
        if directive and directive[1] == "if":
            blocks.append(_Conditional())
        if not directive or not blocks:
            kept, enclosing = line, blocks
        elif directive[1] == "endif":
            kept, enclosing = line if blocks.pop().is_emitted else None, blocks
        else:
            condition = directive[1] == "else" or _switch_value(directive[2], defines)
            kept, enclosing = blocks[-1].enter_branch(line, directive[1], condition), blocks[:-1]
        if kept is not None and all(block.keeps_lines for block in enclosing):
            lines.append(kept)
    return "\n".join(lines)


def _switch_value(condition: str, defines: Mapping[str, int]) -> bool | None:
    switch = _SWITCH.fullmatch(condition)
    return bool(defines[switch[2]]) != bool(switch[1]) if switch and switch[2] in defines else None


def specialized_file(name: str, defines: dict[str, int]) -> str:
    lines = [f"#define {macro} {int(value)}" for macro, value in defines.items()]
    return "\n".join([*lines, apply_switches(read_kernel_file(name), defines), ""])
