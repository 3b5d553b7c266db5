"""Builds the modules that stand in for LiteRT's packages where those are not installed."""

from __future__ import annotations

import importlib
import importlib.machinery
from types import ModuleType
from typing import Any

from cl_delegate.delegate.op_resolver import OpResolverType
from cl_delegate.delegate.stock import REPLACED, RUNTIMES

_INTERPRETER_NAMES = ("Interpreter", "InterpreterWithCustomOps", "OpResolverType", "load_delegate")
_OPTION_NAMES = ("Options", "CpuOptions", "GpuOptions", "HardwareAccelerator")
_ENVIRONMENT_NAMES = ("Environment", "EnvironmentOptions")
_MODULES = {
    "tflite_runtime.interpreter": _INTERPRETER_NAMES,
    "ai_edge_litert.interpreter": _INTERPRETER_NAMES,
    "ai_edge_litert.compiled_model": (
        *("CompiledModel", "TensorBuffer"),
        *_OPTION_NAMES,
        *_ENVIRONMENT_NAMES,
    ),
    "ai_edge_litert.tensor_buffer": ("TensorBuffer",),
    "ai_edge_litert.options": _OPTION_NAMES,
    "ai_edge_litert.cpu_options": ("CpuOptions",),
    "ai_edge_litert.gpu_options": ("GpuOptions",),
    "ai_edge_litert.hardware_accelerator": ("HardwareAccelerator",),
    "ai_edge_litert.environment": _ENVIRONMENT_NAMES,
}
# The releases whose interfaces are copied, for programs that check a version.
_VERSIONS = {"tflite_runtime": "2.14.0", "ai_edge_litert": "2.4.1"}


def replacements_in(module_name: str) -> dict[str, Any]:
    """Return the classes that take the place of a module's own."""
    if module_name in RUNTIMES:
        from cl_delegate.patch.interpreter import interpreter_classes

        return interpreter_classes(module_name)
    from cl_delegate.patch.compiled_model import CompiledModel

    return {"CompiledModel": CompiledModel}


def interpreter_members(module_name: str) -> dict[str, Any]:
    from cl_delegate.patch.interpreter import load_delegate

    others = {"OpResolverType": OpResolverType, "load_delegate": load_delegate}
    return replacements_in(module_name) | others


def new_module(name: str, members: dict[str, Any]) -> ModuleType:
    module = ModuleType(name)
    _fill(module, members)
    return module


def spec_of(name: str) -> importlib.machinery.ModuleSpec | None:
    if name not in _VERSIONS and name not in _MODULES:
        return None
    loader: Any = _Loader()
    return importlib.machinery.ModuleSpec(name, loader, is_package=name in _VERSIONS)


class _Loader:
    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name in _VERSIONS:
            _fill(module, {"__version__": _VERSIONS[name]})
        elif name in RUNTIMES:
            _fill(module, interpreter_members(name))
        else:
            _fill(module, {member: _litert_2_class(member) for member in _MODULES[name]})


def _litert_2_class(name: str) -> Any:
    if name == "TensorBuffer":
        return importlib.import_module("cl_delegate.delegate.standalone.tensor_buffer").TensorBuffer
    home = "compiled_model" if name == "CompiledModel" else "litert_options"
    return getattr(importlib.import_module(f"cl_delegate.patch.{home}"), name)


def _fill(module: ModuleType, members: dict[str, Any]) -> None:
    def refuse(name: str) -> Any:
        raise AttributeError(
            f"{module.__name__.partition('.')[0]} is not installed, and cl-delegate's stand-in for "
            f"it has no {module.__name__}.{name}"
        )

    vars(module).update(members, __getattr__=refuse)
    setattr(module, REPLACED, {})
