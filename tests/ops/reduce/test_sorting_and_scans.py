"""Sorting, running sums, and operators that make tensors from sizes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.properties import Call, check_call, each_type, indices, small, small_shapes
from tests.ops.strategies import broadcasting_shapes
from tests.support import case, check, noise, run_case


@each_type(dtype=["f4", "u1", "i8"])
@given(st.data(), small_shapes(0, 2), st.sampled_from([1, 3, 8, 37, 512, 513, 1300, 2600]))
def test_top_k_takes_the_first_among_equals(dtype, data, rows, count):
    k = min(count, data.draw(st.sampled_from([1, 5, 100, 700, count])))
    keys = data.draw(st.sampled_from([small, noise]))((*rows, count), dtype)
    check_call(data, Call("TOPK_V2", [keys, k]))


def test_top_k_of_infinities_nans_and_nothing():
    keys = np.tile(np.array([np.nan, -np.inf, 0.0, -0.0, np.inf, -np.nan], "f4"), 200)
    order = np.argsort(-keys, kind="stable").astype("i4")
    for k in (1200, 0):
        check(Call("TOPK_V2", [keys, k], expected=[keys[order[:k]], order[:k]]).answered())


@each_type(dtype=["f4", "i4", "i8"])
@given(st.data(), small_shapes(1, 5), st.booleans(), st.booleans())
def test_cumsum(dtype, data, shape, exclusive, reverse):
    axis, shape = data.draw(st.integers(-len(shape), len(shape) - 1)), list(shape)
    shape[axis] = data.draw(st.sampled_from([1, 7, 64, 65, 203]))
    options = {"exclusive": exclusive, "reverse": reverse}
    check_call(data, Call("CUMSUM", [noise(shape, dtype), axis], options))


@pytest.mark.parametrize("shape", [(9001,), (9001, 3)])
@pytest.mark.parametrize("reverse", [False, True])
def test_cumsum_with_three_levels(shape, reverse):
    check(Call("CUMSUM", [noise(shape, "i4"), 0], {"reverse": reverse}).answered())


@each_type(dtype=["i4", "i8", "f4"])
@given(st.data(), st.integers(-9, 9), st.integers(1, 40), st.sampled_from([1, 3, -2]))
def test_range(dtype, data, start, length, delta):
    bounds = np.array([start, start + length * np.sign(delta), delta], dtype)
    bounds = bounds * np.float32(0.1) if dtype == "f4" else bounds
    check_call(data, Call("RANGE", list(bounds)), precision="f32")


def test_a_range_too_long_to_fold():
    plan = check(Call("RANGE", [7, -(3 << 22) - 300, -3]).answered())
    assert "scan" in [operation.variant for operation in plan.operations]


@each_type(dtype=["f4", "i8", "bool"])
@given(st.data(), small_shapes(least=0))
def test_fill_zeros_like_and_rank(dtype, data, shape):
    check_call(data, Call("FILL", [list(shape), noise((), dtype)]))
    zeros = [np.zeros(shape, dtype)] if dtype == "bool" else None
    check_call(data, Call("ZEROS_LIKE", [noise(shape, dtype)], expected=zeros))
    check_call(data, Call("RANK", [noise(shape, dtype)]))


@given(st.data(), broadcasting_shapes())
def test_broadcast_args(data, pair):
    check_call(data, Call("BROADCAST_ARGS", [[1, *shape] for shape in pair]))


@each_type(dtype=["f4", "i4", "bool"], index_type=["i4", "i8"])
@given(st.data(), small_shapes(0, 5), st.integers(1, 9))
def test_one_hot(dtype, index_type, data, shape, depth):
    on, off = np.array(3, dtype), np.array(dtype != "bool", dtype)
    operands = [indices(shape, depth + 1, index_type, low=-1), depth, on, off]
    check_call(data, Call("ONE_HOT", operands, {"axis": data.draw(st.integers(-1, len(shape)))}))


@each_type(dtype=["f4", "i8"])
@given(st.data(), small_shapes(2, 5))
def test_diagonals(dtype, data, shape):
    diagonal = noise((*shape[:-2], min(shape[-2:])), dtype)
    check_call(data, Call("MATRIX_DIAG", [diagonal]))
    check_call(data, Call("MATRIX_SET_DIAG", [noise(shape, dtype), diagonal]))


def test_shape_arithmetic_costs_no_kernel():
    def describe(op, x):
        shape = op("SHAPE", x)
        leading = op(
            "REDUCE_PROD", op("GATHER", shape, op("RANGE", 0, op("SUB", op("RANK", x), 1), 1)), [0]
        )
        half = op("FLOOR_DIV", op("REDUCE_MAX", op("REVERSE_V2", shape, [0]), [0]), 2)
        sizes = op("PACK", op("DIV", op("MUL", leading, 4), 2), half, values_count=2)
        return op("NEG", op("RESHAPE", x, op("ADD", sizes, op("ZEROS_LIKE", sizes))))

    assert len(check(case(describe, (2, 3, 8))).operations) == 1


def test_long_sums_in_half_precision_do_not_stall():
    """In half, 2048 + 1 is 2048."""
    subject = case(lambda op, x: op("NEG", op("CUMSUM", op("ABS", x), 0)), np.ones(5000, "f4"))
    found = run_case(subject, precision="f16")[0][0]
    np.testing.assert_allclose(found, subject.oracle()[0], rtol=1e-3)


def test_the_general_kernels_share_a_chain():
    """The kernels' macros, functions and uses of local memory must not clash."""

    def describe(op, x):
        values, order = op("TOPK_V2", x, 70)
        sums = op("UNSORTED_SEGMENT_SUM", op("CUMSUM", values, 1), op("FLOOR_MOD", order, 5), 5)
        return [sums, op("SUM", order, [1])]

    plan = check(case(describe, (2, 600)), chaining=True)
    assert plan.launches < len(plan.operations)
