"""The fusion of normalizations over the channels, however a converter has decomposed them.

There are too many forms for a pattern, so the search grows a group backwards from its last node.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Sequence

import numpy as np

from cl_delegate.compiler.fusion.groups import (
    NO_ROOM,
    Group,
    Link,
    has_room,
    is_expression,
    is_number,
)
from cl_delegate.compiler.fusion.rules import Decline, Declines
from cl_delegate.graph import Node, Value
from cl_delegate.graph.editing import UseLists
from cl_delegate.ops.movement import reshaping
from cl_delegate.ops.reduce.reduction import reduces_channels
from cl_delegate.ops.reduce.row_statistics import ROW_STATISTICS, SOURCE_NAME, STATISTIC_NAMES

# Each of the kernel's passes over a row repeats the code and the arguments of its nodes.
_MAX_NODES, _MAX_OPERANDS = 20, 5
# A row gets at most one work group, so a few long rows would leave most of a GPU idle.
_LONG_ROW, _FEW_ROWS = 16_384, 32


def find_norms(uses: UseLists, declines: Declines) -> list[Group]:
    """Return a group for each normalization, extended over as many later nodes as possible."""
    search = _Search(uses)
    groups = []
    for last in reversed(uses.graph.nodes):
        is_end = last.output in search.reduction_before and is_expression(last)
        if is_end and last not in search.taken and (group := search.group_ending_with(last)):
            search.taken.update(group.nodes)
            groups.append(group)
    if declines is not None:
        missed = (node for node in uses.graph.nodes if node not in search.taken)
        declines += [Decline(n, search.reasons[n]) for n in missed if n in search.reasons]
    return groups


def _is_float_step(node: Node) -> bool:
    is_step = (is_expression(node) and node.op != "COPY") or node.op in reshaping.NAMES
    return is_step and node.output.dtype == np.float32


class _Search:
    def __init__(self, uses: UseLists) -> None:
        self.taken: set[Node] = set()
        self.reasons: dict[Node, str] = {}  # Why the latest attempt at each reduction failed.
        # The reduction from which elementwise nodes and reshapes lead to each value.
        self.reduction_before: dict[Value, Node] = {}
        self._uses, self._nodes = uses, uses.graph.nodes
        self._positions = {v: i for i, node in enumerate(self._nodes) for v in node.outputs}
        for node in self._nodes:
            if reduces_channels(node):
                self.reduction_before[node.output] = node
            elif self.reduction_before and _is_float_step(node):
                for value in node.operands:
                    if value in self.reduction_before:
                        self.reduction_before[node.output] = self.reduction_before[value]

    def group_ending_with(self, last: Node) -> Group | None:
        result = last.output
        if result.channels < 2:
            return None
        nodes = self._needed(self._private_ancestors(last))
        reductions = [node for node in nodes if reduces_channels(node)]
        if not reductions:
            return None
        steps = [node for node in nodes if node not in reductions]
        if reason := _condition(steps, result, made={node.output for node in nodes}):
            self.reasons |= dict.fromkeys(reductions, reason)
            return None
        names = {node.output: name for node, name in zip(reductions, STATISTIC_NAMES, strict=False)}
        wanted = {names[node.output]: node.input(0) for node in reductions} | {"dst": result}
        source = _source_of(nodes)
        given = names | dict.fromkeys(source, SOURCE_NAME)
        links = [Link(name, _leading_to(v, steps), v, given) for name, v in wanted.items()]
        anchor = last.derive(ROW_STATISTICS, [*source], result, reductions)
        return Group(anchor, fused_nodes=nodes, inner_links=links)

    def _private_ancestors(self, last: Node) -> list[Node]:
        """Return `last` and the nodes before it that fit its rows and that nothing else reads."""
        found, reductions = {last: None}, 0
        pending = [-self._positions[v] for v in last.operands if v in self._positions]
        heapq.heapify(pending)
        while pending and len(found) < _MAX_NODES:
            node = self._nodes[-heapq.heappop(pending)]
            if node in found or node in self.taken:
                continue
            if not self._uses.is_private(node.output, found):
                if node.output in self.reduction_before and node.output.size == last.output.rows:
                    reason = self._uses.describe_sharing(node.output, found)
                    self.reasons[self.reduction_before[node.output]] = reason
                continue
            if reduces_channels(node):
                if node.input(0).shape != last.output.shape:
                    self.reasons[node] = f"its input and {last.label} differ in shape"
                    continue
                if reductions == len(STATISTIC_NAMES):
                    self.reasons[node] = f"{last.label} has {reductions} later reductions already"
                    continue
                reductions += 1
            elif not _is_float_step(node) or not _fits_rows(node, last.output):
                continue
            found[node] = None
            for value in node.operands:
                if value in self._positions:
                    heapq.heappush(pending, -self._positions[value])
        return list(found)[::-1]

    def _needed(self, nodes: Sequence[Node]) -> list[Node]:
        """Keep the nodes that follow a reduction or only compute its terms.

        The others fuse better with their producers.
        """
        later: set[Value] = set()
        for node in nodes:
            if reduces_channels(node) or not later.isdisjoint(node.operands):
                later.add(node.output)
        terms = {node for node in nodes if reduces_channels(node)}
        for node in reversed(nodes):
            if node.output not in later and self._uses.is_private(node.output, terms):
                terms.add(node)
        return [node for node in nodes if node.output in later or node in terms]


def _source_of(nodes: Sequence[Node]) -> list[Value]:
    """Return the first float tensor of the result's shape that the nodes read, if there is one."""
    made, result = {node.output for node in nodes}, nodes[-1].output
    read = (v for node in nodes for v in node.operands if v not in made and v.data is None)
    return [v for v in read if (v.shape, v.dtype) == (result.shape, result.dtype)][:1]


def _condition(steps: Sequence[Node], result: Value, made: Collection[Value]) -> str | None:
    if result.channels > _LONG_ROW and result.rows < _FEW_ROWS:
        return f"{result.rows} rows of {result.channels:,} are too few and too long for one kernel"
    for node in steps:
        if not _lines_up(node, result, made):
            return f"{node.label} does not apply each row's statistic to that row"
    expressions = [node for node in steps if is_expression(node)]
    return None if has_room(expressions, _MAX_OPERANDS, made) else NO_ROOM


def _fits_rows(node: Node, result: Value) -> bool:
    """Return whether the node outputs one number per row of `result`, or one per element."""
    is_whole = node.output.shape == result.shape and is_expression(node)
    return is_whole or node.output.size == result.rows


def _lines_up(node: Node, result: Value, made: Collection[Value]) -> bool:
    """Return whether the node broadcasts a row's statistic along that row, as the kernel does."""
    if node.op in reshaping.NAMES:
        return node.input(0) in made
    aligned = (result.shape, (*result.shape[:-1], 1))
    if node.output.shape in aligned:
        return all(value.shape in aligned for value in node.operands if value in made)
    return all(is_number(v) or (v in made and v.size == result.rows) for v in node.operands)


def _leading_to(value: Value, steps: Sequence[Node]) -> list[Node]:
    wanted, found = {value}, []
    for node in reversed(steps):
        if node.output in wanted:
            wanted.update(node.operands)
            found.append(node)
    return found[::-1]
