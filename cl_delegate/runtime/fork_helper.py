"""Runs models for a forked child, in which OpenCL does not work, in a fresh process of its own.

The child sends each graph once, and then arrays. The helper ends when the child does.
"""

from __future__ import annotations

import dataclasses
import itertools
import multiprocessing
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.errors import DeviceError, fork_error
from cl_delegate.graph import Graph, Shape
from cl_delegate.options import Options
from cl_delegate.runtime.fork_state import StateCodec
from cl_delegate.runtime.state import State
from cl_delegate.runtime.tensor import Tensor

_START = "import sys; from cl_delegate.runtime.fork_worker import serve; serve(int(sys.argv[1]))"
_numbers = itertools.count()


class _Helper:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.graphs: set[tuple[int, int]] = set()  # Those that it has, by session and number.
        self.closed_sessions: list[int] = []
        self.connection, theirs = multiprocessing.Pipe()
        with theirs:
            # Not multiprocessing, whose daemonic workers may have no children.
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno())],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # So that Ctrl-C is left to the program.
            )


_helpers: list[_Helper] = []  # At most one.
_starting = threading.Lock()


def _forget_the_parents_helper() -> None:
    global _starting
    _starting = threading.Lock()
    while _helpers:
        _helpers.pop().connection.close()


os.register_at_fork(after_in_child=_forget_the_parents_helper)


def _note_closed(session: int) -> None:
    for helper in _helpers:
        helper.closed_sessions.append(session)


def _exchange(connection: Connection, request: tuple[Any, ...]) -> tuple[Any, Exception | None]:
    try:
        connection.send(request)
        reply: tuple[Any, Exception | None] = connection.recv()
    except (EOFError, OSError):
        raise DeviceError("the process that runs this fork's models has ended") from None
    return reply


class ForkedSession:
    """Stands in for a `Session` in a forked child. Its state stays in the child, as arrays."""

    def __init__(self, options: Options, state: State) -> None:
        self.state = state
        self._options = dataclasses.replace(options, on_progress=None)
        self._number = next(_numbers)
        self._graphs: dict[Graph, tuple[int, StateCodec]] = {}
        weakref.finalize(self, _note_closed, self._number)

    def shapes_for(self, graph: Graph, shapes: Sequence[Shape]) -> tuple[Any, Any]:
        outputs, tensors = self._call("shapes_for", graph, list(shapes))
        return outputs, tensors

    def run(self, graph: Graph, inputs: Sequence[Any]) -> list[NDArray[Any]]:
        results: list[NDArray[Any]] = self._call("run", graph, list(map(np.asarray, inputs)))
        return results

    def _call(self, method: str, graph: Graph, argument: list[Any]) -> Any:
        if any(isinstance(content, Tensor) for content in self.state.values()):
            raise fork_error("so the state that the model's earlier runs left there is lost")
        with _starting:
            if not _helpers:
                _helpers.append(_Helper())
            helper = _helpers[0]
        with helper.lock:
            closed, helper.closed_sessions = helper.closed_sessions, []
            if graph not in self._graphs:
                self._graphs[graph] = len(self._graphs), StateCodec(graph)
            number, codec = self._graphs[graph]
            key = self._number, number
            news = None if key in helper.graphs else (self._options, graph)
            request = closed, key, news, method, argument, codec.pack(self.state)
            try:
                reply, error = _exchange(helper.connection, request)
            except BaseException:  # Its next reply would be to this request, so it is replaced.
                _helpers.clear()
                helper.process.kill()
                helper.process.wait()
                raise
            helper.graphs.add(key)
            if error is not None:
                raise error
            result, state = reply
            self.state.update(codec.unpack(state))
        return result
