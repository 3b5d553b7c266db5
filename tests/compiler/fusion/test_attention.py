"""A softmax fuses with the products and the transposes around it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compiler.declines import declines_of
from tests.layers import attend, shares_are_an_output
from tests.support import (
    algorithms_of,
    assert_close,
    case,
    channel_counts,
    check,
    check_drawn,
    compile_case,
    noise,
    run_case,
    variants_of,
)

HEADS_FIRST = [0, 2, 1, 3]


@settings(max_examples=3 * settings().max_examples)
@given(
    st.data(),
    st.tuples(st.integers(1, 2), st.integers(1, 3), st.integers(1, 40), st.integers(1, 300)),
    st.tuples(channel_counts, channel_counts),
    st.sampled_from(["keys as rows", "keys as columns", "transposed", "transposed twice"]),
    st.sampled_from([None, "keys", "all"]),
    st.booleans(),
    st.booleans(),
)
def test_attention_is_one_kernel(data, sizes, depths, layout, masking, shares_keys, reshapes):
    (batch, heads, queries, keys), (depth, width) = sizes, depths
    key_heads = 1 if shares_keys else heads
    shapes = [(batch, heads, queries, depth), *((batch, key_heads, keys, n) for n in depths)]
    if layout.startswith("transposed"):
        shapes = [tuple(shape[axis] for axis in HEADS_FIRST) for shape in shapes]
    elif layout == "keys as columns":
        shapes[1] = (batch, key_heads, depth, keys)
    shapes.append((batch, 1, 1, keys) if masking == "keys" else (queries, keys))

    def describe(op, q, k, v, mask):
        if layout.startswith("transposed"):
            q, v = (op("TRANSPOSE", x, HEADS_FIRST) for x in (q, v))
            k = op("TRANSPOSE", k, HEADS_FIRST if layout == "transposed" else [0, 2, 3, 1])
        scores = op("BATCH_MATMUL", q, k, adj_y=layout in ("keys as rows", "transposed"))
        if reshapes:
            scores = op("RESHAPE", scores, [1, batch * heads, queries, keys])
        scores = op("MUL", scores, np.float32(depth**-0.5))
        if masking and not (reshapes and masking == "keys"):
            scores = op("ADD", scores, mask)
        shares = op("SOFTMAX", scores, beta=0.75)
        if reshapes:
            shares = op("RESHAPE", shares, [batch, heads, queries, keys])
        mixed = op("BATCH_MATMUL", shares, v)
        if layout.startswith("transposed"):
            mixed = op("TRANSPOSE", mixed, HEADS_FIRST)
        return op("MUL", mixed, noise((width,)))

    assert algorithms_of(check_drawn(data, case(describe, *shapes))) == ["attention"]


@given(st.data())
def test_running_maxima_that_rise_and_keys_that_are_masked_out(data):
    """A whole iteration's keys may be at minus infinity, and the late ones far above the early."""
    mask = np.linspace(-300, 300, 2300, dtype=np.float32) * np.float32([[1], [-1], [0]])
    mask[0, :2100] = mask[2, 1:] = -np.inf
    q, k, v = noise((3, 8)), noise((2300, 8)), noise((2300, 5))
    scores = q.astype(float) @ k.T / 8**0.5 + mask
    shares = np.exp(scores - scores.max(1, keepdims=True))
    right = [np.float32(shares / shares.sum(1, keepdims=True) @ v)]
    subject = case(attend, q, k, v, mask, expected=lambda *inputs: right)
    assert algorithms_of(check_drawn(data, subject, precision="f32")) == ["attention"]


def test_scores_beyond_half_stay_in_float():
    subject = case(attend, 300 * noise((2, 9, 8)), 300 * noise((2, 11, 8)), (2, 11, 4))
    assert_close(run_case(subject, precision="f32_f16")[0], subject.oracle(), 3e-3)


def scores_are_the_values(op, x):
    scores = op("BATCH_MATMUL", x, x)
    return op("BATCH_MATMUL", op("SOFTMAX", scores), scores)


def shares_are_both_factors(op, x):
    shares = op("RESHAPE", op("SOFTMAX", op("BATCH_MATMUL", x, x)), [1, 5, 5, 5])
    return op("BATCH_MATMUL", shares, shares)


def shares_are_transposed(op, x):
    return op("BATCH_MATMUL", op("SOFTMAX", op("BATCH_MATMUL", x, x)), x, adj_x=True)


def values_are_columns(op, x):
    return op("BATCH_MATMUL", op("SOFTMAX", op("BATCH_MATMUL", x, x)), x, adj_y=True)


def shares_are_broadcast(op, x):
    shares = op("SOFTMAX", op("BATCH_MATMUL", x, x))
    return op("BATCH_MATMUL", shares, op("RESHAPE", x, [5, 1, 5, 5]))


def shares_are_scaled(op, x):
    return op("BATCH_MATMUL", op("TANH", op("SOFTMAX", op("BATCH_MATMUL", x, x))), x)


@pytest.mark.parametrize(
    ("describe", "reason"),
    [
        (shares_are_an_output, "the result of node 1 (SOFTMAX) is also an output"),
        (scores_are_the_values, "node 0 (BATCH_MATMUL) is also read by node 2 (BATCH_MATMUL)"),
        (shares_are_both_factors, "node 2 (RESHAPE) is also read by node 3 (BATCH_MATMUL)"),
        (shares_are_transposed, "it transposes or broadcasts the result of the softmax"),
        (values_are_columns, "does not support the layout of its values"),
        (shares_are_broadcast, "it transposes or broadcasts the result of the softmax"),
        (shares_are_scaled, "node 2 (TANH) follows node 1 (SOFTMAX)"),
    ],
)
def test_what_only_looks_like_attention(describe, reason):
    subject = case(describe, (5, 5, 5))
    assert "attention" not in algorithms_of(check(subject))
    assert reason in declines_of(subject, "fuse_attention")


@pytest.mark.parametrize("order", [(0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)], ids=str)
def test_any_transposes_around_it(order):
    def describe(op, *inputs):
        return op("TRANSPOSE", attend(op, *(op("TRANSPOSE", x, order) for x in inputs)), order)

    assert "attention" in algorithms_of(check(case(describe, *[(5, 5, 5)] * 3)))


def test_a_transpose_that_others_read_becomes_a_view_and_attention_may_follow_attention():
    def describe(op, x):
        y = op("TRANSPOSE", x, HEADS_FIRST)
        return attend(op, op("TRANSPOSE", attend(op, y, y, y), HEADS_FIRST), x, x)

    plan = check(case(describe, (1, 3, 7, 8)))
    assert algorithms_of(plan) == ["attention", "attention"]


@pytest.mark.parametrize("storage", [None, "TEXTURE_2D"])
@pytest.mark.parametrize("batch", [1, 2])
def test_heads_that_are_merged_with_the_batch(batch, storage):
    """LiteRT's converter writes PyTorch's attention this way, with a mask that has more axes."""

    def describe(op, q, k, v, mask):
        def heads(x, axes):
            split = op("TRANSPOSE", x, axes)
            return op("RESHAPE", split, [3 * batch, *split.shape[2:]])

        scores = op("BATCH_MATMUL", heads(q, [0, 2, 1, 3]), heads(k, [0, 2, 3, 1]))
        weights = op("RESHAPE", op("SOFTMAX", op("ADD", scores, mask)), scores.shape)
        mixed = op("BATCH_MATMUL", weights, heads(v, [0, 2, 1, 3]))
        return op("TRANSPOSE", op("RESHAPE", mixed, [batch, 3, 9, 6]), [0, 2, 1, 3])

    shapes = (batch, 9, 3, 8), (batch, 11, 3, 8), (batch, 11, 3, 6), (1, 1, 9, 11)
    (variant,) = variants_of(check(case(describe, *shapes), storage=storage))
    assert variant.startswith("attention")


@pytest.mark.parametrize("precision", ["f32", "f32_f16"])
@pytest.mark.parametrize("is_h100", [False, True])
def test_memory_grows_with_the_length_and_not_with_its_square(request, is_h100, precision):
    def describe(op, x):
        q, k, v = (op(name, x) for name in ("TANH", "SIN", "COS"))
        return op("SOFTMAX", attend(op, q, k, v))

    def arena_bytes(length):
        subject = case(describe, (1, 6, length, 64), expected=lambda x: [x])
        return compile_case(subject, precision=precision).plan().arena_bytes

    if is_h100:
        request.getfixturevalue("h100")
    assert 0 < arena_bytes(5120) <= 10 * arena_bytes(512)
