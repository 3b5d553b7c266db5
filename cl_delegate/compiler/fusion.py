"""Gathers nodes into groups that each run as one kernel."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from cl_delegate.cl._types import computed_type
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.rearrangement import pad_amounts, pads_with_zeros

# Bounds a kernel's parameters: a device may allow only 1,024 bytes of them, and 8 images.
MAX_LINKED_OPERANDS = 4
_MAX_LINKED_NODES = 32
# In words of four bytes, for numbers and for constants of integers, which are never images.
_MAX_LINKED_WORDS, _WORDS_PER_CONSTANT = 96, 8
_NUMBER_TYPES = ("float32", "int32", "int16", "int8", "uint8")


@dataclasses.dataclass(frozen=True)
class Link:
    """Elementwise nodes that run at a kernel's `args.<name>.Link`, and make `result`."""

    name: str
    nodes: list[Node]
    result: Value
    given: Mapping[Value, str]  # The kernel's variables that hold some of their operands.

    @classmethod
    def after(cls, produced: Value | None, nodes: list[Node], name: str) -> Link:
        return cls(name, nodes, nodes[-1].output, {produced: "out_value"} if produced else {})


@dataclasses.dataclass(eq=False)
class Group:
    """A producer, if there is one, and the elementwise nodes that its results pass through."""

    anchor: Node | None
    linked: list[Node] = dataclasses.field(default_factory=list)
    # If the compiler made the anchor: the graph's nodes that it stands for, and their linked code.
    joined: list[Node] = dataclasses.field(default_factory=list)
    inner_links: list[Link] = dataclasses.field(default_factory=list)

    @property
    def result(self) -> Value:
        return self.nodes[-1].output

    @property
    def lead(self) -> Node:
        """The node whose variants can run the group."""
        return self.anchor or self.linked[-1]

    @property
    def nodes(self) -> list[Node]:
        """The graph's nodes that it stands for, in order."""
        return [*(self.joined or filter(None, [self.anchor])), *self.linked]

    @property
    def links(self) -> list[Link]:
        produced = self.anchor.output if self.anchor else None
        return self.inner_links + (
            [Link.after(produced, self.linked, "dst")] if self.linked else []
        )


def is_expression(node: Node) -> bool:
    return REGISTRY[node.op].expression is not None


def is_number(value: Value) -> bool:
    """Linked code gets such a constant as an argument, and not as a tensor."""
    return value.data is not None and value.size == 1 and value.dtype.name in _NUMBER_TYPES


def appends_zero_channels(node: Node) -> bool:
    """Such a PAD costs an expression nothing: it reads zeros past its input's last channel."""
    if not pads_with_zeros(node) or not node.input(0).size:
        return False
    *others, last = pad_amounts(node)
    return last[0] == 0 and not any(map(any, others))


def group_nodes(
    graph: Graph, views: Collection[Node], closed: Sequence[Group], fuse: bool
) -> list[Group]:
    """From the last node back, each joins the group of its consumers if that is not `closed`."""
    ends = {group.nodes[-1]: group for group in closed}
    skipped = {*views, *(node for group in closed for node in group.nodes)}
    consumers, outputs = graph.consumers(), set(graph.outputs)
    group_of: dict[Node, Group] = {}
    groups = []
    for node in reversed(graph.nodes):
        if node in ends:
            groups.append(ends[node])
        if node in skipped:
            continue
        readers = consumers[node.output]
        group = (
            group_of.get(readers[0]) if fuse and readers and node.output not in outputs else None
        )
        only_feeds_group = all(
            group_of.get(reader) is group and is_expression(reader) and reader.op != "COPY"
            for reader in readers
        )
        if group is None or not only_feeds_group or not _join(node, group):
            group = Group(None, [node]) if is_expression(node) else Group(node)
            groups.append(group)
        group_of[node] = group
    return groups[::-1]


def _join(node: Node, group: Group) -> bool:
    if node.op == "COPY" or len(node.outputs) > 1 or node.output.shape != group.result.shape:
        return False
    if is_expression(node) or appends_zero_channels(node):
        linked = [node, *group.linked]
        if len(linked) > _MAX_LINKED_NODES or not has_room(linked, MAX_LINKED_OPERANDS):
            return False
        group.linked = linked
    elif group.anchor is None and computed_type(node.output.dtype) == computed_type(
        group.result.dtype
    ):
        group.anchor = node
    else:
        return False
    return True


def has_room(linked: Sequence[Node], max_operands: int, given: Collection[Value] = ()) -> bool:
    """Whether a kernel can take all that the linked code reads, and it has not `given` it."""
    read = [v for node in linked for v in node.operands[: None if is_expression(node) else 1]]
    tensors = {value for value in read if not is_number(value)} - {node.output for node in linked}
    tensors.difference_update(given)
    integers = {value for value in tensors if value.data is not None and value.dtype.kind in "iu"}
    words = sum(map(is_number, read)) + _WORDS_PER_CONSTANT * len(integers)
    return len(tensors - integers) <= max_operands and words <= _MAX_LINKED_WORDS
