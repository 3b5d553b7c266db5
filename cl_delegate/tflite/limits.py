"""The resource limits that the reader enforces. docs/limits.md lists them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cl_delegate.errors import ModelError

if TYPE_CHECKING:
    from cl_delegate.graph import Graph, Network

MAX_FILE_BYTES = 16 << 30
MAX_SUBGRAPHS = 10_000
MAX_NODES = 100_000
MAX_TENSORS = 300_000
MAX_OPERANDS = 10_000  # The most inputs, or outputs, of a node or a graph.
MAX_NAME_BYTES = 1 << 16
MAX_INLINED_SIZE = 1_500_000
# The compiler refuses recursive calls, and nested calls before they reach this depth.
_FOLLOWED_DEPTH = 64


class Budget:
    """A limit on the reader's work.

    Many offsets of a flatbuffer may point at the same bytes, so a small file could otherwise take
    forever to read.
    """

    def __init__(self, amount: int, what: str) -> None:
        self._left, self._amount, self._what = amount, amount, what

    def spend(self, amount: int) -> None:
        self._left -= amount
        if self._left < 0:
            raise ModelError(f"it exceeds the limit of {self._amount:,} {self._what}")


def description_budget(file_size: int) -> Budget:
    """Return the budget in bytes for tables, names, shapes and scales: the Python objects."""
    return Budget((16 << 20) + 2 * file_size, "bytes of tables for a file of its size")


def expansion_budget(file_size: int) -> Budget:
    """Return the budget in bytes for zipped files, and sparse, packed or misaligned constants."""
    return Budget((32 << 20) + 32 * file_size, "bytes of unpacked data for a file of its size")


def require_bounded_inlining(network: Network) -> None:
    """Raise ModelError if the model would be too large with its composites inlined.

    Many nodes may call one large composite, and each gets its own copy.
    """
    from cl_delegate.ops.stateful.control import COMPOSITE  # Slow, and a stored model needs none.

    sizes: dict[Graph, int] = {}

    def size_of(graph: Graph, depth: int = 0) -> int:
        if graph not in sizes and depth < _FOLLOWED_DEPTH:
            sizes[graph] = 0
            sizes[graph] = sum(
                1
                + len(node.inputs)
                + len(node.outputs)
                + sum(size_of(body, depth + 1) for body in node.callees if node.op == COMPOSITE)
                for node in graph.nodes
            )
        return sizes.get(graph, 0)

    what = "nodes and their operands, with composites inlined"
    Budget(MAX_INLINED_SIZE, what).spend(sum(map(size_of, network.graphs)))
