"""Sample graphs for the quantized operators."""

from collections.abc import Callable

from cl_delegate.graph import Graph

GRAPHS: dict[str, Callable[[], Graph]] = {}
