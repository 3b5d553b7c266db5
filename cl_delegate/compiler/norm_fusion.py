"""Finds normalizations over the channels, in whatever operators a converter has spelled them."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Sequence

import numpy as np

from cl_delegate.compiler.fusion import Group, Link, has_room, is_expression, is_number
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops import reshaping
from cl_delegate.ops.reduction import ROW_STATISTICS, STATISTIC_NAMES, reduces_channels

# Each pass repeats the code and the arguments of the nodes that it needs.
_MAX_NODES, _MAX_OPERANDS = 20, 5
# One team takes a whole row, so a few long rows would leave most of a GPU idle.
_LONG_ROW, _FEW_ROWS = 16_384, 32


def find_norms(graph: Graph) -> list[Group]:
    """Each group ends with the latest node that it can."""
    follows_reduction: set[Value] = set()
    for node in graph.nodes:
        if reduces_channels(node) or (
            _is_float_step(node) and not follows_reduction.isdisjoint(node.operands)
        ):
            follows_reduction.add(node.output)
    search = _Search(graph)
    groups = []
    for last in reversed(graph.nodes):
        is_end = last.output in follows_reduction and is_expression(last)
        if is_end and last not in search.taken and (group := search.group_ending_with(last)):
            search.taken.update(group.nodes)
            groups.append(group)
    return groups


def _is_float_step(node: Node) -> bool:
    is_step = (is_expression(node) and node.op != "COPY") or node.op in reshaping.NAMES
    return is_step and node.output.dtype == np.float32


class _Search:
    def __init__(self, graph: Graph) -> None:
        self.taken: set[Node] = set()
        self._nodes, self._outputs = graph.nodes, set(graph.outputs)
        self._consumers = graph.consumers()
        self._positions = {v: i for i, node in enumerate(graph.nodes) for v in node.outputs}

    def group_ending_with(self, last: Node) -> Group | None:
        result = last.output
        if result.channels < 2 or (result.channels > _LONG_ROW and result.rows < _FEW_ROWS):
            return None
        nodes = self._needed(self._private_ancestors(last))
        reductions = [node for node in nodes if reduces_channels(node)]
        steps = [node for node in nodes if node not in reductions]
        made = {node.output for node in nodes}
        if not reductions or not all(_lines_up(node, result, made) for node in steps):
            return None
        if not has_room([n for n in steps if is_expression(n)], _MAX_OPERANDS, made):
            return None
        names = {node.output: name for node, name in zip(reductions, STATISTIC_NAMES, strict=False)}
        wanted = {names[node.output]: node.input(0) for node in reductions} | {"dst": result}
        links = [Link(name, _leading_to(v, steps), v, names) for name, v in wanted.items()]
        anchor = last.derive(ROW_STATISTICS, [reductions[0].input(0)], result, reductions)
        return Group(anchor, joined=nodes, inner_links=links)

    def _private_ancestors(self, last: Node) -> list[Node]:
        """In order, with `last`: those that fit its rows, and that nothing else reads."""
        found, reductions = {last: None}, 0
        pending = [-self._positions[v] for v in last.operands if v in self._positions]
        heapq.heapify(pending)
        while pending and len(found) < _MAX_NODES:
            node = self._nodes[-heapq.heappop(pending)]
            if node in found or node in self.taken or node.output in self._outputs:
                continue
            if not all(reader in found for reader in self._consumers[node.output]):
                continue
            if reduces_channels(node):
                if node.input(0).shape != last.output.shape or reductions == len(STATISTIC_NAMES):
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
        """What follows a reduction, or only makes its terms. The rest fuses better elsewhere."""
        later: set[Value] = set()
        for node in nodes:
            if reduces_channels(node) or not later.isdisjoint(node.operands):
                later.add(node.output)
        terms = {node for node in nodes if reduces_channels(node)}
        for node in reversed(nodes):
            if node.output not in later and terms.issuperset(self._consumers[node.output]):
                terms.add(node)
        return [node for node in nodes if node.output in later or node in terms]


def _fits_rows(node: Node, result: Value) -> bool:
    """Whether it makes one number for each row, or one for each element."""
    is_whole = node.output.shape == result.shape and is_expression(node)
    return is_whole or node.output.size == result.rows


def _lines_up(node: Node, result: Value, made: Collection[Value]) -> bool:
    """Linked code holds a row's number in all lanes, which is right only if it broadcasts so."""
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
