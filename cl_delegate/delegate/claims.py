"""The choice of which nodes the delegate claims, and the Graph of each partition."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence

from cl_delegate.cl import CLDevice
from cl_delegate.compiler.control_flow.staging import is_plain
from cl_delegate.compiler.elimination import remove_dead_nodes, remove_no_ops
from cl_delegate.compiler.passes.constant_budget import ConstantBudget
from cl_delegate.compiler.passes.decomposition import decompose
from cl_delegate.compiler.passes.device_checks import missing_capability
from cl_delegate.compiler.passes.specialization import (
    dynamic_shape_operands,
    expanded,
    free_values,
    resolve,
    unsupported_reason,
)
from cl_delegate.errors import ModelError, UnsupportedError
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops.stateful import control, variables

_POOL, _UNPOOL = "MaxPoolingWithArgmax2D", "MaxUnpooling2D"


class Claims:
    """A subgraph's claimed nodes. They start as all supported nodes, and `decline` removes some."""

    def __init__(self, graph: Graph, device: CLDevice, excluded: Callable[[Node], str | None]):
        self.graph, self._device = graph, device
        self.reasons: dict[Node, str] = {}
        self._consumers, self._producers = graph.consumers(), graph.producers()
        # The constant-folded values. Each partition gets its own copy of them.
        self._folded: dict[Value, Value] = {}
        self._budget = ConstantBudget(graph)
        self.variable_nodes = [node for node in graph.nodes if node.op in variables.NAMES]
        unsupported = {node: self._unsupported_reason(node) for node in graph.nodes}
        reasons = {node: excluded(node) or unsupported[node] for node in graph.nodes}
        self.decline({node: reason for node, reason in reasons.items() if reason})

    @property
    def nodes(self) -> list[Node]:
        return [node for node in self.graph.nodes if node not in self.reasons]

    def is_constant(self, node: Node) -> bool:
        return node.op == "VAR_HANDLE" or (bool(node.outputs) and node.output in self._folded)

    def decline(self, reasons: dict[Node, str]) -> None:
        """Leave nodes to LiteRT, together with all nodes that must run on the same side."""
        self.reasons |= reasons
        while more := {
            node: reason for node in self.nodes if (reason := self._reason_from_partners(node))
        }:
            self.reasons |= more

    def partition(
        self, indices: Collection[int], outputs: Sequence[int]
    ) -> tuple[Graph, list[int], list[int]]:
        """Return a partition's graph, and the tensor indices of its inputs and outputs."""
        wanted = set(indices)
        nodes = [
            dataclasses.replace(node, inputs=[v and self._folded.get(v, v) for v in node.inputs])
            for node in self.graph.nodes
            if node.index in wanted and not self.is_constant(node)
        ]
        inputs = [value for value in free_values(nodes) if not value.is_handle]
        nodes[:0] = [self._producers[value] for value in free_values(nodes) if value.is_handle]
        # Only other partitions consume a claimed constant, and they have their own copy.
        tensors = self.graph.tensors
        results = [
            i
            for i in outputs
            if not tensors[i].is_handle
            and (tensors[i] not in self._folded or not self._consumers[tensors[i]])
        ]
        graph = Graph(nodes, inputs, [self._folded.get(tensors[i], tensors[i]) for i in results])
        positions = {value: index for index, value in enumerate(tensors)}
        return graph, [positions[value] for value in inputs], results

    def _unsupported_reason(self, original: Node) -> str | None:
        """Return why the node is unsupported at its declared shapes, or None."""
        is_inlined = original.callees and is_plain(Graph([original], [], []))
        if original.op in control.NAMES and not is_inlined:
            return "a delegate cannot call a subgraph, so LiteRT does; that one is offered too"
        if original.op in variables.NAMES:
            return self._unsupported_variable_reason(original)
        node = dataclasses.replace(
            original,
            inputs=[value and self._folded.get(value, value) for value in original.inputs],
            outputs=[dataclasses.replace(value, data=None) for value in original.outputs],
        )
        try:
            parts = list(expanded([node]))
            if any(map(dynamic_shape_operands, parts)):
                return next(
                    filter(None, map(unsupported_reason, parts)), None
                ) or self._missing_capability(parts)
            if on_device := [part for part in parts if not resolve(part, self._budget)]:
                return self._missing_capability(on_device, resolved=True)
            if all(value.data is not None for part in parts for value in part.operands):
                self._folded |= zip(original.outputs, node.outputs, strict=True)
        except ModelError as error:
            # Dynamic sizes are declared as placeholders, which need not be consistent.
            if all(v.has_rank and -1 not in (v.shape_signature or ()) for v in node.operands):
                return str(error)
        except UnsupportedError as error:
            return str(error)
        return None

    def _missing_capability(self, parts: list[Node], resolved: bool = False) -> str | None:
        if resolved and not self._device.supports_int64:  # Its decomposition may use int64.
            lowered = Graph(parts, [], [value for part in parts for value in part.outputs])
            for simplify in (decompose, remove_no_ops, remove_dead_nodes):
                simplify(lowered)
            parts = lowered.nodes
        lacking = next(filter(None, (missing_capability(n, self._device) for n in parts)), None)
        return lacking and f"it needs {lacking}, which {self._device.name} lacks"

    def _unsupported_variable_reason(self, node: Node) -> str | None:
        try:
            variables.check_access(node)
        except ModelError as error:
            return str(error)
        for value in (*node.operands, *node.outputs):
            if value.is_handle:
                source, readers = self._producers.get(value), self._consumers[value]
                is_local = source is not None and source.op == "VAR_HANDLE" and readers
                if not is_local or any(reader.op not in variables.NAMES for reader in readers):
                    return "its handle passes between subgraphs"
            elif value.refusal:
                return f"its tensor {value.name!r} {value.refusal}"
        return node.refusal

    def _reason_from_partners(self, node: Node) -> str | None:
        partners = []
        if node.op in variables.NAMES:
            partners, why = self.variable_nodes, "variables live in one place, with"
        elif self.is_constant(node):  # LiteRT's kernels may require a constant there.
            partners = [reader for value in node.outputs for reader in self._consumers[value]]
            why = "it makes a constant for"
        elif node.op == _POOL:  # XNNPACK's indices are in a format of its own.
            partners, why = self._consumers[node.outputs[1]], "its indices go to"
        elif node.op == _UNPOOL and node.input(1) in self._producers:
            partners, why = [self._producers[node.input(1)]], "its indices come from"
        left = next((partner for partner in partners if partner in self.reasons), None)
        return None if left is None else f"{why} {left.label}, which LiteRT runs"
