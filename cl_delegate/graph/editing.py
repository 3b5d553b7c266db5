"""Use lists for a graph, and an editor that keeps them current."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from cl_delegate.graph import Graph, Node, Value

# A node that reads a value, and the position of that input.
Use = tuple[Node, int]


class UseLists:
    """The producer and the readers of each value. Each table is built when it is first needed."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def producer(self, value: Value) -> Node | None:
        return self._producers.get(value)

    def readers(self, value: Value) -> Iterator[Node]:
        """Yield a node once for each of its inputs that is `value`."""
        return (node for node, _ in self._uses.get(value, ()))

    def is_private(self, value: Value, readers: Collection[Node]) -> bool:
        """Return whether only `readers` need the value, so that it need not reach memory."""
        return value not in self._outputs and all(n in readers for n in self.readers(value))

    def describe_sharing(self, value: Value, readers: Collection[Node]) -> str:
        """Say who else needs a computed value that is not private to `readers`."""
        other = next((node for node in self.readers(value) if node not in readers), None)
        use = f"also read by {other.label}" if other else "also an output"
        return f"the result of {self._producers[value].label} is {use}"

    @functools.cached_property
    def _producers(self) -> dict[Value, Node]:
        return self.graph.producers()

    @functools.cached_property
    def _uses(self) -> dict[Value, dict[Use, None]]:
        uses: dict[Value, dict[Use, None]] = defaultdict(dict)
        for node in self.graph.nodes:
            for position, value in enumerate(node.inputs):
                if value is not None:
                    uses[value][node, position] = None
        return uses

    @functools.cached_property
    def _outputs(self) -> dict[Value, list[int]]:
        positions = defaultdict(list)
        for position, value in enumerate(self.graph.outputs):
            positions[value].append(position)
        return positions


class GraphEditor(UseLists):
    """An editor that changes a graph in place, in time proportional to each change.

    `graph.nodes` is rewritten only when the `with` block ends, so a pass can loop over it.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._replacements: dict[Node, Sequence[Node]] = {}

    def __enter__(self) -> GraphEditor:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._replacements:
            replace_each(self.graph, lambda node: self._replacements.get(node, [node]))

    def replace(self, old: Node, new: Sequence[Node]) -> None:
        """Put the new nodes, which may be none, in the place of one of `graph.nodes`."""
        self._replacements[old] = new
        for position, value in enumerate(old.inputs):
            if value is not None:
                del self._uses[value][old, position]
        for value in old.outputs:
            if self._producers.get(value) is old:
                del self._producers[value]
        for node in new:
            self._producers.update(dict.fromkeys(node.outputs, node))
            for position, value in enumerate(node.inputs):
                if value is not None:
                    self._uses[value][node, position] = None

    def redirect_readers(self, old: Value, new: Value) -> None:
        """Make every node that reads `old` read `new`."""
        moved = self._uses.pop(old, {})
        for node, position in moved:
            node.inputs[position] = new
        self._uses[new].update(moved)

    def replace_value(self, old: Value, new: Value) -> None:
        """Use `new` wherever `old` is read by a node or is an output of the graph."""
        self.redirect_readers(old, new)
        for position in self._outputs.pop(old, ()):
            self.graph.outputs[position] = new
            self._outputs[new].append(position)


def replace_each(graph: Graph, replacement: Callable[[Node], Iterable[Node]]) -> None:
    """Replace every node by the nodes that compute its outputs from the same inputs."""
    graph.nodes = [new for node in graph.nodes for new in replacement(node)]
