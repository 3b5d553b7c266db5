"""Finds LiteRT's own interpreters, which the launcher may have replaced with this package's."""

import importlib
import sys
from typing import Any

RUNTIMES = (
    "ai_edge_litert.interpreter",
    "tflite_runtime.interpreter",
    "tensorflow.lite.python.interpreter",
)
# The attribute in which a patched module keeps what was replaced. A stand-in's is empty.
REPLACED = "_replaced_by_cl_delegate"


def loaded_runtimes() -> list[str]:
    """Return the modules of `RUNTIMES` that have been imported, and are really installed."""
    return [
        name
        for name in RUNTIMES
        if (module := sys.modules.get(name)) and getattr(module, REPLACED, True)
    ]


def stock(module_name: str, name: str = "Interpreter") -> Any:
    """Import a class or a function as LiteRT defines it. Raise ImportError if it is absent."""
    module = importlib.import_module(module_name)
    found = getattr(module, REPLACED, vars(module)).get(name)
    if found is None:
        raise ImportError(f"{module_name} is not installed")
    return found
