"""Errors that are both this package's and the type that LiteRT raises in the same case."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from cl_delegate.errors import Error


@functools.cache
def _also(ours: Any, builtin: Any) -> type[Error]:
    """Make a subclass of both errors. Pickle cannot find it by name, so it stores the bases."""

    def reduce(error: Error) -> tuple[Any, ...]:
        return _combined_error, (ours, builtin, error.args), vars(error)

    members = {"__module__": ours.__module__, "__reduce__": reduce}
    return type(ours.__name__, (ours, builtin), members)


def _combined_error(ours: Any, builtin: Any, arguments: tuple[Any, ...]) -> Error:
    return _also(ours, builtin)(*arguments)


def also(builtin: type[Exception], error: Error) -> Error:
    """Return an equal error that is also a `builtin`, unless it already has a type of LiteRT's."""
    if isinstance(error, ValueError | RuntimeError):
        return error
    return _combined_error(type(error), builtin, error.args)


@contextlib.contextmanager
def raising(builtin: type[Exception]) -> Iterator[None]:
    """Re-raise each `Error` as one that is also a `builtin`. This is too slow for `invoke`."""
    try:
        yield
    except Error as error:
        raise also(builtin, error) from error.__cause__
