"""Keeps daemon threads out of the driver while the process ends.

Python ends a daemon thread when it next asks for the GIL, and inside pyopencl that aborts the
process. So the exit waits for the calls that are under way, and daemon threads make no new ones.
"""

import threading
import time
from typing import Any

from cl_delegate.driver import lifetime

# A kernel may never end, and a queue may wait for an event that nobody sets.
_EXIT_TIMEOUT_SECONDS = 30.0

_callers: list[int] = []  # The thread of each call that is under way.
_exiting_thread: int | None = None


class _DriverCall:
    """Surrounds calls of pyopencl. It may be nested, and must not surround a user's code."""

    def __enter__(self) -> None:
        _callers.append(threading.get_ident())
        if _exiting_thread is not None:
            _stop_if_daemon()

    def __exit__(self, *exception: object) -> None:
        if _exiting_thread is not None:
            _stop_if_daemon()
        _callers.remove(threading.get_ident())


driver_call = _DriverCall()


def _stop_if_daemon() -> None:
    thread = threading.get_ident()
    if thread != _exiting_thread and threading.current_thread().daemon:
        while thread in _callers:
            _callers.remove(thread)
        threading.Event().wait()


def is_abandoned(lock: Any) -> bool:
    """Return whether the process is ending and another thread holds the lock, perhaps for ever."""
    if _exiting_thread != threading.get_ident():
        return False
    if is_free := lock.acquire(blocking=False):
        lock.release()
    return not is_free


def would_deadlock(lock: Any) -> bool:
    """Return whether waiting for an `RLock` would be unsafe in this thread.

    A signal handler, a finalizer or a progress callback may run in the thread that holds it.
    """
    is_ours = bool(lock._is_owned())  # noqa: SLF001
    return is_ours or (_exiting_thread is not None and is_abandoned(lock))


def leave_driver() -> None:
    """Stop daemon threads at their next call, and wait for the driver to become idle.

    Queued work counts too: PoCL compiles at a kernel's first launch, and an exit destroys its
    compiler.
    """
    global _exiting_thread
    _exiting_thread = threading.get_ident()
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        if set(_callers) <= {_exiting_thread} and lifetime.flush_unfinished() == 0:
            return
        time.sleep(0.002)
    lifetime.keep_for_ever()
