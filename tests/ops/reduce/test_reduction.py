import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.properties import Call, check_call, small_shapes
from tests.support import case, check, check_drawn, noise, operators_of, shapes, variants_of

NAMES = ["SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"]


@pytest.mark.parametrize("name", NAMES)
@given(st.data(), shapes(1), st.booleans())
def test_reduction(name, data, shape, keep):
    axes = data.draw(st.lists(st.integers(-len(shape), len(shape) - 1), min_size=1, max_size=4))
    x = (1 + noise(shape) / 64).astype("f2").astype("f4") if name == "REDUCE_PROD" else noise(shape)
    check_drawn(data, case(lambda op, x: op(name, x, axes, keep_dims=keep), x))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("SUM", "i8"),
        ("MEAN", "i4"),
        ("REDUCE_PROD", "i4"),
        ("REDUCE_MAX", "i1"),
        ("REDUCE_MIN", "i4"),
        ("REDUCE_ANY", "bool"),
        ("REDUCE_ALL", "bool"),
        ("SUM", "bool"),
    ],
)
@given(st.data(), small_shapes(1, 5), st.booleans())
def test_reductions_of_integers_and_truth_values(name, dtype, data, shape, keep):
    axes = data.draw(st.lists(st.integers(-len(shape), len(shape) - 1), min_size=1, max_size=2))
    x = noise(shape, dtype) | 1 if name == "REDUCE_PROD" else noise(shape, dtype)
    check_call(data, Call(name, [x, axes], {"keep_dims": keep}))


@pytest.mark.parametrize("dtype", ["i8", "i1"])
def test_a_reduction_group_reduces_integers(dtype):
    x = noise((300, 5), dtype)
    subject = Call("SUM", [x, [0]], expected=[x.sum(0, dtype)]).answered()
    check(subject, lambda node, choices: max(choices, key=lambda choice: choice.candidate.tiling))


def test_long_and_empty_reductions_of_narrow_integers():
    x = noise((70, 70, 2), "i1")
    check(Call("SUM", [x, [0, 1]], expected=[x.sum((0, 1), "i1")]).answered())
    check(Call("REDUCE_MAX", [x[:0], [0, 1]], expected=[np.full(2, -128, "i1")]).answered())


@pytest.mark.parametrize("axes", [[0, 2, 4], [1, 3, 5]])
def test_alternating_axes(axes):
    check(case(lambda op, x: op("SUM", x, axes), (2, 3, 2, 3, 2, 5)))


@pytest.mark.parametrize("name", NAMES)
def test_folding_on_the_host_equals_the_oracle(name):
    plan = check(case(lambda op, x: op("ADD", x, op(name, noise((3, 5)), [0])), (5,)))
    assert len(plan.operations) == 1


def test_the_sum_of_nothing_is_zero():
    check(case(lambda op, x: op("SUM", x, [1]), (3, 0, 2), expected=lambda x: [x.sum(1)]))


def test_a_mean_in_half_precision_does_not_overflow():
    x = np.full((1, 80, 80, 4), 60000, np.float32)
    check(
        case(lambda op, x: op("MEAN", x, [1, 2]), x, expected=lambda x: [x[:, 0, 0]]),
        precision="f16",
    )


@given(st.data(), shapes(1, 4), st.sampled_from([0, 1001]), st.sampled_from([1.0, 0.3, 20.0]))
def test_softmax(data, shape, more_channels, beta):
    x = noise((*shape[:-1], shape[-1] + more_channels))
    check_drawn(data, case(lambda op, x: op("SOFTMAX", x, beta=beta), x))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((33001,), [0]), ((3, 33002), [1]), ((5003, 2, 7), [0]), ((2, 67, 3, 70, 6), [1, 3, 4])],
)
def test_a_long_reduction_takes_two_passes(shape, axes):
    x = noise(shape) - 9
    subject = case(
        lambda op, x: [op("MEAN", x, axes), op("REDUCE_MAX", x, axes, keep_dims=True)],
        x,
        expected=lambda x: [
            x.mean(tuple(axes), "f8").astype("f4"),
            x.max(tuple(axes), keepdims=True),
        ],
    )
    assert sorted(operators_of(check(subject))) == ["MEAN", "REDUCE_MAX", "REDUCE_MAX", "SUM"]


@pytest.mark.parametrize("beta", [0.7, -2.0, None])
def test_softmax_of_a_vocabulary(beta):
    x = 3 * noise((2, 33001))
    shares = np.exp(x.astype("f8") * (beta or 1))
    shares /= shares.sum(1, keepdims=True)
    subject = case(
        lambda op, x: op("SOFTMAX", x, beta=beta) if beta else op("LOG_SOFTMAX", x),
        x,
        expected=lambda x: [(shares if beta else np.log(shares)).astype("f4")],
    )
    assert "softmax" not in variants_of(check(subject))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_a_reduction_group_finds_the_first_extreme(axis, dtype):
    x = (noise((70, 45)) * 2).round().astype(dtype)
    if dtype == "f4":
        x[::3, ::2] = x[5] = x[:, 7] = np.nan
    first = np.nan_to_num(x, nan=-99).argmax(axis).astype("i4")
    subject = case(lambda op, x: op("ARG_MAX", x, axis), x, expected=lambda x: [first])
    for pick in (0, 1, -1):
        check(subject, lambda node, choices, pick=pick: choices[pick])
