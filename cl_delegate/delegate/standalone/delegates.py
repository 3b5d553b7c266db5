"""Loads and accepts delegates for the `Interpreter` that needs no LiteRT."""

from __future__ import annotations

import ctypes
import io
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cl_delegate.delegate.standalone.litert_errors import raising
from cl_delegate.delegate.text_options import options_from_environment, parse_options
from cl_delegate.errors import InputError, UnsupportedError
from cl_delegate.options import Options, make_options

if TYPE_CHECKING:
    from cl_delegate.delegate.gpu_delegate import GpuDelegate

# LiteRT raises OSError for a missing library and ValueError for one that fails. This is both.
_LOAD_FAILURE = io.UnsupportedOperation


def load_delegate(
    library: str | os.PathLike[str], options: Mapping[str, Any] | None = None
) -> GpuDelegate:
    """Return the delegate of the library at `plugin_path()`. Any other library needs LiteRT."""
    from cl_delegate.delegate.gpu_delegate import GpuDelegate

    with raising(_LOAD_FAILURE):
        try:
            is_ours = hasattr(ctypes.CDLL(os.fspath(library)), "cl_delegate_plugin_version")
        except OSError as error:
            raise InputError(f"cannot load the delegate: {error}") from None
        if not is_ours:
            raise UnsupportedError(f"{library} is another delegate's library, which needs LiteRT")
        texts = [(str(key), str(value)) for key, value in (options or {}).items()]
        return GpuDelegate(**options_from_environment() | parse_options(texts))


def options_of(delegates: Sequence[Any], keywords: Mapping[str, Any]) -> Options:
    """Return an interpreter's options, which come from its keywords or from its one delegate."""
    if not delegates:
        return make_options(**keywords)
    from cl_delegate.delegate.gpu_delegate import options_for_whole_model
    from cl_delegate.delegate.plugin.entry import gpu_delegate_behind

    ours = gpu_delegate_behind(delegates[0])
    if ours is None or len(delegates) > 1:
        raise UnsupportedError(
            "experimental_delegates can hold one delegate of cl-delegate. Others need LiteRT's "
            "own interpreter."
        )
    if keywords:
        raise InputError("give the options either to the delegate or to the interpreter")
    return options_for_whole_model(ours)
