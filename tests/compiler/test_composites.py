"""Composites are matched by name, checked against their decomposition, and inlined."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cl_delegate as cld
from cl_delegate.compiler.composites import element_order
from tests.compiler.declines import declines_of
from tests.compiler.test_norms import rms_norm
from tests.delegate.test_delegate import litert, run
from tests.support import Case, algorithms_of, check, noise, variants_of

SDPA = "odml.scaled_dot_product_attention"


def composite_of(describe, *inputs, name=SDPA):
    """LiteRT runs the decomposition, and is the oracle. A shape as an input stands for noise."""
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


@pytest.mark.parametrize(
    "sizes",
    [
        {},
        {"batch": 2, "heads": 6, "keys": 11},
        {"key_heads": 4},
        {"key_heads": 1, "queries": 1},
        *({"change": change} for change in ("cap", "adjoint", "no mask")),
    ],
    ids=str,
)
def test_the_attention_composite_is_one_kernel(sizes):
    subject = composite_of(*attention(**sizes))
    assert algorithms_of(check(subject)) == ["attention"]
    assert not declines_of(subject, "specialize")


@pytest.mark.parametrize("options", [{"precision": "f32_f16"}, {"fusion": False}], ids=str)
def test_the_rule_is_right_with_other_options(options):
    check(composite_of(*attention(batch=2, change="select")), **options)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("heads take turns", "takes the keys in another order"),
        ("keys reshaped", "takes the keys in another order"),
        ("queries reshaped", "takes the queries in another order"),
        ("values transposed", "takes the values in another order"),
        ("result reshaped", "gives the result in another order"),
        ("scaled values", "scales the values or the result"),
        ("huge scale", "too large or too small"),
        ("flat mask", "its ADD does not see the scores in the shape (1, 4, 5, 8)"),
        ("scale by channel", "a form that the rule does not know"),
        ("activation", "a form that the rule does not know"),
        ("logistic", "a form that the rule does not know"),
    ],
)
def test_the_decomposition_counts_and_not_the_name(change, reason):
    subject = composite_of(*attention(change=change))
    check(subject)
    declines = declines_of(subject, "specialize")
    assert declines.startswith(f"At node 0 (STABLEHLO_COMPOSITE): {SDPA} is inlined as it is")
    assert reason in declines


def test_only_a_known_name_selects_the_rule():
    subject = composite_of(*attention(), name="other.name")
    assert len(check(subject).operations) > 1 and not declines_of(subject, "specialize")


def test_the_norm_composite_is_one_kernel_without_a_rule():
    subject = composite_of(rms_norm, (3, 20), name="odml.rms_norm")
    assert variants_of(check(subject)) == ["row_statistics"]


@settings(max_examples=300)
@given(st.data(), st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=1, max_size=4))
def test_loops_give_the_order_that_numpy_does(data, shape):
    indices = np.arange(math.prod(shape)).reshape(shape)
    loops = element_order.merged([(indices.size, 1)])
    for step in data.draw(
        st.lists(st.sampled_from(["transpose", "repeat", "reshape"]), max_size=5)
    ):
        shape = indices.shape
        axes = data.draw(st.permutations(range(indices.ndim)))
        if step == "transpose":
            indices, loops = indices.transpose(axes), element_order.transposed(loops, shape, axes)
        elif step == "repeat":
            larger = (2, *(3 if size == 1 else size for size in shape))
            indices = np.broadcast_to(indices, larger)
            loops = element_order.broadcast(loops, shape, larger)
        else:
            indices = indices.reshape([shape[axis] for axis in axes])
    if loops is not None:
        visited = np.zeros(1, int)
        for count, step in loops:
            visited = (visited[:, None] + step * np.arange(count)).reshape(-1)
        np.testing.assert_array_equal(visited, indices.reshape(-1))
