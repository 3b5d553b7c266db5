"""Runs LiteRT (TFLite) models on any GPU, through OpenCL.

The public interface is what `__all__` names, here and in `cl_delegate.cl`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cl_delegate.errors import DeviceError, Error, InputError, ModelError, UnsupportedError
from cl_delegate.options import Options, TensorStorageType

if TYPE_CHECKING:
    from cl_delegate import cl
    from cl_delegate.compiler.plan import Plan, PlannedOperation
    from cl_delegate.graph import Quantization
    from cl_delegate.runtime.inputs import TensorInfo
    from cl_delegate.runtime.model import Model, load
    from cl_delegate.runtime.tensor import Tensor, synchronize, tensor
    from cl_delegate.tflite.builder import ModelBuilder

__version__ = "0.1.0"

__all__ = [
    "DeviceError",
    "Error",
    "InputError",
    "Model",
    "ModelBuilder",
    "ModelError",
    "Options",
    "Plan",
    "PlannedOperation",
    "Quantization",
    "Tensor",
    "TensorInfo",
    "TensorStorageType",
    "UnsupportedError",
    "cl",
    "load",
    "synchronize",
    "tensor",
]

# Imported on first use, so that importing the package loads no OpenCL library.
_HOMES = {
    "Model": "runtime.model",
    "load": "runtime.model",
    "ModelBuilder": "tflite.builder",
    "Plan": "compiler.plan",
    "PlannedOperation": "compiler.plan",
    "Quantization": "graph",
    "Tensor": "runtime.tensor",
    "synchronize": "runtime.tensor",
    "tensor": "runtime.tensor",
    "TensorInfo": "runtime.inputs",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "cl":
            return importlib.import_module("cl_delegate.cl")
        if name not in _HOMES:
            raise AttributeError(f"module 'cl_delegate' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"cl_delegate.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
