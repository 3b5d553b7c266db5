"""Turns a lack of host memory into a `DeviceError` that holds no memory itself.

Whoever handles the error may go on with a smaller model or input.
"""

import functools
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from cl_delegate.errors import DeviceError, Error

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def freeing_on_failure(allocate: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Decorate a function so that its errors keep none of its local variables alive."""

    @functools.wraps(allocate)
    def guarded(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        try:
            return allocate(*arguments, **keywords)
        except (Error, MemoryError, KeyboardInterrupt) as error:  # A bug's frames are left.
            for failure in filter(None, (error, error.__cause__)):
                traceback.clear_frames(failure.__traceback__)
            if isinstance(error, MemoryError):
                cause = f"the host has too little memory: {error}"
                raise DeviceError(cause) from None
            raise

    return guarded
