"""Keeps a forked child from harming its parent through what it inherits.

A child must not release the driver's objects, which would be a call of the driver. And a driver
either shares pinned memory with a child, whose writes would then change the parent's tensors, or
leaves it out of the child.
"""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol


class PinnedMemoryHolder(Protocol):
    def copy_for_fork(self) -> Callable[[], object]:
        """Copy the pinned arrays, and return a function that makes the holder use the copies."""


count = 0  # The forks of this process so far.
_kept: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_holders: weakref.WeakValueDictionary[int, PinnedMemoryHolder] = weakref.WeakValueDictionary()
# For each thread that is forking, the objects that its child keeps, and what the child must call.
_bequests: dict[int, tuple[list[Any], list[Callable[[], object]]]] = {}


def keep_in_children(item: object) -> None:
    """Make an object that holds the driver's memory last for ever in a forked child."""
    _kept[id(item)] = item


def copy_for_children(holder: PinnedMemoryHolder) -> None:
    if id(holder) not in _holders:
        _holders[id(holder)] = holder


def _alive(items: weakref.WeakValueDictionary[int, Any]) -> list[Any]:
    """List the items, which unlike a loop is safe while another thread adds one."""
    return [item for reference in items.valuerefs() if (item := reference()) is not None]


def _before_fork() -> None:
    global count
    count += 1
    steps = [holder.copy_for_fork() for holder in _alive(_holders)]
    _bequests[threading.get_ident()] = _alive(_kept), steps


def _in_parent() -> None:
    _bequests.pop(threading.get_ident(), None)


def _in_child() -> None:
    kept, steps = _bequests.pop(threading.get_ident(), ([], []))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
    _holders.clear()
    for step in steps:
        step()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
