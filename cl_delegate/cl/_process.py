"""Readies a process for the driver, and keeps a forked child away from it."""

import atexit
import importlib
import os
import shutil
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import pyopencl

from cl_delegate.errors import DeviceError

_owner: int | None = None
_lock = threading.Lock()


def claim_driver() -> None:
    """Precedes any use of the driver, and any lock: a fork copies locks as they are held."""
    global _owner
    if _owner is None:
        with _lock:
            if _owner is None:
                _keep_launch_stubs_in_memory()
                _give_pocl_a_writable_cache()
                _owner = os.getpid()
    if _owner != os.getpid():
        raise DeviceError(
            "OpenCL does not survive a fork, and this process's parent has used it. Start workers "
            "with the 'spawn' method, and load the model in each."
        )


class _Stubs(dict[Any, Any]):
    store_if_not_present = dict.setdefault


def _keep_launch_stubs_in_memory() -> None:
    """pyopencl unpickles one for each kernel, from a database that may be damaged or read-only."""
    package = vars(pyopencl)
    setting, package["_PYOPENCL_NO_CACHE"] = package.get("_PYOPENCL_NO_CACHE", False), True
    try:
        vars(importlib.import_module("pyopencl.invoker"))["invoker_cache"] = _Stubs()
    finally:
        package["_PYOPENCL_NO_CACHE"] = setting


def _give_pocl_a_writable_cache() -> None:
    """Without one it lists no device, or fails every build."""
    if sys.platform == "win32" or os.environ.get("POCL_CACHE_DIR"):
        return
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(caches, "pocl", "kcache")
    nearest = next(filter(os.path.exists, (folder, *folder.parents)), folder)
    if os.path.isdir(nearest) and os.access(nearest, os.W_OK):
        return
    try:
        temporary = os.environ["POCL_CACHE_DIR"] = tempfile.mkdtemp(prefix="cl-delegate-pocl-")
    except OSError:
        return  # Other drivers need none.
    atexit.register(_remove_unless_forked, temporary)


def _remove_unless_forked(folder: str) -> None:
    if os.getpid() == _owner:
        shutil.rmtree(folder, ignore_errors=True)
