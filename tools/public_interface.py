"""The pinned list of the public interface. `python -m tools.public_interface` adds new names.

The list maps each name to its parameters, or to None if it cannot be called.
"""

import dataclasses
import dis
import enum
import inspect
import itertools
import json
import re
import sys
from pathlib import Path

import click

import cl_delegate as cld
from cl_delegate.cli.main import main as command_line

PINNED = Path(__file__).parents[1] / "tests/public_interface.json"
# Only the package creates these, so their constructors are internal.
_HANDED = {"DelegateReport", "DelegatedNode", "GpuData", "Model", "Plan", "PlannedOperation"}
_HANDED |= {"Chat", "Generation", "Metadata", "TensorMetadata", "Token"}
_HANDED |= {"Tensor", "TensorInfo", "TensorRef", "cl.DeviceLimits"}
_HANDED |= {"CompiledModel", "TensorBuffer"}
# Other special methods come with `object` or a dataclass, or are Python's own.
_SPECIAL = re.compile(
    r"__(enter|exit|call|len|bool|int|float|array|dlpack|dlpack_device|getitem|iter|neg|abs|invert|[lg][te]"
    r"|r?(add|sub|mul|matmul|truediv|floordiv|mod|pow|and|or|xor|[lr]shift))__"
)


def current() -> dict[str, list[str] | None]:
    found: dict[str, list[str] | None] = {}
    for prefix, module in (("", cld), ("cl.", cld.cl)):
        for name in module.__all__:
            found |= describe(prefix + name, getattr(module, name))
    return dict(sorted((found | describe_command("cl-delegate", command_line)).items()))


def describe(name: str, item: object) -> dict[str, list[str] | None]:
    if not inspect.isclass(item):
        return {name: _parameters(item) if callable(item) else None}
    is_built = name not in _HANDED and not issubclass(item, enum.Enum | BaseException)
    found = {name: _parameters(item) if is_built else None}
    for base in item.__mro__[1:]:
        if base.__name__ in (*cld.__all__, *cld.cl.__all__, "Exception"):
            found[f"{name} is a {base.__name__}"] = None
    packages = "cl_delegate", item.__module__
    for owner in (base for base in item.__mro__[::-1] if base.__module__.startswith(packages)):
        for member in filter(_is_public, _attributes(owner)):
            found.setdefault(f"{name}.{member}", None)
        for member in filter(_is_public, vars(owner)):
            value = getattr(item, member, None)
            is_method = inspect.isfunction(value) or inspect.ismethod(value)
            found[f"{name}.{member}"] = _parameters(value) if is_method else None
    return found


def _is_public(name: str) -> bool:
    return not name.startswith("_") or bool(_SPECIAL.fullmatch(name))


def _attributes(owner: type) -> list[str]:
    """List a class's dataclass fields, and the attributes that its methods assign to `self`."""
    names = [f.name for f in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
    for method in filter(inspect.isfunction, vars(owner).values()):
        for before, step in itertools.pairwise(dis.get_instructions(method)):
            if step.opname == "STORE_ATTR" and before.argrepr.rpartition(", ")[2] == "self":
                names.append(step.argval)
    return names


def _parameters(function) -> list[str]:
    """List a function's parameters as a `def` would write them, without annotations."""
    written: list[str] = []
    for p in inspect.signature(function).parameters.values():
        if p.kind is p.KEYWORD_ONLY and not any(text.startswith("*") for text in written):
            written.append("*")
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        name = "_" if stars or p.kind is p.POSITIONAL_ONLY else p.name
        default = p.default.name if isinstance(p.default, enum.Enum) else repr(p.default)
        if p.name != "self":
            written.append(stars + name + ("" if p.default is p.empty else f"={default}"))
    return written


def describe_command(name: str, command: click.Command) -> dict[str, list[str] | None]:
    found: dict[str, list[str] | None] = {}
    arguments, flags = [], []
    for p in command.params:
        default = p.default if isinstance(p.default, str | int | float) else None
        ending = "" if p.required else f"={default or None!r}"
        if isinstance(p, click.Argument):
            arguments.append("*_" if p.nargs < 0 else "_" + ending)
            continue
        flags += [flag + " VALUE" * (not p.is_flag) + ending for flag in p.opts + p.secondary_opts]
        found |= {
            f"{name} {max(p.opts, key=len)} {choice}": None
            for choice in getattr(p.type, "choices", ())
        }
    found[name] = [*arguments, *["*"] * ("*_" not in arguments), *flags]
    for part, inner in getattr(command, "commands", {}).items():
        found |= describe_command(f"{name} {part}", inner)
    return found


def breaking_changes(pinned: dict, found: dict) -> list[str]:
    changes = [f"{name} is gone" for name in pinned if name not in found]
    for name, old in pinned.items():
        if name in found and old is not None and not _accepts_every_call(old, found[name]):
            changes.append(f"{name} took {old}, and takes {found[name]}")
        elif name in found and old is None and "." in name and found[name] is not None:
            changes.append(f"{name} was an attribute, and must now be called")
    return changes


def _accepts_every_call(old: list[str], new: list[str] | None) -> bool:
    def split(parameters):
        """Return the positional parameters, and each parameter's default by name or position."""
        plain = [text.partition("=") for text in parameters]
        count = next((i for i, text in enumerate(parameters) if text[0] == "*"), len(plain))
        defaults = {i if n == "_" else n: d for i, (n, _, d) in enumerate(plain) if n[0] != "*"}
        return [name for name, _, _ in plain[:count]], defaults

    if new is None:
        return False
    (old_order, old_defaults), (new_order, new_defaults) = split(old), split(new)
    kept = new_order == old_order if "*_" in old else new_order[: len(old_order)] == old_order
    return (
        kept
        and {"*_", "**_"} & set(old) <= set(new)
        and all(
            name in new_defaults and default in ("", new_defaults[name])
            for name, default in old_defaults.items()
        )
        and all(default or name in old_defaults for name, default in new_defaults.items())
    )


if __name__ == "__main__":
    interface = current()
    if broken := breaking_changes(json.loads(PINNED.read_text()), interface):
        sys.exit("\n".join(["These changes would break users' programs:", *broken]))
    lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in interface.items()]
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
