"""Holds the options of the patch, and passes them on to the processes that this one starts."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cl_delegate.delegate.text_options import KINDS, PARTITION_OPTIONS, options_from_environment
from cl_delegate.errors import InputError, one_of
from cl_delegate.options import make_options

# startup/sitecustomize.py reads this variable too.
_VARIABLE = "_CL_DELEGATE_PATCH"
_STARTUP_FOLDER = str(Path(__file__).absolute().with_name("startup"))
_DELEGATE_ONLY = {*PARTITION_OPTIONS, "require_whole_graph"}

options: dict[str, Any] = {}  # Keywords of `GpuDelegate`.
is_verbose = False


def update(given: Mapping[str, Any], verbose: bool) -> None:
    """Check the options, and add them to those from the environment and from earlier calls."""
    global is_verbose
    inherited = json.loads(os.environ.get(_VARIABLE) or "{}")
    chosen = inherited.get("options", {}) | options
    variable = options_from_environment()
    # The parent's options overrule the variable, unless that has changed since.
    chosen = variable | chosen if variable == inherited.get("variable") else chosen | variable
    chosen |= given
    if unknown := sorted(chosen.keys() - {*KINDS, "on_progress"}):
        raise InputError(f"unknown option {one_of(unknown)}; the options are {one_of(KINDS)}")
    checked = make_options(**_without_partitions(chosen))
    for name in chosen.keys() & {"cache_dir", "float32_nodes"}:
        chosen[name] = getattr(checked, name)  # A worker may have another working folder.
    if chosen.get("storage") is not None:
        chosen["storage"] = getattr(checked.storage, "name", None)
    if chosen.keys() & PARTITION_OPTIONS.keys():
        from cl_delegate.delegate.gpu_delegate import check_partition_options  # Slow to import.

        check_partition_options(
            **{name: chosen[name] for name in chosen.keys() & PARTITION_OPTIONS}
        )
    options.update(chosen)
    is_verbose = is_verbose or verbose or inherited.get("verbose", False)
    _export(variable)


def load_options() -> dict[str, Any]:
    return _without_partitions(options)


def leaves_nodes_to_litert() -> bool:
    limits = {name: options.get(name) for name in PARTITION_OPTIONS}
    excludes = limits["exclude_operators"] or limits["exclude_nodes"]
    return bool(excludes or (limits["min_partition_size"] or 1) > 1)


def _without_partitions(chosen: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in chosen.items() if name not in _DELEGATE_ONLY}


def _export(variable: Mapping[str, Any]) -> None:
    portable = {name: value for name, value in options.items() if name != "on_progress"}
    if not isinstance(portable.get("device"), int | str | None):
        del portable["device"]  # A pyopencl object means nothing in another process.
    record = {
        "options": portable,
        "variable": variable,
        "verbose": is_verbose,
        "prefix": sys.prefix,
    }
    os.environ[_VARIABLE] = json.dumps(record, default=_as_json)
    paths = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    others = [path for path in paths if path != _STARTUP_FOLDER]
    os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP_FOLDER, *others])


def _as_json(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return int(value) if hasattr(value, "__int__") and not hasattr(value, "__len__") else [*value]
