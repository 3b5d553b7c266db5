"""Keeps everything that a queued command uses alive until that command has finished.

OpenCL promises this for memory objects, but PoCL frees the image of an image buffer early, and no
driver can keep the Python array under a USE_HOST_PTR buffer. So whoever enqueues a command and does
not wait for it goes through `enqueue_holding`. Owners may then drop their objects at any time.
"""

import collections
import contextlib
import ctypes
import threading
from collections.abc import Callable
from typing import Any

import pyopencl

from cl_delegate.driver import process

_COMPLETE = pyopencl.command_execution_status.COMPLETE  # A failed command's status is below it.

# For each in-order queue with unfinished commands, their events and objects, the oldest first.
_held: dict[pyopencl.CommandQueue, collections.deque[tuple[pyopencl.Event, object]]] = {}
_lock = threading.RLock()


def enqueue_holding(
    queue: pyopencl.CommandQueue, objects: object, enqueue: Callable[[], pyopencl.Event | None]
) -> pyopencl.Event:
    """Call `enqueue`, and hold `objects` until the queue has passed the commands so far.

    `enqueue` returns the event of its last command, if it has one.
    """
    try:
        event = enqueue() or pyopencl.enqueue_marker(queue)
        _hold(queue, event, objects)
    except BaseException:  # Some of the commands may be in the queue.
        with contextlib.suppress(pyopencl.Error):
            _hold(queue, pyopencl.enqueue_marker(queue), objects)
        raise
    return event


def _hold(queue: pyopencl.CommandQueue, event: pyopencl.Event, objects: object) -> None:
    with _lock:
        _held.setdefault(queue, collections.deque()).append((event, objects))


def release_finished() -> None:
    """Drop the objects of finished commands. It never waits for the device."""
    lock: Any = _lock
    # A signal handler or a finalizer may have interrupted this function, or a fork copied its lock.
    if not _held or lock._is_owned() or not process.owns_driver():  # noqa: SLF001
        return
    finished = []  # Dropped outside the lock, since that may run a user's finalizer.
    with lock:
        for queue, commands in list(_held.items()):
            while commands and _has_finished(commands[0][0]):
                finished.append(commands.popleft())
            if not commands:
                del _held[queue]


def _has_finished(event: pyopencl.Event) -> bool:
    try:
        return event.command_execution_status <= _COMPLETE
    except pyopencl.Error:  # The context is lost.
        return True


def flush_unfinished() -> int:
    """Submit the commands that still hold objects, and return the number of their queues."""
    release_finished()
    for queue in list(_held):
        with contextlib.suppress(pyopencl.Error):
            queue.flush()
    return len(_held)


def keep_for_ever() -> None:
    """Keep the interpreter's exit from freeing what unfinished commands use."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_held))


def depend_on(view: Any, memory: pyopencl.MemoryObjectHolder) -> None:
    """Make a sub-buffer or an image hold the object under it, and so that object's host array."""
    view._underlying_memory = memory  # noqa: SLF001
    vars(memory)["_has_had_views"] = True


def has_had_views(memory: pyopencl.MemoryObjectHolder) -> bool:
    return "_has_had_views" in vars(memory)


def parent_of(buffer: Any) -> Any:
    """Return the buffer that a sub-buffer is a part of, or None for a whole buffer."""
    parent = buffer.associated_memobject
    if parent is not None:
        depend_on(parent, buffer)  # It is a new Python object, which knows of no host array.
    return parent


def lies_in_host_array(memory: pyopencl.MemoryObjectHolder) -> bool:
    return bool(memory.flags & pyopencl.mem_flags.USE_HOST_PTR)
