"""Which process may use the driver, and calls into it that run beside Python's own work.

Listing the platforms and opening a GPU each take as long as importing pyopencl, which holds the
interpreter's lock during both. Through ctypes a thread does not, so this module needs no pyopencl.
"""

import atexit
import ctypes
import functools
import importlib.machinery
import importlib.util
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from cl_delegate.errors import DeviceError

_owner: int | None = None
_lock = threading.Lock()
_listing: threading.Thread | None = None


def claim() -> None:
    """The first process to use the driver keeps it."""
    global _owner
    if _owner is None:
        with _lock:
            if _owner is None:
                _give_pocl_a_writable_cache()
                _owner = os.getpid()
    if _owner != os.getpid():
        raise DeviceError(
            "OpenCL does not survive a fork, and this process's parent has used it. Start workers "
            "with the 'spawn' method, and load the model in each."
        )


def begin_listing_platforms() -> None:
    """The first listing loads the drivers, and later ones are quick."""
    global _listing
    claim()
    with _lock:
        if _listing is None and (library := _library()):
            count = ctypes.pointer(ctypes.c_uint32())
            _listing = _started(lambda: library.clGetPlatformIDs(0, None, count))


def await_platforms() -> None:
    if _listing is not None:
        _listing.join()


def begin_context(device: int) -> Callable[[], int | None]:
    """Gives what waits for the context. If there is none, pyopencl will be able to say why."""
    if (library := _library()) is None:
        return lambda: None
    create, contexts = library.clCreateContext, list[int | None]()
    create.restype = ctypes.c_void_p
    devices = ctypes.pointer(ctypes.c_void_p(device))
    thread = _started(lambda: contexts.append(create(None, 1, devices, None, None, None)))

    def result() -> int | None:
        thread.join()
        return contexts.pop() if contexts else None

    return result


def _started(work: Callable[[], object]) -> threading.Thread:
    # No daemon: a driver may crash if the process ends under it.
    thread = threading.Thread(target=work, name="cl-delegate-start", daemon=False)
    thread.start()
    return thread


@functools.cache
def _library() -> ctypes.CDLL | None:
    """pyopencl's extension, through which the names of its own OpenCL loader are found."""
    package = importlib.util.find_spec("pyopencl")
    if package is None or package.origin is None:
        return None
    folder = os.path.dirname(os.path.abspath(package.origin))
    extension = importlib.machinery.PathFinder.find_spec("_cl", [folder])
    if extension is None or extension.origin is None:
        return None
    os.environ["PYOPENCL_HOME"] = folder  # As its import does, for the drivers that pip installs.
    try:
        library = ctypes.CDLL(extension.origin)
    except OSError:
        return None
    return library if hasattr(library, "clGetPlatformIDs") else None  # Not so on Windows.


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
