"""Splitting of a graph with state or control flow into straight-line blocks.

A block takes the variables that it reads as inputs, and returns those that it writes as outputs.
Composites are inlined into blocks. The host runs all other calls, between the blocks.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable

from cl_delegate.compiler.composites import inlining, named
from cl_delegate.compiler.passes.specialization import expanded, free_values
from cl_delegate.errors import ModelError, UnsupportedError
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops.checks import check_arity
from cl_delegate.ops.definition import refuse_if, require
from cl_delegate.ops.stateful import control, random_numbers, variables

_HOST_CALLS = control.NAMES - {control.COMPOSITE}

# A variable's key: a variable tensor, a VariableName, a RandomStream, a number, or a handle that is
# resolved at run time.
Variable = Hashable


@dataclasses.dataclass(eq=False)
class Block:
    graph: Graph = dataclasses.field(default_factory=lambda: Graph([], [], []))
    loads: dict[Variable, Value] = dataclasses.field(default_factory=dict)
    stores: dict[Variable, Value] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Stages:
    """A graph's blocks and host calls in order, with the values that hold the graph's outputs."""

    items: list[Block | Node]
    outputs: list[Value]
    handles: dict[Value, Variable]


def is_plain(graph: Graph) -> bool:
    """Return whether the graph, with its composites inlined, has no state and no control flow."""
    return not any(map(_has_state_or_calls, [graph, *inlining.decompositions_in(graph)]))


def _has_state_or_calls(graph: Graph) -> bool:
    return any(value.is_variable for value in graph.outputs) or any(
        node.op in _HOST_CALLS
        or node.op in variables.NAMES
        or node.op in random_numbers.NAMES
        or any(value.is_variable for value in node.operands)
        for node in graph.nodes
    )


def stages_of(graph: Graph) -> Stages:
    inlining.require_bounded_nesting(graph)
    return _Stager().stages(graph)


def _has_pending_rule(call: Node) -> bool:
    """Return whether to keep a composite until shapes are known, so that its rule can apply."""
    return named.has_rule(call) and is_plain(call.callees[0])


class _Stager:
    def __init__(self) -> None:
        self._items: list[Block | Node] = []
        self._block = Block()
        self._handles: dict[Value, Variable] = {}

    def stages(self, graph: Graph) -> Stages:
        require(len(set(graph.inputs)) == len(graph.inputs), "one tensor is listed as two inputs")
        self._block.stores |= {value: value for value in graph.inputs if value.is_variable}
        scope = {value: value for value in graph.inputs}
        for node in expanded(graph.nodes, keep=_has_pending_rule):
            try:
                self._add(node, scope)
            except (ModelError, UnsupportedError) as error:
                raise type(error)(f"{node.label}: {error}") from None
        outputs = [self._current(value, scope) for value in graph.outputs]
        self._end_block()
        needed = set(outputs)
        for item in reversed(self._items):
            if isinstance(item, Block):
                _connect(item, needed)
                needed.update(item.graph.inputs, item.stores.values())
            else:
                needed.update(item.operands)
        return Stages(self._items, outputs, self._handles)

    def _add(self, original: Node, scope: dict[Value, Value]) -> None:
        node = dataclasses.replace(original)
        node.inputs = [value and self._current(value, scope) for value in original.inputs]
        # Give each write its own value, since a variable may be written twice.
        node.outputs = [
            dataclasses.replace(value, is_variable=False, data=None)
            if value.is_variable or value.data is not None
            else value
            for value in original.outputs
        ]
        if node.op in _HOST_CALLS or node.op in variables.NAMES:
            refuse_if(node.refusal, node.refusal or "")
            for value in (*node.operands, *node.outputs):
                refused = value.refusal and not value.is_handle
                refuse_if(refused, f"its tensor {value.name!r} {value.refusal}")
            self._call(node) if node.op in _HOST_CALLS else self._access(node)
        elif node.op in random_numbers.NAMES and not node.refusal:
            self._draw(node, original)
        else:
            self._block.graph.nodes.append(node)
        for value, result in zip(original.outputs, node.outputs, strict=True):
            if value.is_variable:
                self._block.stores[value] = result
            else:
                require(value not in scope, "it overwrites a tensor")
                scope[value] = result

    def _current(self, value: Value, scope: dict[Value, Value]) -> Value:
        if value.is_variable:
            return self._read(value, dataclasses.replace(value, is_variable=False))
        if value in scope or value.data is not None or value.refusal:
            return scope.get(value, value)
        require(value.size == 0, f"the tensor {value.name!r} is used before anything computes it")
        return value.as_empty_constant()

    def _call(self, node: Node) -> None:
        control.check_call(node)
        self._end_block()
        self._items.append(node)

    def _access(self, node: Node) -> None:
        variables.check_access(node)
        if node.op == "VAR_HANDLE":
            self._handles[node.output] = node.options
            return
        handle = node.input(0)
        variable = self._handles.get(handle, handle) if handle.is_handle else node.integers(0)[0]
        if variable is handle:  # A handle that is an argument may alias any other variable.
            self._end_block()
        if node.op == "READ_VARIABLE":
            node.outputs = [self._read(variable, node.output)]
        else:
            self._block.stores[variable] = node.input(1)
        if variable is handle:
            self._end_block()

    def _draw(self, node: Node, original: Node) -> None:
        """Add a random node. As in LiteRT, all calls of a subgraph share the node's stream."""
        check_arity(node)
        require(len(node.outputs) == 1, f"it has {len(node.outputs)} outputs")
        source = original.original if isinstance(original, inlining.InlinedNode) else original
        stream = random_numbers.RandomStream(source.output, node.options)
        current = self._read(stream, stream.declared())
        advanced = self._block.stores[stream] = stream.declared()
        self._block.graph.nodes.append(random_numbers.drawing_from(node, current, advanced))

    def _read(self, variable: Variable, declared: Value) -> Value:
        known = self._block.stores.get(variable) or self._block.loads.get(variable)
        if known and (known.dtype, known.quantization) != (declared.dtype, declared.quantization):
            self._end_block()  # The next block reloads the variable with this reader's type.
        return self._block.stores.get(variable) or self._block.loads.setdefault(variable, declared)

    def _end_block(self) -> None:
        if self._block.graph.nodes or self._block.loads or self._block.stores:
            self._items.append(self._block)
        self._block = Block()


def _connect(block: Block, needed: set[Value]) -> None:
    graph, stored = block.graph, set(block.stores.values())
    made = [value for node in graph.nodes for value in node.outputs]
    graph.outputs = [value for value in made if value in needed or value in stored]
    graph.inputs = free_values(graph.nodes)
