"""Sample graphs for the operators that only state in place and language models lead to."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cl_delegate.graph import Graph, Node, StateSlot, Value
from cl_delegate.graph.state import with_state
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.indexing.updating import UPDATE_IN_PLACE
from cl_delegate.ops.language import sampling
from cl_delegate.tflite.builder import ModelBuilder
from cl_delegate.tflite.reader import read_network


def sampling_graph(vocabulary: int = 40) -> Graph:
    """Return a graph from the logits, the sampler's settings and a position to a token."""

    def vector(name: str, size: int, dtype: Any) -> Value:
        return Value(name, (size,), np.dtype(dtype))

    logits, token = vector("logits", vocabulary, "f4"), vector("token", 1, "i4")
    steering = vector("settings", sampling.SETTINGS_WORDS, "i4"), vector("position", 1, "i4")
    op = Decomposition(Node(sampling.SAMPLE, [], [token]))
    return Graph(op.finish([sampling.sample(op, logits, *steering)]), [logits, *steering], [token])


def _update_in_place() -> Graph:
    builder = ModelBuilder()
    operands = builder.input((8, 8)), builder.input((1, 8)), builder.input((2,), np.int32)
    graph = read_network(builder.build(builder.op("DYNAMIC_UPDATE_SLICE", *operands))).graphs[0]
    return with_state(graph, {0: StateSlot(0, 0)}, {0: 0})


GRAPHS: dict[str, Callable[[], Graph]] = {
    UPDATE_IN_PLACE: _update_in_place,
    **dict.fromkeys((sampling.SUMMARIZE, sampling.SAMPLE), sampling_graph),
}
