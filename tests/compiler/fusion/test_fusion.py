import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compiler.mixed_graphs import mixed_graphs
from tests.compiler.random_graphs import random_graphs
from tests.support import (
    STORAGES,
    assert_close,
    case,
    check,
    compile_case,
    operators_of,
    run_case,
    weights,
)

IMAGE = (1, 6, 7, 5)


def conv(op, x, filters=5, size=3, **options):
    return op("CONV_2D", x, weights(filters, size, size, x.shape[3]), weights(filters), **options)


@settings(max_examples=2 * settings().max_examples)
@given(random_graphs(), st.sampled_from([None] * 6 + STORAGES))
def test_fused_equals_unfused_and_the_oracle(subject, storage):
    fused, fused_plan = run_case(subject, storage=storage)
    unfused, unfused_plan = run_case(subject, storage=storage, fusion=False)
    assert_close(fused, unfused)
    assert_close(fused, subject.oracle())
    assert {len(operation.operators) for operation in unfused_plan.operations} == {1}
    assert len(fused_plan.operations) <= len(unfused_plan.operations)


@given(mixed_graphs(), st.sampled_from([None] * 12 + STORAGES))
def test_mixed_ranks_and_types_equal_the_oracle_exactly(subject, storage):
    assert_close(run_case(subject, storage=storage)[0], subject.oracle(), tolerance=0)


def residual(op, x):
    return op("RELU", op("ADD", x, conv(op, x, fused_activation_function="RELU6")))


def swish(op, x):
    y = conv(op, x)
    return op("MUL", y, op("LOGISTIC", y))


def widened_residual(op, x):
    return op("ADD", op("PAD", x, [[0, 0]] * 3 + [[0, 6]]), conv(op, x, 11))


def padded(op, x):
    return conv(op, op("PAD", x, [[0, 0], [2, 0], [1, 3], [0, 0]]), stride_h=2)


def padded_with_ones(op, x):
    return conv(op, op("PADV2", x, [[0, 0], [1, 1], [1, 1], [0, 0]], 1.0))


def also_an_output(op, x):
    y = conv(op, x)
    return [y, op("RELU", y)]


def broadcast_after_reduction(op, x):
    return op("SUB", x, op("MEAN", x, [3], keep_dims=True))


def no_ops(op, x):
    finite = op("ADD", x, x)  # Of an input, a product with 1 would still clamp infinities.
    same = op("RESIZE_BILINEAR", op("PAD", op("MUL", finite, 1.0), [[0, 0]] * 4), IMAGE[1:3])
    op("TANH", x)
    return op("RELU", op("TRANSPOSE", op("CONCATENATION", same), [0, 1, 2, 3]))


def half_weights(op, x):
    return op("CONV_2D", x, op("DEQUANTIZE", weights(4, 1, 1, 5).astype(np.float16)), weights(4))


def shape_arithmetic(op, x):
    batch = op("STRIDED_SLICE", op("SHAPE", x), [0], [1], [1], shrink_axis_mask=1)
    return op("RESHAPE", op("RELU", x), op("PACK", batch, -1, values_count=2))


def heads(op, x):
    parts = [op("RESHAPE", conv(op, x, 4 * n), [1, -1, 4]) for n in range(1, 7)]
    return op("CONCATENATION", *parts, axis=1)


def outputs_without_work(op, x):
    y = op("RELU", x)
    return [x, y, y, op("ADD", [1.0], [2.0])]


@pytest.mark.parametrize(
    ("describe", "operators"),
    [
        (residual, ["CONV_2D+RELU6+ADD+RELU"]),
        (swish, ["CONV_2D+LOGISTIC+MUL"]),
        (widened_residual, ["CONV_2D+PAD+ADD"]),
        (padded, ["CONV_2D"]),
        (padded_with_ones, ["PADV2", "CONV_2D"]),
        (also_an_output, ["CONV_2D", "RELU"]),
        (broadcast_after_reduction, ["MEAN+SUB"]),
        (no_ops, ["ADD+RELU"]),
        (half_weights, ["CONV_2D"]),
        (shape_arithmetic, ["RELU"]),
        (heads, ["CONV_2D"] * 6),
        (outputs_without_work, ["RELU", "COPY", "COPY", "COPY"]),
    ],
)
def test_what_is_left_of_a_graph(describe, operators):
    assert sorted(operators_of(check(case(describe, IMAGE)))) == sorted(operators)


def test_a_long_sum_is_cut_to_fit_the_parameter_limit():
    def describe(op, total, *others):
        for other in others:
            total = op("ADD", total, other)
        return total

    assert 1 < len(check(case(describe, *[IMAGE] * 30), storage="TEXTURE_2D").operations) - 31 < 29


@pytest.mark.parametrize("storage", STORAGES)
def test_padding_lanes_do_not_leak(storage):
    def describe(op, x):
        ones = op("DIV", x, x)
        return [conv(op, ones), op("SOFTMAX", ones), op("SUM", op("LOGISTIC", x), [3])]

    check(case(describe, (1, 3, 3, 1)), storage=storage)


@pytest.mark.parametrize(("last", "tensors"), [(0.0, 1), (-0.0, 2), (1.0, 2)])
def test_a_table_of_one_number_is_not_read(last, tensors):
    table = np.zeros((5, 7), np.float32)
    table[2, 3] = last
    subject = case(lambda op, x: op("MAXIMUM", x, table), (5, 7))
    check(subject)
    assert len(compile_case(subject).steps[0].reads) == tensors
