"""Reductions over the channels fuse with the elementwise operators around them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cl_delegate.compiler.select.selection import Tactics
from tests.compiler.declines import declines_of
from tests.layers import EPSILON, rms_norm
from tests.support import (
    assert_close,
    case,
    check,
    check_drawn,
    noise,
    operators_of,
    run_case,
    weights,
)


def layer_norm(op, x):
    """As TensorFlow spells it."""
    mean = op("MEAN", x, [-1], keep_dims=True)
    variance = op("MEAN", op("SQUARED_DIFFERENCE", x, mean), [-1], keep_dims=True)
    gain = op("MUL", op("RSQRT", op("ADD", variance, EPSILON)), weights(x.shape[-1]))
    return op("ADD", op("MUL", x, gain), op("SUB", weights(x.shape[-1]), op("MUL", mean, gain)))


def layer_norm_with_reshapes(op, x):
    rows = [*x.shape[:-1], 1]
    mean = op("MUL", op("SUM", x, [-1]), np.float32(1 / x.shape[-1]))
    centred = op("SUB", x, op("RESHAPE", mean, rows))
    variance = op("MEAN", op("MUL", centred, centred), [-1])
    return op("MUL", centred, op("RESHAPE", op("RSQRT", op("ADD", variance, EPSILON)), rows))


def independent_moments(op, x):
    mean, power = (op("MEAN", y, [-1], keep_dims=True) for y in (x, op("SQUARE", x)))
    return op("MUL", op("SUB", x, mean), op("SUB", power, op("SQUARE", mean)))


def spelled_softmax(op, x):
    shares = op("EXP", op("SUB", x, op("REDUCE_MAX", x, [-1], keep_dims=True)))
    return op("DIV", shares, op("SUM", shares, [-1], keep_dims=True))


def l2_norm(op, x):
    return op("L2_NORMALIZATION", x)


NORMS = [layer_norm, layer_norm_with_reshapes, rms_norm, independent_moments]
NORMS += [spelled_softmax, l2_norm]


@pytest.mark.parametrize("norm", NORMS)
@settings(max_examples=settings().max_examples // 2)
@given(st.data(), st.lists(st.integers(1, 6), min_size=1, max_size=3), st.integers(5, 300))
def test_a_norm_is_one_kernel(norm, data, leading, channels):
    plan = check_drawn(data, case(norm, (*leading, channels)))
    assert [o.variant for o in plan.operations if o.operators != ("COPY",)] == ["row_statistics"]


def test_a_residual_stays_with_its_layer_and_two_norms_are_two_kernels():
    def describe(op, x):
        y = op("ADD", op("FULLY_CONNECTED", x, weights(9, 9), None), x)
        return layer_norm(op, layer_norm(op, y))

    first, *norms = check(case(describe, (3, 9))).operations
    assert first.operators == ("FULLY_CONNECTED", "ADD")
    assert [(len(o.operators), o.variant) for o in norms] == [(10, "row_statistics")] * 2


def test_a_number_for_each_row_that_broadcasts_along_the_columns_is_not_fused():
    subject = case(lambda op, x: op("SUB", x, op("MEAN", x, [1])), (6, 6))
    assert operators_of(check(subject)) == ["MEAN", "SUB"]


def mean_is_an_output(op, x):
    mean = op("MEAN", x, [-1], keep_dims=True)
    return [op("SUB", x, mean), mean]


@pytest.mark.parametrize(
    ("describe", "shape", "reason"),
    [
        (mean_is_an_output, (6, 6), "the result of node 0 (MEAN) is also an output"),
        (lambda op, x: op("SUB", x, op("MEAN", x, [1])), (6, 6), "node 1 (SUB) does not apply"),
        (rms_norm, (2, 20_000), "2 rows of 20,000 are too few and too long"),
        (layer_norm, (6, 6), None),
    ],
)
def test_why_a_norm_is_declined(describe, shape, reason):
    declines = declines_of(case(describe, shape), "find_norms")
    assert reason in declines if reason else not declines


def test_a_large_offset_costs_no_accuracy_in_half():
    x = 3000 + 50 * noise((4, 96))
    subject = case(layer_norm_with_reshapes, x)
    assert_close(run_case(subject, precision="f32_f16")[0], subject.oracle(), 1e-4)


@st.composite
def graphs_around_reductions(draw):
    """On a cube, where a reduction's result can broadcast along any axis."""
    size, picks = draw(st.sampled_from([2, 5])), st.integers(0, 99)
    kinds = st.sampled_from(["reduce", "reduce", "reshape", "TANH", "ADD", "MUL", "SUB", "SUB"])
    steps = draw(st.lists(st.tuples(kinds, picks, picks), min_size=3, max_size=9))
    exposed = draw(st.lists(picks, max_size=1))

    def describe(op, x, column):
        values = [column, x]
        for kind, near, other in steps:
            y = values[-1 - near % 2]
            if kind == "reduce":
                y = y if len(y.shape) == 3 else x
                name = ("MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM")[other % 4]
                y = op(name, y, [1 if other > 90 else 2], keep_dims=near % 3 > 0)
            elif kind == "reshape":
                forms = [(size, size, 1), (size, 1, size), (size, size)]
                y = op("RESHAPE", y, forms[other % 3]) if np.prod(y.shape) == size**2 else y
            else:
                y = op(kind, y) if kind == "TANH" else op(kind, y, values[other % len(values)])
            values.append(y)
        return [op("SUB", x, values[-1]), *(values[i % len(values)] for i in exposed)]

    return case(describe, (size, size, size), (size, 1))


@settings(max_examples=4 * settings().max_examples)
@given(graphs_around_reductions())
def test_any_graph_around_reductions(subject):
    check(subject)


@pytest.mark.parametrize(("lanes", "channels"), [(4, 150), (8, 70), (32, 70), (128, 1001)])
def test_every_way_to_share_a_row(lanes, channels):
    """A row may be held in registers or read again, and be summed in one team of lanes or more."""

    def describe(op, x):
        return rms_norm(op, op("SUB", x, op("REDUCE_MAX", x, [-1], keep_dims=True)))

    def choose(node, choices):
        return next(choice for choice in choices if choice.candidate.tiling == (lanes,))

    options = {"tactics": Tactics(group_size=128), "chaining": False}
    assert len(check(case(describe, (7, channels)), choose, **options).operations) == 1
