"""The project's own models, for the fuzzer to damage."""

import contextlib
import functools

import numpy as np

import cl_delegate as cld
from cl_delegate.compiler.passes.specialization import specialize
from cl_delegate.diagnostics.samples import sample_graph
from cl_delegate.graph import Graph, Network
from cl_delegate.ops import REGISTRY
from cl_delegate.tflite.writer import write_network


@functools.cache
def own_models() -> dict[str, bytes]:
    """Return the seed models by name: a small network, and a sample that reaches each operator."""
    names = {_network(): "network"}
    for op in REGISTRY:
        graph = sample_graph(op)
        if not any(REGISTRY[node.op].internal for node in graph.nodes):
            names.setdefault(_written(graph), op)
    return {name: model for model, name in names.items()}


def _written(main: Graph) -> bytes:
    with contextlib.suppress(cld.Error):  # Samples leave the shapes of their results open.
        planned = specialize(main, [value.shape for value in main.inputs])
        for value, known in zip(main.outputs, planned.outputs, strict=True):
            value.shape = known.shape
    graphs, callers = {0: main}, [main]
    for caller in callers:
        for node in (node for node in caller.nodes if node.callees):
            graphs |= zip(node.options.callees, node.callees, strict=True)
            callers += node.callees
    return write_network(
        Network([graphs.get(i, Graph([], [], [])) for i in range(max(graphs) + 1)])
    )


def _network() -> bytes:
    """Build a network with fusion, views, constant folding, a signature and a dynamic size."""
    builder = cld.ModelBuilder()
    op, x = builder.op, builder.input((None, 6, 6, 4))

    def ones(*shape):
        return np.ones(shape, np.float32)

    y = op("PAD", x, [[0, 0], [1, 1], [1, 1], [0, 0]])
    y = op("DEPTHWISE_CONV_2D", y, ones(1, 3, 3, 4), ones(4), padding="VALID", depth_multiplier=1)
    half = op("DEQUANTIZE", ones(4, 1, 1, 4).astype(np.float16))
    y = op("ADD", x, op("CONV_2D", y, half, ones(4), fused_activation_function="RELU6"))
    pooled = op("MAX_POOL_2D", y, filter_width=2, filter_height=2, stride_w=2, stride_h=2)
    joined = op("CONCATENATION", *(op("RESHAPE", part, [1, -1]) for part in (y, pooled)), axis=1)
    gated = op("MUL", y, op("LOGISTIC", op("MEAN", y, [1, 2], keep_dims=True)))
    return builder.build({"a": op("SOFTMAX", joined), "b": op("RESHAPE", gated, op("SHAPE", x))})
