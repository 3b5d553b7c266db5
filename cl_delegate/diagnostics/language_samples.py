"""Sample graphs for the operators that only state in place and language models lead to."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cl_delegate.diagnostics.sample_data import sample_array
from cl_delegate.graph import Graph, Node, StateSlot, Value
from cl_delegate.graph.state import with_state
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.indexing.updating import UPDATE_IN_PLACE
from cl_delegate.ops.language import sampling
from cl_delegate.ops.language.cached_attention import (
    CACHE_WRITE,
    CACHED_ATTENTION,
    MASK_EXTENT,
    MERGE_ATTENTION,
)
from cl_delegate.ops.language.dense import DENSE, LOOKUP
from cl_delegate.ops.language.matrix_vector import MATRIX_VECTOR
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


def attention_model(tokens: int, length: int) -> bytes:
    """Return a model that appends its input to two caches, and lets it attend to them."""
    builder = ModelBuilder()
    op, shapes = (
        builder.op,
        [(1, 1, length, 8), (1, 1, 8, length), (1, 1, tokens, 8), (tokens, length)],
    )
    keys, values, x, mask = map(builder.input, shapes)
    keys, values = (
        op("DYNAMIC_UPDATE_SLICE", cache, update, builder.input((4,), np.int32))
        for cache, update in ((keys, x), (values, op("TRANSPOSE", x, [0, 1, 3, 2])))
    )
    shares = op("SOFTMAX", op("ADD", op("BATCH_MATMUL", x, keys, adj_y=True), mask))
    return builder.build([keys, values, op("BATCH_MATMUL", shares, values, adj_y=True)])


def _attention(tokens: int) -> Graph:
    graph = read_network(attention_model(tokens, 64)).graphs[0]
    return with_state(graph, {0: StateSlot(0, 0), 1: StateSlot(1, 0)}, {0: 0, 1: 1})


def _layer_on_its_own_rows(tokens: int) -> Graph:
    builder = ModelBuilder()
    stored = sample_array((8, 32), np.dtype(np.int8)) >> 4
    table = builder.blockwise_constant(stored, (1, 16), np.ones((8, 2), np.float16), bits=4)
    rows = builder.op(
        "EMBEDDING_LOOKUP", builder.input((tokens,), np.int32), table, result_dtype=np.float32
    )
    graph = read_network(builder.build(builder.op("FULLY_CONNECTED", rows, table, None))).graphs[0]
    return with_state(graph, {0: StateSlot(0, 0)}, {})


GRAPHS: dict[str, Callable[[], Graph]] = {
    UPDATE_IN_PLACE: _update_in_place,
    **dict.fromkeys((LOOKUP, MATRIX_VECTOR), partial(_layer_on_its_own_rows, 1)),
    DENSE: partial(_layer_on_its_own_rows, 8),
    **dict.fromkeys((CACHED_ATTENTION, MERGE_ATTENTION, MASK_EXTENT), partial(_attention, 1)),
    CACHE_WRITE: partial(_attention, 8),
    **dict.fromkeys((sampling.SUMMARIZE, sampling.SAMPLE), sampling_graph),
}
