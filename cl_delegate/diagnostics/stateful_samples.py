"""Sample graphs for the operators with state, subgraphs or boxes."""

from collections.abc import Callable

from cl_delegate.graph import Graph

GRAPHS: dict[str, Callable[[], Graph]] = {}
