"""Patterns that describe a few connected operators. Fusions and graph rewrites share them.

A pattern reads like the expression that it matches, with the last operator outermost:

    Op("SOFTMAX", skipping_reshapes(Op("BATCH_MATMUL", name="product")))

It matches groups. A node that belongs to no group counts as a group of one: that is every node
before grouping, and afterwards a view. By default a pattern matches only what is safe to replace:
nothing outside the match may need an inner result, and no elementwise nodes may follow an anchor.
"""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from cl_delegate.compiler.fusion.groups import Group, GroupIndex, is_expression
from cl_delegate.graph import Node, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.movement import reshaping

# Keeps the time to match at one node bounded, however long a chain of operators is.
_MAX_REPEATS = 32


class _Captured(NamedTuple):
    name: str | None
    value: Value
    group: Group | None = None
    is_replaced: bool = False


class Match(NamedTuple):
    """What a pattern has captured, with producers before their readers."""

    captured: tuple[_Captured, ...] = ()
    # A search for near misses may violate one safety check, and `flaw` then describes it.
    may_have_flaw: bool = False
    flaw: str | None = None

    @property
    def parts(self) -> list[Group]:
        """The groups that a fusion replaces: all that matched, except views and shared ones."""
        return [each.group for each in self.captured if each.group and each.is_replaced]

    @property
    def results(self) -> list[Value]:
        """The result of every matched group."""
        return [each.value for each in self.captured if each.group]

    @property
    def root(self) -> Node:
        """The last matched node."""
        return next(each.group for each in reversed(self.captured) if each.group).nodes[-1]

    def groups(self, *names: str) -> list[Group]:
        """Return every group with one of the names. An optional part gives none or one."""
        return [each.group for each in self.captured if each.group and each.name in names]

    def group(self, name: str) -> Group:
        (group,) = self.groups(name)
        return group

    def node(self, name: str) -> Node:
        return self.group(name).lead

    def value(self, name: str) -> Value:
        (value,) = (each.value for each in self.captured if each.name == name)
        return value

    def _with(self, captured: _Captured) -> Match:
        return Match((*self.captured, captured), self.may_have_flaw, self.flaw)

    def _with_flaw(self, describe: Callable[[], str]) -> Match | None:
        return Match(self.captured, False, describe()) if self.may_have_flaw else None


class Pattern(abc.ABC):
    def may_match(self, op: str) -> bool:
        """Return False if no group led by that operator can match, so that a sweep can skip it."""
        return True

    @abc.abstractmethod
    def matches(
        self, index: GroupIndex, value: Value, readers: Collection[Node] | None, match: Match
    ) -> Iterator[Match]:
        """Yield each way to extend `match` with the producers of `value`, the preferred first.

        `readers` are the matched nodes that read the value, or None for the pattern's result.
        """


class _Anything(Pattern):
    def matches(
        self, index: GroupIndex, value: Value, readers: Collection[Node] | None, match: Match
    ) -> Iterator[Match]:
        yield match


ANY: Pattern = _Anything()


@dataclasses.dataclass(frozen=True)
class Capture(Pattern):
    """A pattern that names the value that `source` matches, for `Match.value`."""

    name: str
    source: Pattern = ANY

    def matches(
        self, index: GroupIndex, value: Value, readers: Collection[Node] | None, match: Match
    ) -> Iterator[Match]:
        for found in self.source.matches(index, value, readers, match):
            yield found._with(_Captured(self.name, value))


@dataclasses.dataclass(frozen=True)
class Input(Pattern):
    """A pattern that matches and names a graph input or a constant."""

    name: str

    def matches(
        self, index: GroupIndex, value: Value, readers: Collection[Node] | None, match: Match
    ) -> Iterator[Match]:
        if index.uses.producer(value) is None:
            yield match._with(_Captured(self.name, value))


class Op(Pattern):
    """A pattern that matches one of the operators `ops`, if its first inputs match `inputs`.

    `where` must hold for the node. With `epilogue`, elementwise nodes may be linked after the node,
    and the replacement must keep them. With `shared`, other nodes may read the result, and the node
    stays in the graph.
    """

    def __init__(
        self,
        ops: str | Collection[str],
        *inputs: Pattern,
        name: str | None = None,
        where: Callable[[Node], bool] | None = None,
        epilogue: bool = False,
        shared: bool = False,
    ) -> None:
        self.inputs = inputs
        self._ops = frozenset([ops] if isinstance(ops, str) else ops)
        self._name, self._where, self._epilogue, self._shared = name, where, epilogue, shared

    def may_match(self, op: str) -> bool:
        return op in self._ops

    def matches(
        self, index: GroupIndex, value: Value, readers: Collection[Node] | None, match: Match
    ) -> Iterator[Match]:
        group = index.producer(value)
        if group is None or (node := group.lead).op not in self._ops:
            return
        is_several = group.anchor is None and len(group.linked) > 1
        if is_several or (self._where and not self._where(node)):
            return
        safe = match if self._shared else _if_private(index, value, readers, match)
        if safe and group.anchor and group.linked and not self._epilogue:
            safe = safe._with_flaw(lambda: f"{group.linked[0].label} follows {node.label}")
        if safe:
            is_replaced = not self._shared and index.is_kernel(group)
            for found in self._match_inputs(index, group, 0, safe):
                yield found._with(_Captured(self._name, value, group, is_replaced))

    def _match_inputs(
        self, index: GroupIndex, group: Group, position: int, match: Match
    ) -> Iterator[Match]:
        if position == len(self.inputs):
            yield match
        elif (value := group.lead.optional(position)) is not None:
            # Only this one input may read the value: not another input, nor the linked code.
            reader = next((node for node in group.nodes if value in node.inputs), group.lead)
            readers = [reader] if reader.inputs.count(value) == 1 else []
            for found in self.inputs[position].matches(index, value, readers, match):
                yield from self._match_inputs(index, group, position + 1, found)


@dataclasses.dataclass(frozen=True)
class Elementwise(Pattern):
    """A pattern that matches a purely elementwise group, if a computed input matches `operand`."""

    operand: Pattern
    name: str | None = None

    def may_match(self, op: str) -> bool:
        return REGISTRY[op].expression is not None

    def matches(
        self, index: GroupIndex, value: Value, readers: Collection[Node] | None, match: Match
    ) -> Iterator[Match]:
        group = index.producer(value)
        if group is None or (group.anchor and not is_expression(group.anchor)):
            return
        if safe := _if_private(index, value, readers, match):
            nodes = group.nodes
            for operand in dict.fromkeys(v for n in nodes for v in n.operands if v.data is None):
                for found in self.operand.matches(index, operand, nodes, safe):
                    yield found._with(_Captured(self.name, value, group, index.is_kernel(group)))


@dataclasses.dataclass(frozen=True)
class FollowedBy(Pattern):
    """A pattern that matches `source` and the operator that takes its result as the first input.

    It may only be the outermost pattern, an alternative of that, or the source of another
    FollowedBy.
    """

    source: Pattern
    reader: Op

    def may_match(self, op: str) -> bool:
        return self.source.may_match(op)

    def matches(
        self, index: GroupIndex, value: Value, readers: Collection[Node] | None, match: Match
    ) -> Iterator[Match]:
        for found in self.source.matches(index, value, readers, match):
            result = found.results[-1]
            node = next(index.uses.readers(result), None)
            if node is None or node.inputs[0] is not result:
                continue
            after = index.group_of(node)
            own = [node] if node.inputs.count(result) == 1 else []
            if after.anchor is node and (safe := _if_private(index, result, own, found)):
                yield from self.reader.matches(index, after.result, None, safe)


class OneOf(Pattern):
    """A pattern that tries its alternatives in order."""

    def __init__(self, *alternatives: Pattern) -> None:
        self._alternatives: Sequence[Pattern] = alternatives

    def may_match(self, op: str) -> bool:
        return any(alternative.may_match(op) for alternative in self._alternatives)

    def matches(
        self, index: GroupIndex, value: Value, readers: Collection[Node] | None, match: Match
    ) -> Iterator[Match]:
        for alternative in self._alternatives:
            yield from alternative.matches(index, value, readers, match)


def optional(op: Op) -> Pattern:
    """Match the operator if possible, and otherwise only the pattern of its first input."""
    return OneOf(op, op.inputs[0] if op.inputs else ANY)


def repeated(step: Callable[[Pattern], Pattern], source: Pattern) -> Pattern:
    """Match `source` followed by any number of steps, preferring the longest chain."""
    chain = source
    for _ in range(_MAX_REPEATS):
        chain = OneOf(step(chain), source)
    return chain


def skipping_reshapes(source: Pattern) -> Pattern:
    """Match `source` followed by any number of reshapes that keep the last axis."""
    return repeated(lambda inner: Op(reshaping.NAMES, inner, where=keeps_last_axis), source)


def keeps_last_axis(node: Node) -> bool:
    return node.input(0).channels == node.output.channels


def _if_private(
    index: GroupIndex, value: Value, readers: Collection[Node] | None, match: Match
) -> Match | None:
    if readers is None or index.uses.is_private(value, readers):
        return match
    return match._with_flaw(lambda: index.uses.describe_sharing(value, readers))
