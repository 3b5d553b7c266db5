"""Serves the requests that fork_helper.py sends from a forked child."""

from __future__ import annotations

import contextlib
from multiprocessing.connection import Connection
from typing import Any

from cl_delegate.errors import UnsupportedError
from cl_delegate.graph import Graph
from cl_delegate.ops.definition import CUSTOM_PREFIX
from cl_delegate.options import Options
from cl_delegate.runtime.fork_state import Packed, StateCodec
from cl_delegate.runtime.session import Session


class _Model:
    def __init__(self, options: Options) -> None:
        self.graphs: dict[int, tuple[Graph, StateCodec]] = {}
        self._options = options
        self._session: Session | None = None

    def call(self, method: str, number: int, argument: Any, state: Packed) -> tuple[Any, Packed]:
        """Call a method of the session with the child's state, and return the new state too."""
        session = self._session = self._session or Session(self._options)
        graph, codec = self.graphs[number]
        session.state.clear()
        session.state.update(codec.unpack(state))
        try:
            return getattr(session, method)(graph, argument), codec.pack(session.state)
        except UnsupportedError as error:
            if any(node.op.startswith(CUSTOM_PREFIX) for node in graph.nodes):
                reason = "an operator from register_operator cannot run in a forked worker"
                raise UnsupportedError(*error.reasons, reason) from None
            raise


def serve(descriptor: int) -> None:
    models: dict[int, _Model] = {}
    with Connection(descriptor) as connection, contextlib.suppress(EOFError, ConnectionError):
        while True:
            closed, (session, number), news, method, argument, state = connection.recv()
            for ended in closed:
                models.pop(ended, None)
            if news is not None:
                options, graph = news
                model = models.setdefault(session, _Model(options))
                model.graphs[number] = graph, StateCodec(graph)
            try:
                reply = models[session].call(method, number, argument, state)
            except Exception as error:
                connection.send((None, error))
            else:
                connection.send((reply, None))
