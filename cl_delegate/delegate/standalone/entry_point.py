"""Holds the current shapes of one signature of a `CompiledModel`, and runs it."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from cl_delegate.delegate.standalone.litert_errors import raising
from cl_delegate.delegate.standalone.tensor_buffer import content_of, fill, require_fit
from cl_delegate.errors import InputError
from cl_delegate.graph import Graph, Network, Shape, Value
from cl_delegate.runtime.cleanup import freeing_on_failure
from cl_delegate.runtime.session import Session

_UNNAMED = "<placeholder signature>"  # LiteRT's key for a model without signatures.


@dataclasses.dataclass(eq=False)
class Port:
    """An input or an output of a signature."""

    name: str
    position: int  # Among the graph's inputs or outputs.
    index: int  # Among the graph's tensors.
    value: Value
    shape: Shape
    depends_on_data: bool = False  # `shape` is then the declared one.

    def details(self) -> dict[str, Any]:
        name, dtype = self.value.name, self.value.dtype.name
        return {"name": name, "index": self.index, "dtype": dtype, "shape": list(self.shape)}


class EntryPoint:
    def __init__(
        self, key: str, graph: Graph, inputs: list[Port], outputs: list[Port], session: Session
    ) -> None:
        self.key, self.graph, self.inputs = key, graph, inputs
        self._outputs, self._session = outputs, session
        self._shapes = [value.shape for value in graph.inputs]
        self._is_planned = False

    def names(self) -> dict[str, list[str]]:
        sides = {"inputs": self.inputs, "outputs": self._outputs}
        return {side: [port.name for port in ports] for side, ports in sides.items()}

    def plan(self) -> list[Port]:
        """Compile for the current input shapes if need be, and return the outputs."""
        if not self._is_planned:
            with raising(RuntimeError), self._session.lock:
                shapes = self._session.context_for(self.graph, self._shapes).output_shapes
            for port in self._outputs:
                shape = shapes[port.position]
                port.shape = port.value.shape if shape is None else shape
                port.depends_on_data = shape is None
            self._is_planned = True
        return self._outputs

    @raising(RuntimeError)
    def resize(self, port: Port, dims: Sequence[int], strict: bool) -> None:
        shape = tuple(map(operator.index, dims))
        if min(shape, default=0) < 0:
            raise InputError(f"{list(shape)} is no shape")
        if strict and not port.value.allows(shape):
            raise InputError(
                f"{port.name!r} has the shape {port.value.describe_allowed_shapes()}. To make it "
                f"{shape} all the same, pass strict=False."
            )
        self._shapes[port.position] = port.shape = shape
        self._is_planned = False

    @freeing_on_failure
    def run(self, sources: Sequence[Any], destinations: Sequence[Any]) -> None:
        session, outputs = self._session, self.plan()
        if (len(sources), len(destinations)) != (len(self.inputs), len(outputs)):
            raise InputError(
                f"the signature takes {len(self.inputs)} input and {len(outputs)} output buffers, "
                f"not {len(sources)} and {len(destinations)}"
            )
        for port, buffer in zip((*self.inputs, *outputs), (*sources, *destinations), strict=True):
            shape = None if port.depends_on_data else port.shape
            require_fit(buffer, port.name, shape, port.value.dtype)
        if [port.position for port in self.inputs] != list(range(len(self._shapes))):
            raise InputError(f"the signature {self.key!r} does not name each input exactly once")
        inputs = [
            content_of(buffer, port.shape, port.value.dtype, session.environment)
            for port, buffer in zip(self.inputs, sources, strict=True)
        ]
        with session.lock:
            results = session.context_for(self.graph, list(self._shapes)).run_resident(inputs)
        for port, buffer in zip(outputs, destinations, strict=True):
            fill(buffer, results[port.position])


def entry_points(network: Network, session: Session) -> list[EntryPoint]:
    """Return a model's signatures in the file's order, or its main graph if it has none."""
    found = []
    for key, signature in network.signatures.items():
        graph = network.graphs[signature.graph]
        inputs = _ports(graph, graph.inputs, signature.inputs)
        outputs = _ports(graph, graph.outputs, signature.outputs)
        found.append(EntryPoint(key, graph, inputs, outputs, session))
    main = network.graphs[0]
    inputs, outputs = _ports(main, main.inputs), _ports(main, main.outputs)
    return found or [EntryPoint(_UNNAMED, main, inputs, outputs, session)]


def _ports(graph: Graph, values: list[Value], named: Mapping[str, int] | None = None) -> list[Port]:
    """List a signature's tensors in the graph's order, which LiteRT's indices follow."""
    places = [(v.name, i) for i, v in enumerate(values)] if named is None else named.items()
    return [
        Port(name, i, graph.tensors.index(values[i]), values[i], values[i].shape)
        for name, i in sorted(places, key=operator.itemgetter(1))
    ]
