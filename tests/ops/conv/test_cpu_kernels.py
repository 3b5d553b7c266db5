"""The convolution kernels that only a CPU gets: matmul/banded.cl and conv/depthwise_segments.cl."""

import numpy as np
import pytest

from cl_delegate.compiler.select.selection import cheapest
from cl_delegate.compiler.select.tuning_results import TuningResults, kernel_key
from cl_delegate.ops.matmul import banded
from tests.ops.quantized_data import bias_for, filters
from tests.ops.variants import CPU_FILES, on_cpu, sample
from tests.support import (
    STORAGES,
    Scaled,
    assert_close,
    case,
    check,
    compile_case,
    noise,
    operators_of,
    run_case,
    scale,
    weights,
)


def check_on_cpu(subject, threads=2, **options):
    return check(subject, on_cpu(threads), chaining=False, **options)


def layer(name, image, filter_shape, **window):
    """Returns a convolution whose fused code depends on both the row and the slice."""
    bias = weights(filter_shape[0 if name == "CONV_2D" else 3])

    def describe(op, x):
        y = op(name, x, weights(*filter_shape), bias, **window)
        return op("RELU", op("ADD", y, noise(y.shape)))

    return case(describe, image)


# Most images have both windows that lie within them, and windows that cross each edge.
CONVOLUTIONS = [
    ((2, 7, 9, 20), (37, 1, 1, 20), {}),
    ((1, 3, 7, 7), (101, 1, 1, 7), {}),
    ((1, 1, 2, 12), (52, 1, 1, 12), {}),
    ((2, 9, 13, 8), (20, 1, 1, 8), {"stride_h": 2, "stride_w": 2}),
    *(((2, 9, 23, c), (19, 3, 3, c), {"stride_w": 2}) for c in (1, 2, 3, 4, 6)),
    ((1, 11, 17, 8), (16, 2, 3, 8), {"dilation_h_factor": 3, "dilation_w_factor": 2}),
    ((2, 6, 8, 8), (16, 3, 2, 8), {"padding": "VALID"}),
    ((1, 5, 13, 24), (60, 3, 3, 8), {}),
    ((1, 5, 13, 24), (60, 1, 1, 8), {}),
]
DEPTHWISE = [
    *(((2, 5, 13, c), (1, 3, 3, c), {}) for c in (1, 12, 14, 24, 48)),
    ((1, 9, 20, 32), (1, 3, 3, 32), {"stride_h": 2, "stride_w": 2}),
    ((1, 7, 14, 8), (1, 5, 4, 8), {"dilation_h_factor": 2}),
    ((1, 5, 14, 8), (1, 2, 3, 8), {"dilation_w_factor": 3}),
    ((1, 4, 17, 8), (1, 3, 2, 8), {"stride_w": 3, "padding": "VALID"}),
    ((1, 1, 101, 16), (1, 1, 7, 16), {}),
    ((1, 2, 1, 16), (1, 3, 3, 16), {}),
]
LAYERS = [("CONV_2D", *each) for each in CONVOLUTIONS]
LAYERS += [("DEPTHWISE_CONV_2D", *each) for each in DEPTHWISE]


@pytest.mark.parametrize(("name", "image", "filter_shape", "window"), LAYERS)
def test_any_number_of_threads(name, image, filter_shape, window):
    subject = layer(name, image, filter_shape, **window)
    for threads in (1, 3, 64):
        assert operators_of(check_on_cpu(subject, threads)) == [f"{name}+ADD+RELU"]


@pytest.mark.parametrize("band_bytes", [1, 1500])
def test_an_input_larger_than_a_band(monkeypatch, band_bytes):
    monkeypatch.setattr(banded, "_BAND_BYTES", band_bytes)
    check_on_cpu(layer("CONV_2D", (1, 7, 19, 20), (150, 1, 1, 20)))


@pytest.mark.optimized
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("name", "channels", "filter_shape", "axis"),
    [("CONV_2D", 3, (19, 3, 3, 3), 0), ("DEPTHWISE_CONV_2D", 16, (1, 3, 3, 16), 3)],
)
def test_integers_are_padded_with_their_zero_point(name, channels, filter_shape, axis, dtype):
    x = Scaled(noise((2, 5, 13, channels), dtype), scale(0.05, 23))
    w = filters(filter_shape, axis, dtype, False, False)
    options = {"result_quantization": scale(0.1, 100 * (dtype == "uint8"))}
    bias = bias_for(x, w)
    check_on_cpu(case(lambda op, x: op(name, x, w, bias, **options), x))


@pytest.mark.optimized
@pytest.mark.parametrize(
    ("name", "filter_shape"),
    [("CONV_2D", (16, 3, 3, 3)), ("CONV_2D", (16, 1, 1, 8)), ("DEPTHWISE_CONV_2D", (1, 3, 3, 16))],
)
def test_a_nan_reaches_only_its_windows(name, filter_shape):
    x = noise((1, 6, 13, filter_shape[3]))
    x[0, 0, 0, 0] = x[0, 3, 12, -1] = x[0, 4, 6, 1] = np.nan
    subject = layer(name, x, filter_shape)
    expected = run_case(subject, conv_variant="naive")[0]
    assert 0 < np.isnan(expected[0]).mean() < 0.5
    assert_close(run_case(subject, on_cpu(), chaining=False)[0], expected)


@pytest.mark.parametrize(
    ("name", "filter_shape"), [("CONV_2D", (20, 1, 1, 16)), ("DEPTHWISE_CONV_2D", (1, 3, 3, 16))]
)
def test_a_strided_view_as_the_input(name, filter_shape):
    def describe(op, x):
        x = op("RESHAPE", op("TRANSPOSE", x, [0, 2, 3, 1, 4]), [1, 7, 4, 16])  # Slices move apart.
        bias = weights(filter_shape[0 if name == "CONV_2D" else 3])
        return op(name, x, weights(*filter_shape), bias)

    assert operators_of(check_on_cpu(case(describe, (1, 2, 7, 4, 8)))) == [name]


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("variant", CPU_FILES)
def test_tuning_results_still_select_the_gpu_tilings(variant, storage):
    """On a CPU, test_variants.py does not reach their kernels, so this takes every storage."""
    tiling = {"rows": 8} if variant == "wide" else {"columns": 4}

    def choose(node, choices):
        if all(choice.variant.name != variant for choice in choices):
            return cheapest(node, choices)
        entry = {"variant": variant, "tiling": tiling}
        choice = TuningResults({kernel_key(node, choices[0].target): entry}).choose(node, choices)
        assert choice.candidate.tiling._asdict() == tiling
        return choice

    check(sample(variant, 4 if storage == "SINGLE_TEXTURE_2D" else 7), choose, storage=storage)


@pytest.mark.parametrize("variant", CPU_FILES)
def test_a_cpu_takes_them_except_in_a_chain(environment, variant):
    for chaining in (False, True):
        (step,) = compile_case(sample(variant, 8), chaining=chaining).steps
        is_taken = step.candidate.build().file == CPU_FILES[variant]
        assert is_taken == (not chaining and not environment.device.is_gpu)


@pytest.mark.parametrize("variant", CPU_FILES)
def test_a_gpu_is_not_offered_them(h100, variant):
    def choose(node, choices):
        assert all(choice.candidate.build().file != CPU_FILES[variant] for choice in choices)
        return choices[0]

    compile_case(sample(variant, 8), choose, chaining=False, conv_variant=variant)
