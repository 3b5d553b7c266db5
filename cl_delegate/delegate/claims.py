"""Decides which nodes of a subgraph the delegate takes, and makes a Graph of each partition."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Sequence

from cl_delegate.cl import CLDevice
from cl_delegate.compiler.pipeline import missing_capability
from cl_delegate.compiler.specialization import resolve, specialize
from cl_delegate.errors import Error, ModelError, UnsupportedError
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops import REGISTRY

_POOL, _UNPOOL = "MaxPoolingWithArgmax2D", "MaxUnpooling2D"


class Claims:
    """Starts with every node that can run, which `decline` then narrows."""

    def __init__(self, graph: Graph, device: CLDevice, excluded: Callable[[Node], str | None]):
        self.graph = graph
        self.reasons: dict[Node, str] = {}
        self._consumers, self._producers = graph.consumers(), graph.producers()
        # What follows from constants alone. Each partition gets these as constants of its own.
        self._folded: dict[Value, Value] = {}
        for node in graph.nodes:
            if reason := self._obstacle(node):
                self.reasons[node] = reason
        obstacles = {
            node: reason
            for node in graph.nodes
            if (reason := excluded(node) or _lack(node, device))
        }
        # Shape arithmetic folds only within a partition, so only where there is a single one.
        if self.reasons and not obstacles and self._runs_whole():
            self.reasons = {}
        self.decline(obstacles)

    @property
    def nodes(self) -> list[Node]:
        return [node for node in self.graph.nodes if node not in self.reasons]

    def is_constant(self, node: Node) -> bool:
        return bool(node.outputs) and node.output in self._folded

    def decline(self, reasons: dict[Node, str]) -> None:
        """Also declines what must stay with those nodes."""
        self.reasons |= reasons
        while more := {node: reason for node in self.nodes if (reason := self._tied(node))}:
            self.reasons |= more

    def partition(
        self, indices: Collection[int], outputs: Sequence[int]
    ) -> tuple[Graph, list[int], list[int]]:
        """Its graph, and the tensor indices of that graph's inputs and outputs."""
        wanted = set(indices)
        nodes = [
            dataclasses.replace(node, inputs=[v and self._folded.get(v, v) for v in node.inputs])
            for node in self.graph.nodes
            if node.index in wanted and not self.is_constant(node)
        ]
        inputs = _free_values(nodes)
        # Only other partitions consume a claimed constant, and they have their own copy.
        tensors = self.graph.tensors
        results = [
            i for i in outputs if tensors[i] not in self._folded or not self._consumers[tensors[i]]
        ]
        graph = Graph(nodes, inputs, [self._folded.get(tensors[i], tensors[i]) for i in results])
        positions = {value: index for index, value in enumerate(tensors)}
        return graph, [positions[value] for value in inputs], results

    def _obstacle(self, original: Node) -> str | None:
        """Why the node cannot run, going by the declared shapes."""
        node = dataclasses.replace(
            original,
            inputs=[value and self._folded.get(value, value) for value in original.inputs],
            outputs=[dataclasses.replace(value, data=None) for value in original.outputs],
        )
        try:
            if resolve(node) and all(value.data is not None for value in node.operands):
                self._folded[original.output] = node.output
        except ModelError as error:
            # Sizes that may change are declared as placeholders, which need not fit each other.
            if not any(-1 in (value.shape_signature or ()) for value in node.operands):
                return str(error)
        except UnsupportedError as error:
            return str(error)
        return None

    def _runs_whole(self) -> bool:
        inputs = _free_values(self.graph.nodes)
        with contextlib.suppress(Error):
            specialize(Graph(self.graph.nodes, inputs, []), [value.shape for value in inputs])
            return True
        return False

    def _tied(self, node: Node) -> str | None:
        partners = []
        if self.is_constant(node):  # LiteRT's kernels may need to see that it is one.
            partners, why = self._consumers[node.output], "it makes a constant for"
        elif node.op == _POOL:  # XNNPACK's indices are in a format of its own.
            partners, why = self._consumers[node.outputs[1]], "its indices go to"
        elif node.op == _UNPOOL and node.input(1) in self._producers:
            partners, why = [self._producers[node.input(1)]], "its indices come from"
        left = next((partner for partner in partners if partner in self.reasons), None)
        return None if left is None else f"{why} {left.label}, which LiteRT runs"


def _lack(node: Node, device: CLDevice) -> str | None:
    lacking = missing_capability(node, device) if node.op in REGISTRY else None
    return lacking and f"it needs {lacking}, which {device.name} lacks"


def _free_values(nodes: Sequence[Node]) -> list[Value]:
    made = {value for node in nodes for value in node.outputs}
    used = dict.fromkeys(value for node in nodes for value in node.operands)
    return [value for value in used if value not in made and value.data is None]
