"""Defines `patch_litert`, which hooks the imports of LiteRT's packages and imports none itself."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import logging
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from cl_delegate.delegate.stock import REPLACED, RUNTIMES
from cl_delegate.patch import absent_tensorflow, settings, stand_ins

_COMPILED_MODEL = "ai_edge_litert.compiled_model"
_PATCHED_MODULES = (*RUNTIMES, _COMPILED_MODEL)
_log = logging.getLogger("cl_delegate")


def patch_litert(*, verbose: bool = False, **options: Any) -> None:
    """Make LiteRT's interpreters run on the GPU, in this process and in those that it starts.

    Call it before the application's imports. The options are those of `GpuDelegate`, and add to
    those of CL_DELEGATE_OPTIONS and of earlier calls. `verbose` prints where each model runs.
    """
    settings.update(options, verbose)
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    is_tensorflow_installed = _is_installed("tensorflow")
    absent = {name for name in ("ai_edge_litert", "tflite_runtime") if not _is_installed(name)}
    sys.meta_path.insert(0, _Finder(absent))
    if not is_tensorflow_installed:
        absent_tensorflow.install()
    for name in _PATCHED_MODULES:
        if module := sys.modules.get(name):
            _replace_classes(module)
            _log.warning(
                "cl-delegate: %s was imported before patch_litert(). Code that has already "
                "imported a class from it stays on the CPU.",
                name,
            )
    lite = getattr(sys.modules.get("tensorflow"), "lite", None)
    if lite is not None and RUNTIMES[2] in sys.modules:
        lite.Interpreter = sys.modules[RUNTIMES[2]].Interpreter


def _is_installed(package: str) -> bool:
    if package in sys.modules:
        return sys.modules[package] is not None
    spec = importlib.util.find_spec(package)
    return spec is not None and spec.origin is not None  # Not a stray folder of that name.


def _replace_classes(module: ModuleType) -> None:
    replacements = stand_ins.replacements_in(module.__name__)
    setattr(module, REPLACED, dict(vars(module)))
    vars(module).update({name: item for name, item in replacements.items() if name in vars(module)})


class _Finder:
    """Supplies the packages that are absent, and changes the others' modules as they load."""

    def __init__(self, absent: set[str]) -> None:
        self._absent = absent

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] in self._absent:
            return stand_ins.spec_of(name)
        if name not in _PATCHED_MODULES:
            return None
        for finder in sys.meta_path:
            find = None if finder is self else getattr(finder, "find_spec", None)
            if find and (spec := find(name, path, target)):
                spec.loader = _PatchingLoader(spec.loader)
                found: importlib.machinery.ModuleSpec = spec
                return found
        return None


class _PatchingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _replace_classes(module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)
