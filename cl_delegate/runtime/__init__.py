"""Runs models and eager operators, and holds their data on the device."""

from typing import Any

from cl_delegate.runtime import tensor_operators


def _eager_function(name: str) -> Any:
    from cl_delegate.runtime.eager import functions  # Slow to import: it needs the compiler.

    return getattr(functions, name)


tensor_operators.find_function = _eager_function
