"""Carries a model's variables between a forked child and its helper process.

A variable's key may refer to a `Value` or a `Graph`, of which each process has its own copy. Such
an object travels as its position in a list that both make in the same way.
"""

from __future__ import annotations

import contextlib
import io
import pickle
from collections.abc import Hashable
from typing import Any

import numpy as np

from cl_delegate.graph import Graph, Value
from cl_delegate.runtime.state import State

Packed = list[tuple[bytes, Any]]


class StateCodec:
    def __init__(self, graph: Graph) -> None:
        graphs = [graph]
        members: dict[Graph | Value, None] = {graph: None}
        for caller in graphs:
            members |= dict.fromkeys((*caller.inputs, *caller.outputs))
            for node in caller.nodes:
                graphs += [callee for callee in node.callees if callee not in members]
                members |= dict.fromkeys((*node.operands, *node.outputs, *node.callees))
        self._members = list(members)
        self._positions = {member: position for position, member in enumerate(members)}

    def pack(self, state: State) -> Packed:
        """Return the variables that the graph can use, on the host."""
        packed = []
        for key, content in state.items():
            with contextlib.suppress(KeyError):  # It belongs to another graph.
                packed.append((self._encode(key), np.asarray(content)))
        return packed

    def unpack(self, packed: Packed) -> dict[Hashable, Any]:
        return {self._decode(key): content for key, content in packed}

    def _encode(self, key: Hashable) -> bytes:
        positions = self._positions

        class Pickler(pickle.Pickler):
            def persistent_id(self, item: Any) -> int | None:
                return positions[item] if isinstance(item, Graph | Value) else None

        Pickler(file := io.BytesIO()).dump(key)
        return file.getvalue()

    def _decode(self, encoded: bytes) -> Hashable:
        members = self._members

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, position: int) -> Any:
                return members[position]

        key: Hashable = Unpickler(io.BytesIO(encoded)).load()
        return key
