"""Reads options that come as text: from a plug-in's host, the launcher or the environment."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterable
from typing import Any

from cl_delegate.errors import InputError, one_of

OPTIONS_VARIABLE = "CL_DELEGATE_OPTIONS"


def _boolean(text: str) -> bool:
    return {"true": True, "1": True, "false": False, "0": False}[text.strip().lower()]


def _names(text: str) -> list[str]:
    """Split a list. LiteRT passes a Python list on as its `str`, with brackets and quotes."""
    items = (item.strip(" '\"") for item in text.strip(" []()").split(","))
    return [item for item in items if item]


_Kind = tuple[Callable[[str], Any], str]
_TEXT: _Kind = str, "text"
_BOOLEAN: _Kind = _boolean, "true or false"
_INTEGER: _Kind = int, "an integer"
_INTEGERS: _Kind = lambda text: list(map(int, _names(text))), "integers with commas between them"

# The options of `GpuDelegate` that leave nodes to LiteRT.
PARTITION_OPTIONS: dict[str, _Kind] = {
    "exclude_operators": (_names, "names with commas between them"),
    "exclude_nodes": _INTEGERS,
    "min_partition_size": _INTEGER,
    "max_delegated_partitions": _INTEGER,
}
KINDS: dict[str, _Kind] = {
    **dict.fromkeys(("device", "precision", "storage", "conv_variant", "cache_dir"), _TEXT),
    "float32_nodes": _INTEGERS,
    **dict.fromkeys(("fusion", "chaining", "vendor_kernels", "bake_sizes"), _BOOLEAN),
    **dict.fromkeys(("matrix_units", "use_tuning", "store_plans", "quick_start"), _BOOLEAN),
    "require_whole_graph": _BOOLEAN,
    **PARTITION_OPTIONS,
}


def parse_options(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Convert names and texts to keywords of `GpuDelegate`, which checks their values."""
    options = {}
    for name, text in pairs:
        if name not in KINDS:
            raise InputError(f"unknown option {name!r}; the options are {one_of(KINDS)}")
        convert, wanted = KINDS[name]
        try:
            options[name] = convert(text)
        except (KeyError, ValueError):
            raise InputError(f"{name} takes {wanted}, not {text!r}") from None
    return options


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    pairs = []
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"an option is written NAME=VALUE, not {assignment!r}")
        pairs.append((name, text))
    return parse_options(pairs)


def options_from_environment() -> dict[str, Any]:
    try:
        return parse_assignments(shlex.split(os.environ.get(OPTIONS_VARIABLE, "")))
    except (InputError, ValueError) as error:
        raise InputError(f"{OPTIONS_VARIABLE}: {error}") from None
