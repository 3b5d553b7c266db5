import numpy as np
import pytest

from cl_delegate.ops.conv import sub_pixel
from tests.support import case, check, noise, run_case, variants_of, weights


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(sub_pixel, "_MANY_WEIGHTS", 0)


@pytest.mark.parametrize(
    ("kernel", "strides", "padding", "source", "result"),
    [
        ((3, 3), (2, 2), "SAME", (4, 5), (8, 9)),
        ((2, 2), (2, 2), "VALID", (3, 4), (7, 8)),
        ((4, 5), (2, 3), "VALID", (3, 2), (8, 8)),
        ((3, 4), (1, 1), "SAME", (4, 5), (4, 5)),
        ((16, 1), (4, 1), "SAME", (6, 1), (24, 1)),
        ((1, 7), (1, 2), "SAME", (2, 6), (2, 11)),
    ],
)
@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_it_equals_litert(kernel, strides, padding, source, result, precision):
    options = {"stride_h": strides[0], "stride_w": strides[1], "padding": padding}
    options["fused_activation_function"] = "RELU" if precision == "f16" else "NONE"
    operands = [2, *result, 3], weights(3, *kernel, 5)
    subject = case(
        lambda op, x: op("TRANSPOSE_CONV", *operands, x, weights(3), **options), (2, *source, 5)
    )
    assert "transposed" not in variants_of(check(subject, precision=precision))


def test_an_overflow_is_clamped_as_in_litert():
    x, ones = np.abs(noise((1, 3, 1, 4))) + np.float32(3e38), np.ones((2, 2, 1, 4), "f4")
    bias = np.zeros(2, "f4")
    subject = case(lambda op, x: op("TRANSPOSE_CONV", [1, 6, 1, 2], ones, x, bias, stride_h=2), x)
    np.testing.assert_array_equal(run_case(subject)[0][0], subject.oracle()[0])
