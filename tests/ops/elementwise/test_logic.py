import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.strategies import broadcasting_shapes
from tests.support import case, channel_counts, check, check_drawn, noise, shapes, weights

COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]


@given(
    st.data(),
    broadcasting_shapes(),
    st.sampled_from(COMPARISONS),
    st.sampled_from(["f4", "i4", "i8"]),
)
def test_comparisons_and_selection(data, pair, name, dtype):
    def describe(op, a, b):
        truth = op(name, a, b)
        mixed = op(
            "LOGICAL_OR", op("LOGICAL_AND", truth, op("LESS", a, a)), op("LOGICAL_NOT", truth)
        )
        return [truth, op("SELECT_V2", mixed, a, b)]

    check_drawn(
        data,
        case(
            describe,
            *(np.asarray(np.rint(noise(s[-4:], seed=i)), dtype) for i, s in enumerate(pair)),
        ),
    )


def test_types_change_after_a_producer():
    def describe(op, x):
        y = op("FULLY_CONNECTED", x, weights(6, 5), None)
        counted = op("CAST", op("MUL", y, 10.0), out_data_type="INT32")
        return [
            op("BITWISE_XOR", counted, 5),
            op("CAST", op("ARG_MAX", x, [1]), out_data_type="FLOAT32"),
        ]

    check(case(describe, (4, 5)))


@pytest.mark.parametrize("name", ["ARG_MAX", "ARG_MIN"])
@given(
    st.data(), shapes(1), st.sampled_from(["INT32", "INT64"]), st.sampled_from(["f4", "u1", "i4"])
)
def test_arg_extremes_take_the_first_among_equals(name, data, shape, result, dtype):
    axis, x = (
        data.draw(st.integers(-len(shape), len(shape) - 1)),
        np.abs(np.rint(noise(shape))).astype(dtype),
    )
    check_drawn(data, case(lambda op, x: op(name, x, [axis], output_type=result), x))


@pytest.mark.parametrize(("name", "count"), [("ARG_MAX", 33001), ("ARG_MIN", 9)])
def test_arg_extremes_pass_over_nans_on_long_and_short_axes(name, count):
    x = np.rint(noise((count, 4)))
    x[0, 0] = x[7, 1] = x[:, 2] = np.nan
    plan = check(case(lambda op, x: op(name, x, [0]), x))
    assert ("arg_extreme" in [operation.variant for operation in plan.operations]) == (count == 9)
    check(case(lambda op: op(name, x, [0])))


@given(
    st.data(),
    broadcasting_shapes(),
    st.tuples(*[channel_counts] * 3),
    st.tuples(*[st.booleans()] * 3),
)
def test_batch_matmul(data, batches, sizes, flags):
    (rows, depth, columns), (adj_x, adj_y, constant) = sizes, flags
    left = (*batches[0][:-1][-3:], *((depth, rows) if adj_x else (rows, depth)))
    right = noise(
        (*batches[1][:-1][-3:], *((columns, depth) if adj_y else (depth, columns))), seed=5
    )

    def describe(op, a, b):
        return op("BATCH_MATMUL", a, right if constant else b, adj_x=adj_x, adj_y=adj_y)

    check_drawn(data, case(describe, left, right))


@pytest.mark.parametrize("first", ["MINIMUM", "MAXIMUM"])
@pytest.mark.parametrize("second", ["MAXIMUM", "RELU", "RELU6"])
@pytest.mark.parametrize("is_constant", [False, True])
def test_a_clamped_integer_compared_with_what_it_came_from(first, second, is_constant):
    """NVIDIA's assembler folds such a comparison into the clamp, wrongly."""
    numbers = np.arange(-4, 12, dtype=np.int32)
    x, y = np.meshgrid(numbers, numbers)
    limit = np.int32(3) if is_constant else y
    clamped = np.maximum((np.minimum if first == "MINIMUM" else np.maximum)(x, limit), 0)
    clamped = np.minimum(clamped, 6) if second == "RELU6" else clamped

    def describe(op, x, y):
        y = limit if is_constant else y
        outputs = []
        for other in (x, y):
            z = op(second, op(first, x, y), *[np.int32(0)] * (second == "MAXIMUM"))
            outputs.append(op("SELECT_V2", op("EQUAL", z, other), z, np.int32(-9)))
        return outputs

    right = [np.where(clamped == other, clamped, -9) for other in (x, limit)]
    check(case(describe, x, y, expected=lambda *inputs: right), bake_sizes=True)
