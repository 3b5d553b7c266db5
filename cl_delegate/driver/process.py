"""Starts the driver in a process, beside Python's own work and without harm to its signals.

Listing the platforms and opening a GPU each take as long as importing pyopencl, which holds the
interpreter's lock during both. Through ctypes a thread does not, so this module needs no pyopencl.
"""

import atexit
import ctypes
import functools
import importlib.machinery
import importlib.util
import os
import re
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from cl_delegate.errors import fork_error

_GPU, _DEVICE_NAME, _MAX_HANDLES = 1 << 2, 0x102B, 64

_Result = TypeVar("_Result")
_COMPILER_LIBRARY = re.compile(rb"(pocl|llvm|clang|opencl|intelocl)[^/]*$", re.IGNORECASE)
# Room for a sigset_t, a struct sigaction or a Dl_info. The last two begin with the field we need.
_CRecord = ctypes.c_void_p * 32

_owner: int | None = None
_last_exit_steps: list[Callable[[], object]] = []
_lock = threading.RLock()
_listing: threading.Thread | None = None
_latest: threading.Thread | None = None
_contexts: dict[int, int | None] = {}  # By the addresses of their devices.


def claim() -> None:
    """Record this process as the driver's owner, or raise if it is a fork of the owner."""
    global _owner
    if _owner is None:
        with _lock:
            if _owner is None:
                _give_pocl_a_writable_cache()
                _owner = os.getpid()
                atexit.register(lambda _: None, _AfterExitHandlers())
                at_very_end(_await_start)
    if _owner != os.getpid():
        raise fork_error("so only a model that is already loaded can run here, on arrays")


def owns_driver() -> bool:
    return os.getpid() == _owner


def is_fork_of_owner() -> bool:
    return _owner is not None and _owner != os.getpid()


def at_very_end(step: Callable[[], object]) -> None:
    """Register `step` to run at exit, after every `atexit` handler. The latest runs first."""
    _last_exit_steps.append(step)


class _AfterExitHandlers:
    """Runs the last exit steps when `atexit` drops its handlers' arguments.

    That happens after all handlers and before threads are ended. An ordinary handler would run
    before those registered earlier, which may still use a model.
    """

    def __del__(self) -> None:
        while _last_exit_steps and owns_driver():
            _last_exit_steps.pop()()


def keeping_signal_handlers(call: Callable[[], _Result]) -> _Result:
    """Call the driver, and put back the signal handlers that its compiler replaced.

    LLVM installs its own once, at PoCL's start or at a first build. They swallow SIGUSR1, and
    delete the files of a running build at other signals. SIGFPE stays with the driver, which
    needs it to survive a kernel's division by zero.
    """
    if sys.platform != "linux":
        return call()
    before = {n: _signal_action(n) for n in range(1, 32) if n != signal.SIGFPE}
    try:
        return call()
    finally:
        for number, action in before.items():
            handler = _signal_action(number)[0]
            if handler != action[0] and _belongs_to_compiler(handler):
                _libc().sigaction(number, action, None)


def with_signals_blocked(call: Callable[[], _Result]) -> _Result:
    """Call the driver so that the threads and programs that it starts inherit blocked signals.

    A terminal sends Ctrl-C to PoCL's linker too, and PoCL aborts the process if a link fails.
    """
    if sys.platform != "linux":
        return call()
    # Python's own pthread_sigmask runs handlers, whose exception could leave the signals blocked.
    libc, blocked, before = _libc(), _CRecord(), _CRecord()
    for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM"):
        libc.sigaddset(blocked, getattr(signal, name))
    libc.pthread_sigmask(signal.SIG_BLOCK, None, before)
    try:
        libc.pthread_sigmask(signal.SIG_BLOCK, blocked, None)
        return call()
    finally:
        libc.pthread_sigmask(signal.SIG_SETMASK, before, None)


def sparing_signals(start: Callable[[], _Result]) -> _Result:
    """Make a call that may start a driver, and leave the process's signals as they were."""
    return with_signals_blocked(lambda: keeping_signal_handlers(start))


@functools.cache
def _libc() -> ctypes.PyDLL:
    return ctypes.PyDLL(None)  # type: ignore[arg-type, unused-ignore]  # Its calls keep the GIL.


def _signal_action(number: int) -> "ctypes.Array[ctypes.c_void_p]":
    action = _CRecord()
    _libc().sigaction(number, None, action)
    return action


def _belongs_to_compiler(handler: int | None) -> bool:
    """Tell the driver's handlers from one that the program has installed in the meantime."""
    library = _CRecord()
    path = library[0] if _libc().dladdr(ctypes.c_void_p(handler), library) else None
    return bool(path and _COMPILER_LIBRARY.search(ctypes.string_at(path)))


def begin_start(may_open_gpu: Callable[[], bool]) -> None:
    """Start loading the drivers in a thread, and opening a GPU if all GPUs are the same model."""
    global _listing
    if _owner is not None:
        return claim()
    with _lock:
        is_first = _owner is None
        claim()
        if is_first and (library := linked_loader()):
            _listing = _after_the_others(lambda: _handles(library.clGetPlatformIDs))
            if may_open_gpu():
                gpus: list[int] = []
                _listing = _after_the_others(lambda: gpus.extend(_gpus_if_alike(library)))
                _after_the_others(lambda: _open(library, gpus[0]) if gpus else None)


def await_listing() -> None:
    """Wait for the background listing of devices.

    Call this before listing them again: PoCL hands a second thread devices that the first is still
    creating.
    """
    with _lock:
        listing = _listing
    if listing is not None:
        listing.join()


def begin_context(device: int) -> None:
    """Start creating a context for the device at that address, in a thread."""
    if library := linked_loader():
        _after_the_others(lambda: _open(library, device))


def context_of(device: int) -> int | None:
    """Wait for the context that `begin_context` started, and return its address or None."""
    _await_start()
    return _contexts.get(device)


def _await_start() -> None:
    if _latest is not None:
        _latest.join()


def _after_the_others(work: Callable[[], object]) -> threading.Thread:
    """Run `work` in a new thread, once all earlier background work has finished."""
    global _latest

    def after_earlier(earlier: threading.Thread | None) -> None:
        if earlier is not None:
            earlier.join()
        sparing_signals(work)

    with _lock:
        # No daemon: a driver may crash if the process ends under it.
        thread = threading.Thread(None, after_earlier, "cl-delegate-start", [_latest], daemon=False)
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
def linked_loader() -> ctypes.CDLL | None:
    """Load pyopencl's extension with ctypes, to reach the OpenCL loader that it links."""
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
    """Give PoCL a temporary cache if its own is read-only, since it cannot work without one."""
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
    at_very_end(lambda: shutil.rmtree(temporary, ignore_errors=True))
