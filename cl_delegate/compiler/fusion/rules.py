"""Rules, and the sweeps that apply them to a graph's nodes or to its groups."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from cl_delegate.compiler.fusion.groups import Group, GroupIndex
from cl_delegate.compiler.fusion.patterns import Match, Pattern
from cl_delegate.graph import Graph, Node
from cl_delegate.graph.editing import GraphEditor

_Replacement = TypeVar("_Replacement")
# The nodes that take the place of each node that a rewrite changes.
NodeReplacements = Mapping[Node, Sequence[Node]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rule(Generic[_Replacement]):
    """A fusion, whose replacement is a Group, or a rewrite, whose replacement is nodes.

    `condition` returns None to accept a match, or else a sentence that says why it is declined.
    """

    pattern: Pattern
    condition: Callable[[Match], str | None]
    replacement: Callable[[Match], _Replacement]


class Decline(NamedTuple):
    """The reason why a rule was not applied at a node where it nearly matched."""

    node: Node
    reason: str

    def __str__(self) -> str:
        return f"At {self.node.label}: {self.reason}."


# The list to which a pass adds its declines, or None if the pass should skip that work.
Declines = list[Decline] | None


def candidates(rule: Rule[Group], index: GroupIndex) -> list[Group]:
    """Return the groups at which the rule's pattern may match, judging by their operators."""
    leads = {group: group.lead.op for group in index.groups()}
    ops = set(filter(rule.pattern.may_match, set(leads.values())))
    return [group for group, op in leads.items() if op in ops]


def accepted_matches(rule: Rule[_Replacement], index: GroupIndex, root: Node) -> Iterator[Match]:
    """Yield the matches at the result of `root` that satisfy the rule's condition."""
    for match in rule.pattern.matches(index, root.output, None, Match()):
        if rule.condition(match) is None:
            yield match


def near_miss(rule: Rule[_Replacement], index: GroupIndex, root: Node) -> str | None:
    """Say why a rule does not apply at `root`, or return None if nothing there resembles it."""
    matches = list(rule.pattern.matches(index, root.output, None, Match(may_have_flaw=True)))
    # The last match has the fewest optional parts, so its reason is about the essential ones.
    reasons = [rule.condition(match) for match in matches if match.flaw is None]
    reasons = reasons or [match.flaw for match in matches if rule.condition(match) is None]
    return reasons[-1] if reasons else None


def apply_fusion(
    rule: Rule[Group], index: GroupIndex, can_run: Callable[[Node], bool], declines: Declines
) -> list[Group]:
    """Return the groups with the rule applied wherever a kernel can run its replacement."""
    for group in candidates(rule, index):
        root, reason = group.nodes[-1], None
        for match in accepted_matches(rule, index, root):
            fused = rule.replacement(match)
            if can_run(fused.lead):
                index.replace(match.parts, fused)
                break
            reason = f"no {fused.lead.op} kernel takes these sizes on this device"
        else:
            if declines is not None and (reason := reason or near_miss(rule, index, root)):
                declines.append(Decline(group.lead, reason))
    return index.groups()


def apply_rewrite(rule: Rule[NodeReplacements], graph: Graph, declines: Declines) -> None:
    """Apply the rule in one sweep, in which the nodes that it makes are not matched again."""
    ops = set(filter(rule.pattern.may_match, {node.op for node in graph.nodes}))
    with GraphEditor(graph) as editor:
        index = GroupIndex(editor, [])
        for root in [node for node in graph.nodes if node.op in ops]:
            if match := next(accepted_matches(rule, index, root), None):
                for old, new in rule.replacement(match).items():
                    editor.replace(old, new)
                    index.exclude(new)
            elif declines is not None and (reason := near_miss(rule, index, root)):
                declines.append(Decline(root, reason))
