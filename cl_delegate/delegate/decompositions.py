"""The decompositions of LiteRT's composite nodes, read from the interpreter's model file.

LiteRT does not tell a delegate a subgraph's inputs and outputs, so only the file has them.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from cl_delegate.errors import Error
from cl_delegate.graph import Graph
from cl_delegate.ops.stateful.control import COMPOSITE
from cl_delegate.tflite.reader import read_network


class Decompositions:
    """The model's subgraphs, which are read once, and only if there is a composite."""

    def __init__(self, interpreter_arguments: Mapping[str, Any]) -> None:
        given = interpreter_arguments
        self._source = given.get("model_content") or given.get("model_path")

    def attach_to(self, graph: Graph) -> None:
        """Set the callee of each composite. One that gets none is left to LiteRT."""
        for node in graph.nodes:
            if node.op == COMPOSITE and not node.refusal:
                index = node.options.decomposition_subgraph_index
                node.callees = self._graphs[index : index + 1] if index >= 0 else []

    @functools.cached_property
    def _graphs(self) -> list[Graph]:
        try:
            return read_network(self._source).graphs if self._source else []
        except Error:  # LiteRT has opened the model, and can run its composites itself.
            return []
