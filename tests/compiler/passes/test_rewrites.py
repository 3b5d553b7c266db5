"""Rewrites that take work out of the graphs that converters write."""

import numpy as np
import pytest

from tests.support import case, check, compile_case, noise, operators_of, weights

CHANNELS_FIRST, CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def there_and_back(between, back=CHANNELS_LAST):
    def describe(op, x):
        layer = op("CONV_2D", x, weights(6, 1, 1, 5), weights(6))
        return op("TRANSPOSE", between(op, op("TRANSPOSE", layer, CHANNELS_FIRST)), back)

    return case(describe, (2, 3, 6, 5))


@pytest.mark.parametrize(
    ("between", "back", "operators"),
    [
        (lambda op, x: x, CHANNELS_LAST, "CONV_2D"),
        (lambda op, x: op("MUL", op("GELU", x), 3.0), CHANNELS_LAST, "CONV_2D+GELU+MUL"),
        (lambda op, x: op("TANH", op("RESHAPE", x, [2, 6, 18])), [0, 2, 1], "CONV_2D+TANH"),
        (lambda op, x: x, [0, -2, -1, 1], "CONV_2D"),
    ],
)
def test_transposes_that_undo_each_other_go(between, back, operators):
    assert operators_of(check(there_and_back(between, back))) == [operators]


@pytest.mark.parametrize(
    ("between", "back"),
    [
        (lambda op, x: x, [0, 3, 2, 1]),
        (lambda op, x: op("MUL", x, weights(6)), CHANNELS_LAST),
        (lambda op, x: op("RESHAPE", x, [2, 3, 6, 6]), CHANNELS_LAST),
    ],
)
def test_other_transposes_stay(between, back):
    assert "+".join(operators_of(check(there_and_back(between, back)))).count("TRANSPOSE") == 2


WHOLE = {"filter_height": 40, "filter_width": 30, "stride_h": 40, "stride_w": 30}


@pytest.mark.parametrize(
    ("total", "keeps_padding"),
    [
        (lambda op, x: op("AVERAGE_POOL_2D", x, padding="VALID", **WHOLE), False),
        (lambda op, x: op("AVERAGE_POOL_2D", x, fused_activation_function="RELU", **WHOLE), False),
        (lambda op, x: op("MEAN", x, [2, -3]), False),
        (lambda op, x: op("SUM", x, [1, 2, 3], keep_dims=True), False),
        (lambda op, x: op("MEAN", x, [1]), True),
    ],
)
def test_a_sum_leaves_out_the_zeros_of_a_pad(total, keeps_padding):
    def describe(op, x):
        return total(op, op("PAD", x, [[0, 0], [1, 36], [0, 26], [0, 0]]))

    assert ("PAD" in operators_of(check(case(describe, (2, 3, 4, 5))))) == keeps_padding


@pytest.mark.parametrize("fusion", [True, False])
def test_a_layer_with_tiny_weights_still_works_in_half(fusion):
    def describe(op, x):
        filters, bias = 1e-8 * weights(8, 16), 1e-8 * weights(8)
        return op("FULLY_CONNECTED", x, filters, bias, fused_activation_function="RELU")

    subject, options = case(describe, (5, 16)), {"precision": "f16", "fusion": fusion}
    check(subject, **options)
    assert all(step.target.half for step in compile_case(subject, **options).steps)


def test_a_norm_that_only_layers_read_is_stored_in_half():
    def describe(op, x):
        centred = op("SUB", x, op("MEAN", x, [1], keep_dims=True))
        variance = op("MEAN", op("SQUARE", centred), [1], keep_dims=True)
        normalized = op("MUL", centred, op("RSQRT", op("ADD", variance, 1e-5)))
        return op("FULLY_CONNECTED", normalized, weights(8, 16), None)

    subject = case(describe, np.float32(1000) * noise((5, 16)))
    assert check(subject, precision="f16").operations[0].dtype == "float16"
    assert check(subject, precision="f16", float32_nodes=[7]).operations[0].dtype == "float32"
