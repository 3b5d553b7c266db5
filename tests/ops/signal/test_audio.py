"""The front end of speech models."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cl_delegate as cld
from tests.entrances import check_calls
from tests.ops.properties import Call, check_call
from tests.support import STORAGES, assert_close, case, noise, run_case

MFCC = {
    "lower_frequency_limit": 20,
    "upper_frequency_limit": 4000,
    "filterbank_channel_count": 40,
    "dct_coefficient_count": 13,
}


def front_end(op, audio, rate=16000, **declared):
    powers = op("AudioSpectrogram", audio, window_size=480, stride=160, magnitude_squared=True)
    return op("Mfcc", powers, rate, **MFCC, **declared)


@given(
    st.data(),
    st.sampled_from([2, 3, 16, 25, 400, 1025]),
    st.sampled_from([1, 7, 160, 2**31 - 1]),
    st.sampled_from([-1, 0, 37, 333]),
    st.integers(1, 5),
    st.booleans(),
)
def test_spectrogram(data, window, stride, spare, channels, squared):
    options = {"window_size": window, "stride": stride, "magnitude_squared": squared}
    check_call(data, Call("AudioSpectrogram", [noise((window + spare, channels))], options))


@pytest.mark.parametrize(
    ("bins", "rate", "lower", "upper", "bands", "kept"),
    [
        (257, 16000, 20, 4000, 40, 13),
        (257, 16000, 0, 8000, 64, 64),
        (257, 16000, 125, 8020, 10, 1),
        (513, 22050, 300, 7600, 1, 1),
        (9, 44100, 20, 20000, 40, 10),  # Most filters get no bin.
        (33, 16000, 20, 30, 4, 2),  # None gets one.
        (2, 8000, 0, 4000, 3, 3),
        (129, 8000, 20, 7600, 40, 13),  # The upper limit is beyond the last bin.
    ],
)
def test_mfcc(bins, rate, lower, upper, bands, kept):
    options = dict(zip(MFCC, (lower, upper, bands, kept), strict=True))
    powers = np.exp(4 * noise((2, 3, bins)))
    powers[0, 0] = 0
    subject = Call("Mfcc", [powers, rate], options).answered()
    assert_close(run_case(subject)[0], subject.expected)


def test_a_sample_rate_that_is_an_input():
    subject = case(partial(front_end, result_shape=(2, 4, 13)), (1000, 2), np.int32([16000]))
    calls = [[subject.inputs[0], np.int32([rate])] for rate in (16000, 8000, 44100, 16000)]
    assert not check_calls(subject.model, calls).declined


@pytest.mark.parametrize("gain", [2**-12, 2**13])
@pytest.mark.parametrize("storage", STORAGES)
def test_half_precision_keeps_quiet_and_loud_audio(storage, gain):
    subject = case(front_end, gain * noise((800, 1)))
    report = check_calls(subject.model, [subject.inputs], 3e-3, storage=storage, precision="f16")
    assert not report.declined


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"dct_coefficient_count": 41}, "41 coefficients of 40"),
        ({"lower_frequency_limit": 4000}, "frequency limits"),
        ({"filterbank_channel_count": 2**30}, "too large"),
    ],
)
def test_wrong_options_are_named(wrong, cause):
    with pytest.raises(cld.InputError, match=cause):
        case(lambda op, x: op("Mfcc", x, 16000, **MFCC | wrong), (1, 2, 257))


def test_audio_of_changing_length_and_channels():
    builder = cld.ModelBuilder()
    model = builder.build(front_end(builder.op, builder.input((None, None))))
    calls = [[noise(shape)] for shape in [(480, 1), (1000, 2), (700, 1)]]
    assert not check_calls(model, calls).declined
    assert cld.load(model).run(noise((479, 2)))[0].shape == (2, 0, 13)


def test_half_precision_keeps_what_follows_a_loud_spectrogram():
    def describe(op, audio):
        powers = op("AudioSpectrogram", audio, window_size=400, stride=160, magnitude_squared=True)
        return op("MUL", op("TRANSPOSE", powers, [0, 2, 1]), 2.0)

    subject = case(describe, 128 * noise((800, 1)))
    check_calls(subject.model, [subject.inputs], 3e-3, storage="BUFFER", precision="f16")
