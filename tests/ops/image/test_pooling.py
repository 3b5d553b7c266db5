import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.image.samples import pool_with_indices, tiling_window, without_ties
from tests.ops.strategies import images, kernels, windows
from tests.support import case, channel_counts, check, check_drawn, operators_of
from tools.accuracy import run_litert


@pytest.mark.parametrize("name", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
@given(st.data(), images, kernels, windows(dilated=False), channel_counts)
def test_pool(name, data, image, kernel, window, channels):
    shape = (image[0], *map(max, image[1:], kernel), channels)
    options = window | {"filter_height": kernel[0], "filter_width": kernel[1]}
    check_drawn(data, case(lambda op, x: op(name, x, **options), shape))


@pytest.mark.parametrize(
    ("name", "becomes"), [("AVERAGE_POOL_2D", ["MEAN", "SUM"]), ("MAX_POOL_2D", ["REDUCE_MAX"] * 2)]
)
def test_a_global_pool_is_a_reduction(name, becomes):
    plan = check(case(lambda op, x: op(name, x, **tiling_window(70, 90)), (2, 70, 90, 5)))
    assert operators_of(plan) == becomes


@given(st.data(), images, kernels, channel_counts)
def test_pooling_with_indices(data, image, kernel, channels):
    x = without_ties((image[0], image[1] * kernel[0], image[2] * kernel[1], channels))
    subject = case(
        lambda op, x: op("MaxPoolingWithArgmax2D", x, **tiling_window(*kernel)),
        x,
        expected=lambda x: pool_with_indices(x, *kernel),
    )
    check_drawn(data, subject)


@given(st.data(), images, st.tuples(st.integers(2, 3), st.integers(2, 3)), channel_counts)
def test_unpooling_equals_litert(data, image, kernel, channels):
    def describe(op, x):
        values, indices = op("MaxPoolingWithArgmax2D", x, **tiling_window(*kernel))
        return op("MaxUnpooling2D", values, indices, padding="VALID", **tiling_window(*kernel))

    subject = case(
        describe, without_ties((1, image[1] * kernel[0], image[2] * kernel[1], channels))
    )
    subject.expected = run_litert(subject.model, subject.inputs)
    check_drawn(data, subject)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_overlapping_windows_unpool_to_their_maxima(padding):
    window = {
        "filter_height": 3,
        "filter_width": 3,
        "stride_h": 2,
        "stride_w": 2,
        "padding": padding,
    }
    x = without_ties((2, 8, 10, 3) if padding == "SAME" else (2, 9, 7, 3))
    (maxima,) = case(lambda op, x: op("MAX_POOL_2D", x, **window), x).oracle()
    kept = np.where(np.isin(x, maxima), x, 0)
    subject = case(
        lambda op, x: op("MaxUnpooling2D", *op("MaxPoolingWithArgmax2D", x, **window), **window),
        x,
        expected=lambda x: [kept],
    )
    check(subject)


@pytest.mark.parametrize("name", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_a_large_window_goes_across_and_then_down(name, padding):
    options = {"filter_height": 7, "filter_width": 8, "stride_h": 3, "stride_w": 2}
    plan = check(case(lambda op, x: op(name, x, padding=padding, **options), (2, 17, 13, 5)))
    assert operators_of(plan) == [name] * 2
