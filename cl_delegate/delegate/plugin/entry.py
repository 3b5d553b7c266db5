"""The functions that plugin.c calls.

Users keep copies of the built library, so this module's name and the arguments of `create` and
`destroy` must never change.
"""

from __future__ import annotations

import os
import sys
import weakref
from types import FrameType
from typing import Any

from cl_delegate.delegate import abi, bridge
from cl_delegate.delegate.abi import ffi
from cl_delegate.delegate.attachment import Attachment, Decision
from cl_delegate.delegate.gpu_delegate import GpuDelegate, attach, detach_all
from cl_delegate.delegate.self_check import require_known_abi, require_known_tensors
from cl_delegate.delegate.stock import loaded_runtimes
from cl_delegate.delegate.text_options import options_from_environment, parse_options

_plugins: dict[int, _Plugin] = {}  # By the address of their TfLiteDelegate.


class _Plugin:
    """A `GpuDelegate` behind one TfLiteDelegate, which the host may give to many interpreters."""

    def __init__(self, delegate: GpuDelegate) -> None:
        self.delegate = delegate
        self.pointer = bridge.native_delegate(self._answer)
        self._attachments = weakref.WeakValueDictionary[int, Attachment]()

    def _answer(self, context: Any) -> Decision:
        caller = _litert_caller()
        if caller is None:
            require_known_tensors(context)
        else:
            require_known_abi(caller.f_globals["__name__"])
        interpreter = abi.interpreter_identity(context)
        attachment = self._attachments.get(interpreter) or attach(self.delegate, caller)
        self._attachments[interpreter] = attachment
        return attachment.answer(context)


def _litert_caller() -> FrameType | None:
    """Return the frame of LiteRT's Python code that has called in, or None if C code has."""
    frame: FrameType | None = sys._getframe(1)  # noqa: SLF001
    while frame and frame.f_globals.get("__name__") in (__name__, bridge.__name__):
        frame = frame.f_back
    return frame if frame and frame.f_globals.get("__name__") in loaded_runtimes() else None


def create(keys: int, values: int, count: int) -> int:
    """Return the address of a new TfLiteDelegate, given those of two arrays of C strings."""
    if caller := _litert_caller():
        require_known_abi(caller.f_globals["__name__"])
    texts = zip(_strings(keys, count), _strings(values, count), strict=True)
    plugin = _Plugin(GpuDelegate(**options_from_environment() | parse_options(texts)))
    _plugins[plugin.pointer] = plugin
    return plugin.pointer


def destroy(address: int) -> None:
    if plugin := _plugins.pop(address, None):
        detach_all(plugin.delegate)


def gpu_delegate_behind(delegate: Any) -> GpuDelegate | None:
    """Return the `GpuDelegate` of an item of `experimental_delegates`, or None if it has none."""
    if isinstance(delegate, GpuDelegate):
        return delegate
    plugin = _plugins.get(getattr(delegate, "_delegate_ptr", 0))  # From LiteRT's `load_delegate`.
    return plugin.delegate if plugin else None


def _strings(address: int, count: int) -> list[str]:
    pointers = ffi.cast("char**", address)
    return [os.fsdecode(ffi.string(pointers[i])) if pointers[i] else "" for i in range(count)]
