"""Strategies for quantized tensors, with scales that keep most results away from saturation."""

import numpy as np
from hypothesis import strategies as st

import cl_delegate as cld
from tests.support import Scaled, noise, scale

TYPES = ["int8", "uint8", "int16"]
activations = st.sampled_from(["NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"])
# Powers of two and decimal fractions give ties, at which roundings differ.
factors = st.sampled_from([0.7371, 1.0, 1.913, 0.5, 2.0, 0.4127, 0.1 * 8, 1.2, 3.1873])


def steps_of(dtype):
    return 256 ** np.dtype(dtype).itemsize


@st.composite
def scales(draw, dtype, span=8.0):
    """Draws a scale and a zero point for real numbers that cover about `span`."""
    low = np.iinfo(dtype).min
    zero_point = 0 if dtype == "int16" else low + draw(st.sampled_from([131, 0, 128, 77, 255]))
    return scale(span * draw(factors) / steps_of(dtype), zero_point)


@st.composite
def tensors(draw, shape, dtype, span=8.0):
    return Scaled(noise(shape, dtype, draw(st.integers(0, 9))), draw(scales(dtype, span)))


def every_integer(dtype, quantization):
    return Scaled(np.arange(steps_of(dtype)).astype(dtype).reshape(-1, 16), quantization)


def plain(shape, dtype="int8", span=8.0, seed=0):
    zero_point = {"int8": -7, "uint8": 119, "int16": 0}[dtype]
    return Scaled(noise(shape, dtype, seed), scale(span / steps_of(dtype), zero_point))


def filters(shape, axis=0, dtype="int8", per_channel=True, int4=False):
    """Returns quantized weights whose sums are about as large as their inputs."""
    data = (
        np.maximum(noise(shape, dtype, 1), -127) >> 4 * int4
        if dtype == "int8"
        else noise(shape, dtype, 1)
    )
    size = (8 if int4 else steps_of(dtype) / 2) ** -1 * (data.size / shape[axis]) ** -0.5
    count = shape[axis] if per_channel and dtype != "uint8" else 1
    sizes = np.float32(size * np.random.default_rng(2).uniform(0.5, 2, count)).tolist()
    zero_point = 121 if dtype == "uint8" else 0
    return Scaled(data, cld.Quantization(tuple(sizes), (zero_point,) * count, axis), int4)


def bias_for(source, weights, dtype=None):
    axis, is_wide = weights.quantization.axis, source.data.dtype == np.int16
    sizes = np.float32(weights.quantization.scales) * np.float32(source.quantization.scales[0])
    data = np.round(noise((weights.data.shape[axis],), seed=3) / sizes / 2)
    quantization = cld.Quantization(tuple(sizes.tolist()), (0,) * len(sizes))
    return Scaled(data.astype(dtype or (np.int64 if is_wide else np.int32)), quantization)
