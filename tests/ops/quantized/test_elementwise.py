"""Elementwise operators on quantized tensors, against LiteRT's reference kernels."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cl_delegate as cld
from tests.ops.properties import each_type, half_the_examples
from tests.ops.quantized_data import (
    TYPES,
    activations,
    every_integer,
    plain,
    scales,
    steps_of,
    tensors,
)
from tests.support import Scaled, case, check, check_drawn, check_steps, noise, scale, shapes

pairs_of_shapes = st.sampled_from(
    [((64, 67), (64, 67)), ((5, 1, 33), (40, 1)), ((3, 50, 18), (18,)), ((), (2, 3, 4, 2, 33))]
)


@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL"])
@each_type(dtype=TYPES)
@given(st.data(), pairs_of_shapes, activations, st.booleans())
def test_arithmetic(name, dtype, data, pair, activation, is_constant):
    x, y = (data.draw(tensors(shape, dtype)) for shape in pair)
    options = {"fused_activation_function": activation}
    options["result_quantization"] = data.draw(scales(dtype, 17))
    inputs = [x] if is_constant else [x, y]
    check_drawn(data, case(lambda op, x, y=y: op(name, x, y, **options), *inputs))


@pytest.mark.parametrize("name", ["ADD", "SUB"])
@pytest.mark.parametrize("pot_scale_int16", [True, False])
@pytest.mark.parametrize("exponents", [(-12, -14), (-13, -12), (-12, -12)])
def test_int16_with_powers_of_two(name, pot_scale_int16, exponents):
    inputs = [Scaled(noise((500,), "int16", i), scale(2.0**e)) for i, e in enumerate(exponents)]
    options = {"pot_scale_int16": pot_scale_int16, "result_quantization": scale(2.0**-12)}
    check(case(lambda op, *xs: op(name, *xs, **options), *inputs))


@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", 0), ("uint8", 128)])
def test_int16_product_into_8_bits(dtype, zero_point):
    inputs = [Scaled(noise((2000,), "int16", seed), scale(2.0**-15)) for seed in range(2)]
    options = {"result_dtype": dtype, "result_quantization": scale(2.0**-7, zero_point)}
    check(case(lambda op, *xs: op("MUL", *xs, **options), *inputs))


@given(st.data(), pairs_of_shapes)
def test_squared_difference(data, pair):
    inputs, result = [data.draw(tensors(s, "int8")) for s in pair], data.draw(scales("int8", 99))
    check(case(lambda op, *xs: op("SQUARED_DIFFERENCE", *xs, result_quantization=result), *inputs))


@each_type(dtype=TYPES)
@given(st.data())
def test_prelu(dtype, data):
    x, result = data.draw(tensors((30, 7, 11), dtype)), data.draw(scales(dtype))
    slope = data.draw(tensors((11,), dtype.replace("16", "8"), 2))
    check(case(lambda op, x: op("PRELU", x, slope, result_quantization=result), x))


@each_type(dtype=["int8", "uint8"])
@given(st.data(), activations)
def test_division_is_within_a_step(dtype, data, activation):
    x, y = (data.draw(tensors((40, 33), dtype)) for _ in range(2))
    y.data[y.real == 0] ^= 1
    result = data.draw(scales(dtype))
    options = {"result_quantization": result, "fused_activation_function": activation}
    subject = case(lambda op, *xs: op("DIV", *xs, **options), x, y)
    # LiteRT shifts by more than 31 bits where the quotient is under half a step.
    is_tiny = np.abs(x.real / y.real) < result.scales[0] / 2
    subject.expected = [np.where(is_tiny, result.zero_points[0], subject.oracle()[0])]
    check_steps(subject, precision="f16")


@pytest.mark.parametrize("name", ["EQUAL", "LESS", "GREATER_EQUAL"])
@each_type(dtype=TYPES)
@given(st.data(), st.sampled_from([0.3, 8]))
def test_comparisons(name, dtype, data, span):
    inputs = [data.draw(tensors(shape, dtype, span)) for shape in ((90, 1), (90,))]
    check(case(lambda op, *xs: op(name, *xs), *inputs))


# The types that LiteRT has a kernel for, and the span of the result.
FUNCTIONS = {
    "ABS": (["int8", "int16"], 8),
    "ELU": (["int8"], 8),
    "EXP": (["int8", "int16"], 100),
    "GELU": (TYPES, 8),
    "HARD_SWISH": (["int8", "uint8"], 8),
    "LEAKY_RELU": (TYPES, 8),
    "LOG": (["int8", "int16"], 8),
    "RELU": (TYPES, 8),
    "RELU6": (TYPES, 8),
    "RELU_0_TO_1": (["int8", "uint8"], 3),
    "RELU_N1_TO_1": (["int8", "uint8"], 3),
    "RSQRT": (["int8", "int16"], 8),
    "SQRT": (["int8", "int16"], 8),
}


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for name, (types, _) in FUNCTIONS.items() for dtype in types]
)
@half_the_examples
@given(st.data())
def test_functions(name, dtype, data):
    x = every_integer(dtype, data.draw(scales(dtype, 4 if name == "EXP" else 8)))
    if "SQRT" in name:
        x.data = np.maximum(x.data, x.quantization.zero_points[0])
    options = {"result_quantization": data.draw(scales(dtype, FUNCTIONS[name][1]))}
    if name == "LEAKY_RELU":
        options["alpha"] = data.draw(st.sampled_from([0.2, -0.5, 1.5, 0.0]))
    if name == "GELU":
        options["approximate"] = data.draw(st.booleans())
    # The last place of LiteRT's own erfc and tanh in float32 shows in 16 bits.
    compare = check_steps if (name, dtype) == ("GELU", "int16") else check
    compare(case(lambda op, x: op(name, x, **options), x))


@pytest.mark.parametrize("name", ["LOGISTIC", "TANH"])
@each_type(dtype=TYPES)
@given(st.data(), st.sampled_from([2, 8, 16, 30]))
def test_sigmoids(name, dtype, data, span):
    x, low = every_integer(dtype, data.draw(scales(dtype, span))), np.iinfo(dtype).min
    result = scale(1 / 256, low) if name == "LOGISTIC" else scale(1 / 128, low + 128)
    result = scale(2.0**-15) if dtype == "int16" else result
    check(case(lambda op, x: op(name, x, result_quantization=result), x))


@each_type(dtype=TYPES)
@given(st.data())
def test_quantize_rounds_every_midpoint_as_litert_does(dtype, data):
    result = data.draw(scales(dtype, data.draw(st.sampled_from([8, 1e-25, 3e30]))))
    half_range = steps_of(dtype) + 5
    midpoints = np.float32((np.arange(-half_range, half_range) + 0.5) * result.scales[0])
    x = (midpoints.view(np.int32) + np.arange(-2, 3, dtype=np.int32)[:, None]).view(np.float32)
    options = {"result_dtype": dtype, "result_quantization": result}
    check(case(lambda op, x: op("QUANTIZE", x, **options), x), precision="f16")


def test_quantize_saturates():
    x = np.float32([np.inf, -np.inf, np.nan, 3e38, -3e38, 0, -0.0])
    options = {"result_quantization": scale(1e-3, 5)}
    expected = [np.int8([127, -128, 5, 127, -128, 5, 5])]
    check(case(lambda op, x: op("QUANTIZE", x, **options), x, expected=lambda x: expected))


@each_type(dtype=TYPES)
@given(st.data(), shapes(1, 5))
def test_a_scale_for_each_channel(dtype, data, shape):
    axis, generator = data.draw(st.integers(0, len(shape) - 1)), np.random.default_rng(0)
    sizes = generator.uniform(1, 9, shape[axis]) / steps_of(dtype)
    zero_points = generator.integers(0, 100, shape[axis]) * (dtype != "int16")
    quantization = cld.Quantization(
        tuple(np.float32(sizes).tolist()), tuple(zero_points.tolist()), axis
    )

    def describe(op, x):
        stored = op("QUANTIZE", x, result_dtype=dtype, result_quantization=quantization)
        return [stored] if dtype == "int16" else [stored, op("DEQUANTIZE", stored)]

    check_drawn(data, case(describe, shape))


@each_type(dtype=TYPES)
@given(st.data())
def test_dequantize_is_exact(dtype, data):
    subject = case(
        lambda op, x: op("DEQUANTIZE", x), every_integer(dtype, data.draw(scales(dtype)))
    )
    np.testing.assert_array_equal(cld.load(subject.model).run(*subject.inputs), subject.oracle())


@pytest.mark.parametrize(
    ("source", "result"),
    (
        [(a, b) for a in TYPES for b in TYPES if (a, b) != ("int16", "uint8")]
        + [("int16", "int32"), ("int32", "int8"), ("int32", "int16")]
    ),
)
@half_the_examples
@given(st.data())
def test_requantize(source, result, data):
    narrow = [dtype.replace("32", "16") for dtype in (source, result)]
    x = every_integer(narrow[0], data.draw(scales(narrow[0])))
    x.data = x.data.astype(source)
    options = {"result_dtype": result, "result_quantization": data.draw(scales(narrow[1]))}
    check(case(lambda op, x: op("QUANTIZE", x, **options), x))


def test_a_product_that_outgrows_32_bits_saturates():
    """LiteRT's wraps."""
    x = every_integer("int8", scale(1e20))
    subject = case(
        lambda op, x: op("QUANTIZE", x, result_quantization=scale(1e-20, 3)),
        x,
        expected=lambda x: [np.select([x > 0, x < 0], [127, -128], 3).astype(np.int8)],
    )
    check(subject)


def test_an_operator_without_an_integer_kernel_in_litert_goes_through_float():
    x, result = plain((9, 33), "int16"), scale(2.0**-14)
    expected = [np.round(np.sin(x.real.astype(float)) * 2**14).astype(np.int16)]
    subject = case(
        lambda op, x: op("SIN", x, result_quantization=result), x, expected=lambda x: expected
    )
    check_steps(subject, precision="f16", fusion=False)


def test_int16_squared_difference_goes_through_float():
    x, y, result = plain((9, 33), "int16"), plain((33,), "int16", 5), scale(2.0**-9)
    expected = [np.round((x.real - y.real) ** 2 * 2**9).astype(np.int16)]
    subject = case(lambda op, *xs: op("SQUARED_DIFFERENCE", *xs, result_quantization=result), x, y)
    check_steps(dataclasses.replace(subject, expected=expected))


def test_zeros_are_the_zero_point():
    expected = [np.full((2, 3), -7, np.int8)]
    check(case(lambda op, x: op("ZEROS_LIKE", x), plain((2, 3)), expected=lambda x: expected))


def test_nodes_that_would_be_idle_or_constant_in_float_still_rescale():
    x, result = plain((6, 9)), scale(0.05, 11)
    zeros, ones = (Scaled(np.full(9, n, np.int8), scale(0.02, -40)) for n in (0, 1))

    def describe(op, x):
        constant = op("ADD", ones, ones, result_quantization=result)
        idle = [op("ADD", x, zeros), op("MUL", x, ones), op("MUL", x, constant)]
        return [*idle, op("MEAN", op("RESHAPE", x, [6, 1, 9]), [1], result_quantization=result)]

    check(case(describe, x))


@pytest.mark.parametrize(
    ("quantization", "message"),
    [
        (scale(0), "the scale 0"),
        (scale(-0.5), "the scale -0.5"),
        (scale(np.nan), "the scale nan"),
        (scale(np.inf), "the scale inf"),
        (scale(1, 128), "the zero point 128"),
        (scale(1, -(2**40)), "the zero point -1099511627776"),
    ],
)
@pytest.mark.parametrize("name", ["RELU", "SIN", "DEQUANTIZE", "QUANTIZE", "SQUEEZE"])
def test_invalid_scales_are_refused(name, quantization, message):
    x = Scaled(noise((4,), "int8"), quantization)
    subject = case(lambda op, x: op(name, x, result_shape=(4,)), x)
    with pytest.raises(cld.ModelError, match=rf"node 0 \({name}\).*{message}"):
        cld.load(subject.model)


def test_mixed_or_missing_scales_are_refused():
    per_channel = Scaled(noise((2,), "int8"), cld.Quantization((1, 2), (0, 0)))
    for other, message in [
        (noise((2,)), "mixes int8 and float32"),
        (plain((2,), "uint8"), "mixes int8 and uint8"),
        (noise((2,), "int8"), "has no scale"),
        (per_channel, "a scale for each channel"),
    ]:
        with pytest.raises(cld.InputError, match=message):
            case(lambda op, *xs: op("ADD", *xs), plain((2,)), other)
