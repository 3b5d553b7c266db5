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

_GPU, _DEVICE_NAME, _MAX_HANDLES = 1 << 2, 0x102B, 64

_owner: int | None = None
_lock = threading.RLock()
_listing: threading.Thread | None = None
_latest: threading.Thread | None = None
_contexts: dict[int, int | None] = {}  # By the addresses of their devices.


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


def begin_start(may_open_gpu: Callable[[], bool]) -> None:
    """Loads the drivers, unless that is done; and opens a GPU, if all of them are alike."""
    global _listing
    if _owner is not None:
        return claim()
    with _lock:
        is_first = _owner is None
        claim()
        if is_first and (library := _library()):
            _listing = _after_the_others(lambda: _handles(library.clGetPlatformIDs))
            if may_open_gpu():
                gpus: list[int] = []
                _listing = _after_the_others(lambda: gpus.extend(_gpus_if_alike(library)))
                _after_the_others(lambda: _open(library, gpus[0]) if gpus else None)


def await_listing() -> None:
    """Precedes any other: PoCL hands a second thread devices that the first is still making."""
    with _lock:
        listing = _listing
    if listing is not None:
        listing.join()


def begin_context(device: int) -> None:
    if library := _library():
        _after_the_others(lambda: _open(library, device))


def context_of(device: int) -> int | None:
    """The one that was begun, once it is ready. If that failed, pyopencl can say why."""
    if _latest is not None:
        _latest.join()
    return _contexts.get(device)


def _after_the_others(work: Callable[[], object]) -> threading.Thread:
    global _latest

    def in_turn(earlier: threading.Thread | None) -> None:
        if earlier is not None:
            earlier.join()
        work()

    with _lock:
        # No daemon: a driver may crash if the process ends under it.
        thread = threading.Thread(None, in_turn, "cl-delegate-start", [_latest], daemon=False)
        thread.start()
        _latest = thread
    return thread


def _handles(query: Callable[..., int], *subject: object) -> list[ctypes.c_void_p]:
    found, count = (ctypes.c_void_p * _MAX_HANDLES)(), ctypes.c_uint32()
    failed = query(*subject, _MAX_HANDLES, found, ctypes.byref(count))
    return [] if failed else list(map(ctypes.c_void_p, found[: count.value]))


def _gpus_if_alike(library: ctypes.CDLL) -> list[int]:
    gpus = [
        gpu
        for platform in _handles(library.clGetPlatformIDs)
        for gpu in _handles(library.clGetDeviceIDs, platform, ctypes.c_uint64(_GPU))
    ]
    names = [ctypes.create_string_buffer(256) for _ in gpus]
    for gpu, name in zip(gpus, names, strict=True):
        if library.clGetDeviceInfo(gpu, _DEVICE_NAME, ctypes.c_size_t(len(name)), name, None):
            return []
    are_alike = len({name.value for name in names}) == 1
    return [gpu.value for gpu in gpus if gpu.value and are_alike]


def _open(library: ctypes.CDLL, device: int) -> None:
    if device not in _contexts:
        create, devices = library.clCreateContext, ctypes.pointer(ctypes.c_void_p(device))
        create.restype = ctypes.c_void_p
        _contexts[device] = create(None, 1, devices, None, None, None)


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
