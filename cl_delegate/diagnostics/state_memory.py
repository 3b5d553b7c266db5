"""Gives a loaded plan the buffers of state that its caller would otherwise bring."""

from __future__ import annotations

import numpy as np

from cl_delegate import cl
from cl_delegate.graph import Graph
from cl_delegate.graph.state import stored_bytes
from cl_delegate.runtime.executor.executable import Executable


def provide_state(executable: Executable, graph: Graph, context: cl.CLContext) -> None:
    """Put buffers of zeros into `executable.io_buffers`. They take effect at its next `bind`."""
    sizes: dict[object, int] = {}
    for value in graph.inputs:
        if (slot := value.state) is None:
            sizes[value] = 0
        else:
            sizes[slot.buffer] = max(sizes.get(slot.buffer, 0), slot.offset + stored_bytes(value))
    for position, size in enumerate(sizes.values()):
        if size:
            zeros = np.zeros(size, np.uint8)
            executable.io_buffers[position] = cl.Buffer.from_data(context, zeros).handle
