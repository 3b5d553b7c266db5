"""Prepares pyopencl for use in this process."""

import importlib
import threading
from typing import Any

import pyopencl

from cl_delegate.driver import process, shutdown

_is_ready = False
_lock = threading.RLock()


def claim_driver() -> None:
    """Prepare the driver once, and raise in a forked child.

    Call this before using the driver or taking a lock, since a fork copies locks that are held.
    """
    global _is_ready
    process.claim()
    if not _is_ready:
        with _lock:
            if not _is_ready:
                _keep_launch_stubs_in_memory()
                process.at_very_end(shutdown.leave_driver)
                _is_ready = True


class _Stubs(dict[Any, Any]):
    store_if_not_present = dict.setdefault


def _keep_launch_stubs_in_memory() -> None:
    """Keep pyopencl from unpickling launch stubs from a database that may be damaged."""
    package = vars(pyopencl)
    setting, package["_PYOPENCL_NO_CACHE"] = package.get("_PYOPENCL_NO_CACHE", False), True
    try:
        vars(importlib.import_module("pyopencl.invoker"))["invoker_cache"] = _Stubs()
    finally:
        package["_PYOPENCL_NO_CACHE"] = setting
