"""Where LiteRT's kernels give the largest float in place of an infinity, so do ours."""

import numpy as np
import pytest

import cl_delegate as cld
from tests.entrances import check_calls
from tests.support import case, noise, run_case

LARGEST = np.finfo(np.float32).max
# Each pixel is of one kind, so that no sum over channels mixes signs.
EXTREMES = np.float32([np.inf, -np.inf, 3e38, -3e38, np.nan, 1]).repeat(4).reshape(1, 1, 6, 4)
ONES, BIAS = np.ones((4, 1, 1, 4), np.float32), np.zeros(4, np.float32)
POOL = {"filter_width": 1, "filter_height": 1}

MODELS = {
    "arithmetic": lambda op, x: [
        op("ADD", x, x),
        op("SUB", x, op("NEG", x)),
        op("MUL", x, 1.0),
        op("DIV", x, 0.0),
        op("ADD_N", x, x),
    ],
    "fused": lambda op, x: op("MUL", op("ADD", x, x), 0.0),
    "activation": lambda op, x: op(
        "ADD", op("MAXIMUM", op("SIGN", x), 2.0), np.inf, fused_activation_function="RELU"
    ),
    "layers": lambda op, x: [
        op("CONV_2D", x, ONES, BIAS),
        op("DEPTHWISE_CONV_2D", x, 2 * ONES.reshape(4, 1, 1, 4)[:1], BIAS, depth_multiplier=1),
        op("RESHAPE", op("FULLY_CONNECTED", x, ONES.reshape(4, 4), BIAS), [2, 3, 4]),
        op("TRANSPOSE_CONV", [1, 1, 6, 4], ONES, x, BIAS),
        op("AVERAGE_POOL_2D", x, **POOL),
    ],
    "not clamped": lambda op, x: [
        op("SQUARE", x),
        op("SUM", x, 3),
        op("BATCH_MATMUL", x, ONES[:, 0, 0]),
    ],
}


def assert_as_litert(subject, **options):
    for found, wanted in zip(run_case(subject, **options)[0], subject.oracle(), strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("name", MODELS)
def test_results_at_the_ends_of_the_range(name):
    assert_as_litert(case(MODELS[name], EXTREMES), vendor_kernels=name in ("arithmetic", "fused"))


@pytest.mark.parametrize("precision", ["f32", "f32_f16"])
def test_activations_keep_a_nan(precision):
    values = np.float32([np.nan, -np.nan, -2, -0.5, 0, 0.5, 7, np.nan]).reshape(1, 1, 2, 4)

    def describe(op, x):
        names = ("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "SIGN")
        alone = [op(name, operand) for name in names for operand in (x, values)]
        return [*alone, op("ADD", x, x, fused_activation_function="RELU6")]

    subject = case(describe, values)
    assert all(np.isnan(y).sum() == 3 for y in subject.oracle())
    assert_as_litert(subject, precision=precision)


def test_extremes_of_infinities_and_float16_tensors():
    def describe(op, x, half):
        ends = [op(name, x, 3) for name in ("REDUCE_MAX", "REDUCE_MIN")]
        return [*ends, op("MAX_POOL_2D", x, **POOL), op("ADD", half, half)]

    assert_as_litert(case(describe, EXTREMES[:, :, :4], np.float16([6e4, -6e4, np.inf, 1])))


def test_constants_are_folded_with_the_limits():
    def describe(op, x):
        return op("MUL", op("MUL", np.float32([np.inf, 3e38]), 2.0), x)

    assert_as_litert(case(describe, np.float32([0, 0.5])))


@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize("fusion", [True, False])
def test_a_row_that_is_masked_whole_attends_evenly(precision, fusion):
    def describe(op, q, k, v, mask):
        scores = op("ADD", op("ADD", op("BATCH_MATMUL", q, k, adj_y=True), mask), mask)
        return op("BATCH_MATMUL", op("SOFTMAX", scores), v)

    mask = np.zeros((5, 5), np.float32)
    mask[0], mask[1], mask[2, 3:] = -np.inf, -LARGEST, -np.inf
    subject = case(describe, (1, 5, 8), (1, 5, 8), (1, 5, 8), mask)
    tolerance = 1e-5 if precision == "f32" else 3e-3
    check_calls(subject.model, [subject.inputs], tolerance, precision=precision, fusion=fusion)


def test_eager_operators_follow_numpy():
    assert np.isinf(cld.divide(np.abs(noise((5,))), np.float32(0)).numpy()).all()
