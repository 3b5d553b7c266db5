"""The front end of speech models: spectrograms and mel-frequency cepstral coefficients."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Value
from cl_delegate.ops.decomposition import Decomposition, decomposed_operator, single_integer
from cl_delegate.ops.definition import refuse_if, require, require_rank
from cl_delegate.ops.signal.fourier import transform_rows

# The most elements in a table of windows, filters or cosines, which the host computes.
_MAX_TABLE = 1 << 22
_LEAST_BAND_SUM = 1e-12


@dataclasses.dataclass(frozen=True)
class SpectrogramOptions:
    window_size: int = 0
    stride: int = 0
    magnitude_squared: bool = False


@dataclasses.dataclass(frozen=True)
class MfccOptions:
    """Mfcc's options. The limits are in hertz, and LiteRT truncates them to integers."""

    upper_frequency_limit: int = 0
    lower_frequency_limit: int = 0
    filterbank_channel_count: int = 0
    dct_coefficient_count: int = 0


def _spectrogram(node: Node, builder: Decomposition) -> Value:
    audio, window, stride = node.input(0), node.options.window_size, node.options.stride
    require_rank(audio, 2, "input")
    require(window >= 2 and stride >= 1, f"its window is {window} and its stride {stride}")
    refuse_if(window > _MAX_TABLE, f"its window has {window:,} samples")
    node.output.keep_float = True  # A spectrum spans more orders of magnitude than half does.
    samples, channels = audio.shape
    frames, length = max(0, 1 + (samples - window) // stride), 1 << (window - 1).bit_length()
    bins = length // 2 + 1
    if not frames:
        return builder("BROADCAST_TO", 0, [channels, 0, bins], dtype=np.float32)
    starts = builder("MUL", builder.count(frames, 1), min(stride, samples))
    places = builder("ADD", starts, builder.count(window))
    framed = builder("GATHER", builder("TRANSPOSE", audio, [1, 0]), places, axis=1)
    hann = np.sin(np.pi * np.arange(window) / window) ** 2
    spectrum = transform_rows(builder, builder("MUL", framed, hann.astype("f4")), length)
    magnitudes = builder("COMPLEX_ABS", spectrum)
    return builder("SQUARE", magnitudes) if node.options.magnitude_squared else magnitudes


def _mel(hertz: Any) -> Any:
    return 1127 * np.log1p(hertz / 700)


def _mel_filters(
    options: MfccOptions, hertz_per_bin: float, last_bin: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return a row of bins for each triangular filter, padded with -1, and their weights."""
    lower, upper = options.lower_frequency_limit, options.upper_frequency_limit
    corners = np.linspace(_mel(lower), _mel(upper), options.filterbank_channel_count + 2)
    first_bin = int(1.5 + lower / hertz_per_bin)
    mels = _mel(np.arange(first_bin, last_bin + 1) * hertz_per_bin)
    edges = np.append(np.searchsorted(mels, corners[:-1], "right"), mels.size)
    begins, ends = edges[:-2, None], edges[2:, None]
    width = max(1, int((ends - begins).max()))
    refuse_if(width * begins.size > _MAX_TABLE, f"its filters have over {_MAX_TABLE:,} weights")
    places = begins + np.arange(width)
    distances = np.abs(np.append(mels, 0).take(places, mode="clip") - corners[1:-1, None])
    weights = np.maximum(0, 1 - distances / (corners[1] - corners[0]))
    return np.where(places < ends, first_bin + places, -1).astype("i4"), weights.astype("f4")


def _mfcc(node: Node, builder: Decomposition) -> Value:
    """Decompose Mfcc. Use MUL and SUM for its matrix products, which half precision would round."""
    powers, rate, options = node.input(0), single_integer(node, 1, "sample rate"), node.options
    lower, upper = options.lower_frequency_limit, options.upper_frequency_limit
    bands, kept = options.filterbank_channel_count, options.dct_coefficient_count
    require_rank(powers, 3, "spectrogram")
    require(powers.channels >= 2, f"its spectrogram has {powers.channels} frequencies")
    require(rate > 0, f"its sample rate is {rate}")
    require(0 <= lower < upper, f"its frequency limits are {lower} and {upper}")
    require(0 < kept <= bands, f"it keeps {kept} coefficients of {bands} channels")
    refuse_if(max(kept * bands, powers.channels) > _MAX_TABLE, "its tables would be too large")
    hertz_per_bin = 0.5 * rate / (powers.channels - 1)
    if (last_bin := int(upper / hertz_per_bin)) >= powers.channels:
        return builder("BROADCAST_TO", 0, [*powers.shape[:2], kept], dtype=np.float32)
    bins, weights = _mel_filters(options, hertz_per_bin, last_bin)
    magnitudes = builder("SQRT", builder("GATHER", powers, bins, axis=2))
    sums = builder("SUM", builder("MUL", magnitudes, weights), [3])
    # MAXIMUM would drop a NaN.
    sums = builder("SELECT_V2", builder("LESS", sums, _LEAST_BAND_SUM), _LEAST_BAND_SUM, sums)
    logarithms = builder.reshape(builder("LOG", sums), *powers.shape[:2], 1, bands)
    angles = np.outer(np.arange(kept), np.arange(bands) + 0.5) * np.pi / bands
    cosines = (np.sqrt(2 / bands) * np.cos(angles)).astype("f4")
    return builder("SUM", builder("MUL", logarithms, cosines), [3])


OPERATORS = (
    decomposed_operator(
        "AudioSpectrogram",
        _spectrogram,
        folds=False,
        options=SpectrogramOptions,
        custom=True,
        limits="needs 64-bit integers; computes in float32, where LiteRT uses float64",
    ),
    decomposed_operator(
        "Mfcc",
        _mfcc,
        folds=False,
        inputs=2,
        options=MfccOptions,
        static_inputs=[1],
        custom=True,
        limits="as in LiteRT, an upper limit beyond the spectrogram's frequencies gives zeros",
    ),
)
