"""Gives an interpreter's caller the tensors that fusion and the reuse of memory leave out.

A tensor that is read becomes an extra output, so a program pays only for those that it reads. The
first time, its value comes from running the model again on the same inputs.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from cl_delegate.compiler.control_flow.staging import is_plain
from cl_delegate.errors import InputError
from cl_delegate.graph import Graph, Value
from cl_delegate.runtime.observation import observable_values
from cl_delegate.runtime.session import Session

# Each costs a new plan. A program that reads more probably reads all, which one plan can serve.
_MAX_WATCHED = 3
_PRESERVE = "Pass experimental_preserve_all_tensors=True."


class Intermediates:
    """Holds `graph`, the graph to run: the model's, with the tensors that were read as outputs."""

    def __init__(self, graph: Graph, session: Session, preserves: bool) -> None:
        self.graph = self._source = graph
        self.preserves = preserves
        # The inputs of the latest run, or None once they may have changed.
        self.inputs: Sequence[NDArray[Any]] | None = None
        self._session = session
        if preserves and not is_plain(graph):  # A run that changes state cannot be repeated.
            self.graph = _with_outputs(graph, observable_values(graph))

    def compute(self, value: Value) -> dict[Value, NDArray[Any]]:
        """Return the content that the latest run gave a tensor, and perhaps others."""
        name = f"the intermediate tensor {value.name!r}"
        if value not in self._complete_graph.outputs:
            raise InputError(f"{name} is not computed as an array, so it cannot be read")
        if not is_plain(self._source):
            cure = "It depends only on constants." if self.preserves else _PRESERVE
            raise InputError(f"{name} was not kept, as the model has state or control flow. {cure}")
        if self.inputs is None:
            raise InputError(f"{name} was not kept, and an input may have changed. {_PRESERVE}")
        watches = len(self.graph.outputs) - len(self._source.outputs) < _MAX_WATCHED
        graph = _with_outputs(self.graph, [value]) if watches else self._complete_graph
        results = self._session.run(graph, self.inputs)
        if watches:
            self.graph = graph
        return dict(zip(graph.outputs, results, strict=True))

    @functools.cached_property
    def _complete_graph(self) -> Graph:
        return _with_outputs(self._source, observable_values(self._source, with_constants=True))


def _with_outputs(graph: Graph, values: Sequence[Value]) -> Graph:
    known = set(graph.outputs)
    added = [value for value in values if value not in known and not value.is_variable]
    return dataclasses.replace(graph, outputs=graph.outputs + added)
