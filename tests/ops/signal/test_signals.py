"""Norms, volumes, spectra and resampling."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cl_delegate as cld
from tests.entrances import check_calls
from tests.ops.properties import Call, check_call, small_shapes
from tests.ops.signal.samples import resampling
from tests.ops.strategies import activations
from tests.support import (
    Scaled,
    case,
    channel_counts,
    check,
    noise,
    run_case,
    scale,
    shapes,
    weights,
)

paddings = st.sampled_from(["SAME", "VALID"])


@given(st.data(), shapes(4, 4), small_shapes(2, 2))
def test_resampler(data, shape, size):
    check_call(data, resampling(shape, size))


def test_far_places_sample_zeros():
    warp = np.array([np.nan, 0, 0, np.inf, -np.inf, 0, 3e9, -3e9], "f4").reshape(1, 1, 4, 2)
    expected = [np.zeros((1, 1, 4, 3), "f4")]
    check(Call("Resampler", [noise((1, 2, 2, 3)), warp], expected=expected).answered())


@given(st.data(), shapes(1, 4))
def test_l2_normalization_and_log_softmax(data, shape):
    x = noise(shape)
    x[0] = 0
    check_call(data, Call("L2_NORMALIZATION", [x]))
    check_call(data, Call("LOG_SOFTMAX", [x * 64]))


def test_rfft2d_of_one_column():
    """LiteRT's kernel is wrong for a width of 1."""
    x = noise((2, 8, 3))
    (found,), _ = run_case(case(lambda op, x: op("RFFT2D", x, [8, 1]), x))
    np.testing.assert_allclose(found, np.fft.rfft2(x, (8, 1)), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "lengths"),
    [
        ((37, 1, 2048), (1, 2048)),
        ((3, 1, 5000), (1, 4096)),
        ((2, 3, 8000), (2, 8192)),
        ((1, 70000), (1, 65536)),
        ((2, 500, 9), (512, 16)),
        ((1500, 5), (2048, 4)),
        pytest.param((1, 1 << 22), (1, 1 << 22), marks=pytest.mark.slow),
    ],
)
def test_rfft2d_of_each_kind_of_length(shape, lengths):
    x = noise(shape)
    (found,), _ = run_case(case(lambda op, x: op("RFFT2D", x, lengths), x))
    expected = np.fft.rfft2(x.astype("f8"), lengths)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6 * np.abs(expected).max())
    assert not found[..., 0, 0].imag.any()


@pytest.mark.parametrize("scale", [2.0**-12, 2.0**12])
def test_a_norm_survives_half_precision(scale):
    def describe(op, x):
        return op("L2_NORMALIZATION", op("NEG", x))

    check(case(describe, np.sign(noise((2, 40))) * np.float32(scale)), precision="f16")


@given(st.data(), shapes(4, 4), st.sampled_from([0, 2, 100]), st.sampled_from([0.5, 0.75]))
def test_local_response_normalization(data, shape, radius, beta):
    options = {"radius": radius, "bias": 2.0, "alpha": 0.3, "beta": beta}
    check_call(data, Call("LOCAL_RESPONSE_NORMALIZATION", [noise(shape)], options, reference=False))


@given(st.data(), shapes(4, 4), paddings, activations)
def test_l2_pool(data, shape, padding, activation):
    options = {"padding": padding, "fused_activation_function": activation}
    options |= {"filter_height": data.draw(st.integers(1, shape[1])), "stride_h": 2}
    options |= {"filter_width": data.draw(st.integers(1, shape[2])), "stride_w": 3}
    check_call(data, Call("L2_POOL_2D", [noise(shape)], options))


@pytest.mark.parametrize("transposed", [False, True])
@given(st.data(), paddings, activations, channel_counts, st.booleans(), st.booleans())
def test_convolution_in_three_dimensions(
    transposed, data, padding, activation, channels, biased, constant
):
    kernel, strides, dilations, extra = (
        np.array(data.draw(st.tuples(*[st.integers(1, most)] * 3))) for most in (3, 3, 2, 4)
    )
    options = {"padding": padding, "fused_activation_function": activation}
    for axis, stride, dilation in zip("dhw", strides.tolist(), dilations.tolist(), strict=True):
        options |= {f"stride_{axis}": stride, f"dilation_{axis}_factor": dilation}
    large = (kernel - 1) * dilations + extra
    steps = -(-(large if padding == "SAME" else extra) // strides)
    cube = weights(*kernel, 5, channels).astype("f2").astype("f4")
    cube = cube.tolist() if constant else cube
    if transposed:
        operands = [[2, *large.tolist(), 5], cube, noise((2, *steps, channels))]
    else:
        operands = [noise((2, *large, 5)), cube]
    operands += [weights(5 if transposed else channels).tolist()] * biased
    check_call(data, Call("CONV_3D_TRANSPOSE" if transposed else "CONV_3D", operands, options))


@given(
    st.data(),
    small_shapes(2, 4),
    st.sampled_from([1, 2, 8, 16]),
    st.sampled_from([2, 4, 32, 1024]),
    st.sampled_from([0, 1100]),
)
def test_rfft2d(data, shape, height, width, more):
    def describe(op, x):
        spectrum = op("RFFT2D", x, [height, width])
        return [spectrum, *(op(name, spectrum) for name in ("REAL", "IMAG", "COMPLEX_ABS"))]

    subject = case(describe, (*shape[:-1], shape[-1] + more))
    found, expected = run_case(subject)[0], subject.oracle()
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 * expected[3].max())


@pytest.mark.parametrize(
    "stored", [Scaled(noise((3, 5), "i1"), scale(0.1, 3)), noise((3, 5), "f2")]
)
def test_numeric_verify(stored):
    def verifying(**options):
        return case(lambda op, *inputs: op("NumericVerify", *inputs, **options), stored, (3, 5))

    subject = verifying(tolerance=5.0)
    assert not check_calls(subject.model, [subject.inputs]).declined
    with pytest.raises(cld.InputError, match="log_if_failed"):
        verifying(tolerance=5.0, log_if_failed=True)
