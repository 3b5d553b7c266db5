"""The dense layers of a squeeze-and-excite block fuse with the nodes that apply their result."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compiler.declines import declines_of
from tests.layers import dense, excitation_layers, squeeze_and_excite
from tests.support import case, channel_counts, check, check_drawn, noise, operators_of, variants_of

IMAGE = (2, 5, 6, 8)


@settings(max_examples=3 * settings().max_examples)
@given(
    st.data(),
    st.tuples(st.integers(1, 3), st.integers(2, 30), st.integers(1, 30)),
    st.one_of(channel_counts, st.just(150)),
    st.one_of(channel_counts, st.just(70)),
)
def test_a_block_is_a_mean_and_one_kernel(data, image, channels, hidden):
    def describe(op, x):
        middle = dense(op, op("MEAN", x, [1, 2], keep_dims=True), hidden)
        middle = op("MUL", middle, op("LOGISTIC", middle))
        factors = op("RELU6", op("ADD", dense(op, middle, channels), np.float32(3)))
        return op("ADD", op("MUL", op("MUL", factors, np.float32(1 / 6)), x), noise((channels,)))

    plan = check_drawn(data, case(describe, (*image, channels)))
    assert variants_of(plan) == ["reduce", "excitation"]


@pytest.mark.parametrize("chaining", [False, True])
def test_matrices_with_a_reshape(chaining):
    def describe(op, x):
        return op(
            "MUL", x, op("RESHAPE", excitation_layers(op, x, keep_dims=False)[1], [2, 1, 1, 8])
        )

    plan = check(case(describe, IMAGE), chaining=chaining)
    assert variants_of(plan) == ["reduce", "excitation"]


def test_what_linked_code_makes_of_padding_lanes_is_not_summed():
    def describe(op, x):
        middle = dense(op, op("MEAN", x, [1, 2], keep_dims=True), 3)
        return op("MUL", x, dense(op, op("DIV", middle, middle), 7))

    assert variants_of(check(case(describe, (2, 5, 6, 7)))) == ["reduce", "excitation"]


def hidden_is_an_output(op, x):
    middle, factors = excitation_layers(op, x)
    return [op("MUL", x, factors), middle]


def factors_are_used_twice(op, x):
    factors = excitation_layers(op, x)[1]
    return [op("MUL", x, factors), op("ADD", x, factors)]


def factors_belong_to_columns(op, x):
    return op("MUL", op("RESHAPE", x, [5, 6, 2, 8]), excitation_layers(op, x, keep_dims=False)[1])


def a_reshape_changes_the_rows(op, x):
    factors = op("RESHAPE", excitation_layers(op, x)[1], [4, 1, 4])
    return op("MUL", op("RESHAPE", x, [4, 30, 4]), factors)


def one_factor_for_all_channels(op, x):
    return op("MUL", x, dense(op, dense(op, op("MEAN", x, [1, 2], keep_dims=True), 4), 1))


def the_layers_are_large(op, x):
    return squeeze_and_excite(op, x, hidden=2052)


@pytest.mark.parametrize(
    ("describe", "reason"),
    [
        (hidden_is_an_output, "is also an output"),
        (factors_are_used_twice, "node 3 (LOGISTIC) is also read by node 5 (ADD)"),
        (factors_belong_to_columns, "does not give one factor for each image and channel"),
        (a_reshape_changes_the_rows, None),
        (one_factor_for_all_channels, "does not give one factor for each image and channel"),
        (the_layers_are_large, "no EXCITATION kernel takes these sizes"),
    ],
)
def test_what_is_not_fused(describe, reason):
    subject = case(describe, IMAGE)
    assert "excitation" not in variants_of(check(subject))
    declines = declines_of(subject, "fuse_excitation")
    assert reason in declines if reason else not declines


def test_options_that_rule_it_out():
    subject = case(squeeze_and_excite, IMAGE)
    assert variants_of(check(subject, conv_variant="naive")).count("naive") == 2
    assert operators_of(check(subject, fusion=False))[-1] == "MUL"
