"""Groups of nodes that each run as one kernel, and the limits on their fused code.

"Linked" nodes are elementwise nodes whose code is inserted into another node's kernel.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence

from cl_delegate.graph import Node, Value
from cl_delegate.graph.editing import UseLists
from cl_delegate.ops import REGISTRY

# Bounds a kernel's parameters: a device may allow only 1,024 bytes of them, and 8 images.
MAX_LINKED_OPERANDS = 4
# The parameter budget, in 4-byte words, for scalars and integer constants, which never use images.
_MAX_LINKED_WORDS, _WORDS_PER_CONSTANT = 96, 8
_NUMBER_TYPES = ("float32", "int32", "int16", "int8", "uint8")
NO_ROOM = "its elementwise nodes read more operands than one kernel can take"


@dataclasses.dataclass(frozen=True)
class Link:
    """Elementwise nodes that run at a kernel's `args.<name>.Link`, and compute `result`."""

    name: str
    nodes: list[Node]
    result: Value
    given: Mapping[Value, str]  # The kernel's variables that hold some of their operands.

    @classmethod
    def after(cls, produced: Value | None, nodes: list[Node], name: str) -> Link:
        """Create a link whose nodes find `produced` in the kernel's variable `out_value`."""
        return cls(name, nodes, nodes[-1].output, {produced: "out_value"} if produced else {})


@dataclasses.dataclass(eq=False)
class Group:
    """The nodes of one kernel: an optional `anchor`, and the elementwise epilogue `linked`."""

    anchor: Node | None
    linked: list[Node] = dataclasses.field(default_factory=list)
    # If a fusion created the anchor: the graph's nodes that it replaces, and the code linked inside
    # it.
    fused_nodes: list[Node] = dataclasses.field(default_factory=list)
    inner_links: list[Link] = dataclasses.field(default_factory=list)

    @property
    def result(self) -> Value:
        return (self.linked or self.fused_nodes or [self.lead])[-1].output

    @property
    def lead(self) -> Node:
        """The node whose variants can run the group."""
        return self.anchor or self.linked[-1]

    @property
    def nodes(self) -> list[Node]:
        """The graph's nodes that the group computes, in order."""
        return [*(self.fused_nodes or filter(None, [self.anchor])), *self.linked]

    @property
    def links(self) -> list[Link]:
        produced = self.anchor.output if self.anchor else None
        return self.inner_links + (
            [Link.after(produced, self.linked, "dst")] if self.linked else []
        )

    def epilogue_as(self, name: str) -> list[Link]:
        """Return the linked nodes, if there are any, as an inner link of a larger kernel."""
        return [Link.after(self.lead.output, self.linked, name)] if self.linked else []


class GroupIndex:
    """An index from values to the groups that compute them, which tracks a pass's replacements."""

    def __init__(self, uses: UseLists, groups: Sequence[Group]) -> None:
        self.uses = uses
        self._groups: dict[Group, Group | None] = {group: group for group in groups}
        self._excluded: set[Node] = set()

    @functools.cached_property
    def _group_of(self) -> dict[Node, Group]:
        return {node: group for group in self._groups for node in group.nodes}

    def groups(self) -> list[Group]:
        """Return the groups in order, with the replacements made."""
        return [group for group in self._groups.values() if group]

    def group_of(self, node: Node) -> Group:
        """Return the node's group, or a group of one for a node that has none."""
        return self._group_of.get(node) or Group(node)

    def is_kernel(self, group: Group) -> bool:
        return group in self._groups

    def producer(self, value: Value) -> Group | None:
        """Return the group whose only result is `value`, unless it is excluded from matching."""
        node = self.uses.producer(value)
        if node is None or len(node.outputs) > 1 or node in self._excluded:
            return None
        group = self.group_of(node)
        return group if group.result is value else None

    def exclude(self, nodes: Iterable[Node]) -> None:
        self._excluded.update(nodes)

    def replace(self, parts: Sequence[Group], fused: Group) -> None:
        """Run `fused` in the place of the last part. No part is matched again."""
        self._groups.update(dict.fromkeys(parts))
        self._groups[parts[-1]] = fused
        self.exclude(node for part in parts for node in part.nodes)


def is_expression(node: Node) -> bool:
    return REGISTRY[node.op].expression is not None


def is_number(value: Value) -> bool:
    """Return whether linked code gets the value as a scalar argument, and not as a tensor."""
    return value.data is not None and value.size == 1 and value.dtype.name in _NUMBER_TYPES


def has_room(linked: Sequence[Node], max_operands: int, given: Collection[Value] = ()) -> bool:
    """Return whether one kernel has parameters for all that the linked nodes read.

    The `given` values need none, because the kernel holds them in variables.
    """
    read = [v for node in linked for v in node.operands[: None if is_expression(node) else 1]]
    tensors = {value for value in read if not is_number(value)} - {node.output for node in linked}
    tensors.difference_update(given)
    integers = {value for value in tensors if value.data is not None and value.dtype.kind in "iu"}
    words = sum(map(is_number, read)) + _WORDS_PER_CONSTANT * len(integers)
    return len(tensors - integers) <= max_operands and words <= _MAX_LINKED_WORDS
