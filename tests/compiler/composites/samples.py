"""Builds models that hold composites."""

import numpy as np

import cl_delegate as cld
from tests.entrances import litert, run
from tests.support import Case, noise

SDPA = "odml.scaled_dot_product_attention"


def composite_of(describe, *inputs, name=SDPA):
    """Returns a case with one composite, whose decomposition LiteRT runs as the oracle."""
    arrays = [noise(x, seed=i) if isinstance(x, tuple) else x for i, x in enumerate(inputs)]
    builder = cld.ModelBuilder()
    body = builder.subgraph()
    index = body.finish(describe(body.op, *(body.input(x.shape, x.dtype) for x in arrays)))
    operands = [builder.input(x.shape, x.dtype) for x in arrays]
    call = builder.op(
        "STABLEHLO_COMPOSITE", *operands, name=name, decomposition_subgraph_index=index
    )
    model = builder.build(call)
    resolver = litert.OpResolverType.BUILTIN_REF
    oracle = litert.Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    return Case(model, arrays, run(oracle, arrays))


def attention(batch=1, queries=5, heads=4, key_heads=2, keys=8, change=None):
    """Builds the decomposition as litert-torch writes it, with one step changed on request."""

    def heads_first(op, x):
        x = op("TRANSPOSE", x, [0, 2, 1, 3])
        split = [batch, key_heads, 1, keys, 8], [batch, key_heads, heads // key_heads, keys, 8]
        if change == "heads take turns":
            split = [batch, 1, key_heads, keys, 8], [batch, heads // key_heads, key_heads, keys, 8]
        if heads > key_heads:
            x = op("BROADCAST_TO", op("RESHAPE", x, split[0]), split[1])
        return op("RESHAPE", x, [batch * heads, keys, 8])

    def describe(op, q, k, v, mask):
        factor = {"scale by channel": noise((8,)), "huge scale": np.float32(1e-9)}.get(change)
        activation = "RELU" if change == "activation" else "NONE"
        factor = np.float32(0.7) if factor is None else factor
        q = op("MUL", q, factor, fused_activation_function=activation)
        q = q if change == "queries reshaped" else op("TRANSPOSE", q, [0, 2, 1, 3])
        q = op("RESHAPE", q, [batch * heads, queries, 8])
        k = op("MUL", heads_first(op, k), np.float32(0.6))
        if change == "keys reshaped":
            k = op("RESHAPE", k, [batch * heads, 8, keys])
        elif change != "adjoint":
            k = op("TRANSPOSE", k, [0, 2, 1])
        scores = op("BATCH_MATMUL", q, k, adj_y=change == "adjoint")
        if change == "cap":
            scores = op("MUL", op("TANH", op("MUL", scores, np.float32(0.5))), np.float32(2))
        if change == "flat mask":
            mask = op("RESHAPE", mask, [queries, keys])
        elif batch > 1:
            scores = op("RESHAPE", scores, [batch, heads, queries, keys])
        if change == "select":
            scores = op("SELECT_V2", op("GREATER", mask, np.float32(0)), scores, np.float32(-9))
        elif change != "no mask":
            scores = op("ADD", mask, scores)
        shares = op("LOGISTIC", scores) if change == "logistic" else op("SOFTMAX", scores, beta=0.9)
        shares = op("RESHAPE", shares, [batch * heads, queries, keys])
        v = heads_first(op, op("MUL", v, np.float32(2)) if change == "scaled values" else v)
        mixed = op("BATCH_MATMUL", shares, v, adj_y=change == "values transposed")
        if change == "result reshaped":
            return op("RESHAPE", mixed, [batch, queries, heads, 8])
        return op("TRANSPOSE", op("RESHAPE", mixed, [batch, heads, queries, 8]), [0, 2, 1, 3])

    caches = [(batch, keys, key_heads, 8)] * 2
    return describe, (batch, queries, heads, 8), *caches, (1, 1, queries, keys)


def body_of(builder, describe, *inputs):
    """Builds a subgraph. Each input is given as a shape, or as a shape and a type."""
    body = builder.subgraph()
    symbols = [body.input(*x) if x and isinstance(x[0], tuple) else body.input(x) for x in inputs]
    return body.finish(describe(body.op, *symbols))


def composite_model(depth, width=2):
    b = cld.ModelBuilder()
    index = body_of(b, lambda op, x: op("MUL", op("SIN", x), 1.5), (2, 5))

    def repeated(op, x):
        for _ in range(width):
            x = op("STABLEHLO_COMPOSITE", x, name="any.name", decomposition_subgraph_index=index)
        return x

    for _ in range(depth):
        index = body_of(b, repeated, (2, 5))
    return b.build(repeated(b.op, b.input((2, 5))))
