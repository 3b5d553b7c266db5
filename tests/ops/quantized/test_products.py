"""Integer convolutions and matrix products equal LiteRT's reference kernels bit for bit."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import cl_delegate as cld
from cl_delegate.ops.conv.convolution import FUSED_VARIANT_NAMES
from tests.ops.properties import each_type
from tests.ops.quantized.samples import inverted_residual
from tests.ops.quantized_data import TYPES, activations, bias_for, filters, plain, scales, tensors
from tests.ops.strategies import fitting, images, kernels, windows
from tests.support import (
    Scaled,
    case,
    channel_counts,
    check,
    check_drawn,
    operators_of,
    require_device_for,
    scale,
)

PRODUCT_VARIANTS = ["naive", "matmul", "direct", "wide", "mma"]


@st.composite
def layers(draw, dtype, source_shape, weights_shape, axis=0, takes_int4=True):
    """An input, weights, a bias, and the options that go with them."""
    source = draw(tensors(source_shape, dtype))
    int4 = takes_int4 and dtype != "uint8" and draw(st.sampled_from([False, False, True]))
    weights_type = "uint8" if dtype == "uint8" else "int8"
    weights = filters(weights_shape, axis, weights_type, draw(st.booleans()), int4)
    options = {"result_quantization": draw(scales(dtype))}
    options["fused_activation_function"] = draw(activations)
    if dtype == "int16" and axis == 0 and draw(st.booleans()):
        options["quantized_bias_type"] = "INT32"
    bias = bias_for(source, weights, np.int32 if "quantized_bias_type" in options else None)
    return source, weights, bias, options


@each_type(dtype=TYPES)
@given(st.data(), images, kernels, windows(), channel_counts, channel_counts)
def test_convolution(dtype, data, image, kernel, window, inputs, outputs):
    groups = data.draw(st.sampled_from([1, 1, 1, 2, 3]))
    shape = (*fitting(image, kernel, window), inputs * groups)
    x, w, bias, options = data.draw(layers(dtype, shape, (outputs * groups, *kernel, inputs)))
    check_drawn(data, case(lambda op, x: op("CONV_2D", x, w, bias, **window | options), x))


@each_type(dtype=TYPES)
@given(st.data(), images, st.sampled_from([1, 3]), st.tuples(*[st.integers(1, 6)] * 3))
def test_groups_of_whole_slices(dtype, data, image, kernel, sizes):
    inputs, outputs, groups = 4 * sizes[0], 4 * sizes[1], 1 + sizes[2]
    shapes = (*image, inputs * groups), (outputs * groups, kernel, kernel, inputs)
    x, w, bias, options = data.draw(layers(dtype, *shapes))
    check_drawn(data, case(lambda op, x: op("CONV_2D", x, w, bias, **options), x))


@each_type(dtype=TYPES)
@given(st.data(), images, st.integers(1, 150), st.integers(1, 150))
def test_pointwise(dtype, data, image, inputs, outputs):
    x, w, bias, options = data.draw(layers(dtype, (*image, inputs), (outputs, 1, 1, inputs)))
    check_drawn(data, case(lambda op, x: op("CONV_2D", x, w, bias, **options), x))


@each_type(dtype=TYPES)
@given(st.data(), images, kernels, windows(), channel_counts, st.sampled_from([1, 1, 1, 2, 3]))
def test_depthwise(dtype, data, image, kernel, window, channels, multiplier):
    shape = (*fitting(image, kernel, window), channels)
    filter_shape = (1, *kernel, channels * multiplier)
    x, w, bias, options = data.draw(layers(dtype, shape, filter_shape, 3, False))
    options = window | options | {"depth_multiplier": multiplier}
    check_drawn(data, case(lambda op, x: op("DEPTHWISE_CONV_2D", x, w, bias, **options), x))


@each_type(dtype=TYPES)
@given(st.data(), st.lists(st.integers(1, 9), max_size=3), st.integers(1, 300), channel_counts)
def test_fully_connected(dtype, data, leading, depth, outputs):
    keep, flatten = data.draw(st.sampled_from([(False, False), (True, False), (False, True)]))
    width = depth * (leading[-1] if flatten and leading else 1)
    x, w, bias, options = data.draw(layers(dtype, (*leading, depth), (outputs, width)))
    bias = data.draw(st.sampled_from([bias, None]))
    options["keep_num_dims"] = keep
    check_drawn(data, case(lambda op, x: op("FULLY_CONNECTED", x, w, bias, **options), x))


@each_type(dtype=TYPES)
@given(st.data(), images, kernels, windows(dilated=False), channel_counts, channel_counts)
def test_transposed(dtype, data, result, kernel, window, inputs, outputs):
    strides = window["stride_h"], window["stride_w"]
    sizes = [
        -(-size // stride) if window["padding"] == "SAME" else (size - k) // stride + 1
        for size, k, stride in zip(result[1:], kernel, strides, strict=True)
    ]
    assume(min(sizes) > 0)
    x, w, bias, options = data.draw(
        layers(dtype, (result[0], *sizes, inputs), (outputs, *kernel, inputs), takes_int4=False)
    )
    operands = [bias] * data.draw(st.booleans())
    shape, options = [*result, outputs], window | options
    check_drawn(
        data, case(lambda op, x: op("TRANSPOSE_CONV", shape, w, x, *operands, **options), x)
    )


@each_type(dtype=["int8", "int16"])
@given(st.data(), st.tuples(*[channel_counts] * 3), st.booleans(), st.booleans(), st.booleans())
def test_batch_matmul(dtype, data, sizes, adj_x, adj_y, is_constant):
    rows, depth, columns = sizes
    batches = data.draw(st.sampled_from([((), ()), ((3,), ()), ((2, 1), (3,)), ((2,), (2,))]))
    left = data.draw(tensors((*batches[0], *(rows, depth)[:: -1 if adj_x else 1]), dtype))
    right = data.draw(tensors((*batches[1], *(depth, columns)[:: -1 if adj_y else 1]), dtype))
    result = data.draw(scales(dtype, 64 * depth**0.5))

    def describe(op, x, y=right):
        return op("BATCH_MATMUL", x, y, adj_x=adj_x, adj_y=adj_y, result_quantization=result)

    check_drawn(data, case(describe, left, *[right] * (not is_constant)))


def test_batch_matmul_into_raw_sums():
    x, y = plain((2, 5, 9)), plain((2, 9, 6))
    for inputs in ((x, y), (x.data, y.data)):
        check(case(lambda op, *xs: op("BATCH_MATMUL", *xs, result_dtype="int32"), *inputs))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
@pytest.mark.parametrize(
    ("name", "shape", "axis"),
    [
        ("CONV_2D", (7, 3, 2, 6), 0),
        ("DEPTHWISE_CONV_2D", (1, 3, 2, 6), 3),
        ("FULLY_CONNECTED", (7, 6), 0),
    ],
)
def test_weights_and_bias_computed_at_run_time(name, shape, axis, dtype):
    x, w = plain((2, 5, 4, 6), dtype), filters(shape, axis, dtype.replace("16", "8"))
    check(case(lambda op, *operands: op(name, *operands), x, w, bias_for(x, w)))


@pytest.mark.parametrize("variant", PRODUCT_VARIANTS)
@pytest.mark.parametrize(("dtype", "int4"), [("int8", True), ("uint8", False)])
def test_every_variant_with_baked_sizes(environment, variant, dtype, int4):
    require_device_for(variant, environment)
    x, w = plain((2, 9, 11, 7), dtype), filters((21, 3, 3, 7), dtype=dtype, int4=int4)
    subject = case(lambda op, y: op("CONV_2D", y, w, bias_for(x, w), stride_w=2), x)
    plan = check(subject, conv_variant=variant, bake_sizes=True)
    assert operators_of(plan) == ["CONV_2D+REQUANTIZE"]


@pytest.mark.parametrize("variant", ["direct", "naive", "wide"])
def test_sums_beyond_32_bits(variant):
    x, w = plain((1, 3, 3, 200), "int16"), filters((5, 3, 3, 200))
    x.data[...], w.data[:2] = np.abs(x.data // 2) + 16000, np.abs(w.data[:2])
    assert (x.data.ravel().astype(np.int64) @ w.data[0].ravel()) > 2**31
    options = {"result_quantization": scale(0.01)}
    subject = case(lambda op, y: op("CONV_2D", y, w, bias_for(x, w), **options), x)
    assert 0 < subject.oracle()[0].max() < 32767
    check(subject, conv_variant=variant)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("sizes", [(1, 1, 6), (0.5, 0.25, 1.25), (1, 1, 14), (3, 1, 98), (1, 1, 2)])
def test_fully_connected_rounds_as_a_double_does(dtype, sizes):
    """With these factors, many exact products lie just below a half that a double rounds to."""
    x = Scaled(np.arange(-128, 128).astype(dtype).reshape(-1, 1), scale(sizes[0]))
    w = Scaled(np.arange(-20, 20, dtype=np.int8).reshape(-1, 1), scale(sizes[1]))
    check(
        case(
            lambda op, x: op("FULLY_CONNECTED", x, w, None, result_quantization=scale(sizes[2])), x
        )
    )


def test_mixed_types():
    x, narrow = plain((1, 9, 9, 8), "int16"), plain((9, 8), "uint8")
    wide, kernel, unsigned = (
        filters((30, 8), 0, "int16"),
        filters((8, 3, 3, 8)),
        filters((30, 8), 0, "uint8"),
    )
    to_int16 = {"result_dtype": "int16", "result_quantization": scale(3e-4)}
    for source, name, operands, options in [
        (x, "FULLY_CONNECTED", (wide, bias_for(x, wide)), {"quantized_bias_type": "INT64"}),
        (x, "CONV_2D", (kernel, bias_for(x, kernel, np.int32)), {}),
        (x, "BATCH_MATMUL", (filters((8, 30), 1, per_channel=False),), {}),
        (narrow, "FULLY_CONNECTED", (unsigned, bias_for(narrow, unsigned)), to_int16),
    ]:
        check(case(lambda op, y: op(name, y, *operands, **options), source))  # noqa: B023


def test_scales_are_multiplied_in_double():
    """The biases are the sums around each midpoint, where a float product would show."""
    x, size = Scaled(np.zeros((1, 1, 1, 1), np.uint8), scale(0.25916848)), 0.00122088054
    product = x.quantization.scales[0] * size
    midpoints = (np.arange(100, 120)[:, None] + 0.5) * 2000 / product
    bias = Scaled(np.int32(midpoints + np.arange(-100, 100)).ravel(), scale(product))
    w = Scaled(np.zeros((bias.data.size, 1, 1, 1), np.uint8), scale(size))
    check(case(lambda op, x: op("CONV_2D", x, w, bias, result_quantization=scale(2000)), x))


def test_padding_requantization_and_residuals_fuse():
    assert operators_of(check(inverted_residual("int8"), conv_variant="depthwise")) == [
        "CONV_2D+REQUANTIZE",
        "DEPTHWISE_CONV_2D+REQUANTIZE",
        "CONV_2D+REQUANTIZE+QUANTIZED_ADD",
    ]


@pytest.mark.parametrize("variant", FUSED_VARIANT_NAMES)
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_fused_layers_in_a_chain(environment, variant, dtype):
    require_device_for(variant, environment)
    options = {"conv_variant": variant, "chaining": True}
    if dtype == "int16" and variant.endswith("mma"):
        with pytest.raises(cld.UnsupportedError, match=variant):
            check(inverted_residual(dtype), **options)
        return
    plan = check(inverted_residual(dtype), **options)
    assert plan.launches == 1 and variant in [operation.variant for operation in plan.operations]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_matrix_units_at_the_ends_of_the_range(environment, dtype):
    require_device_for("mma", environment)
    x, w = plain((1, 5, 7, 300), dtype), filters((40, 1, 1, 300), dtype=dtype)
    for scaled in (x, w):
        ends = np.iinfo(dtype).min + (scaled is w and dtype == "int8"), np.iinfo(dtype).max
        scaled.data[...] = np.where(scaled.data % 2, *ends)
    subject = case(lambda op, y: op("CONV_2D", y, w, bias_for(x, w)), x)
    assert len(np.unique(subject.oracle()[0])) > 20
    check(subject, conv_variant="mma")


def test_padding_with_another_value_is_not_folded():
    x, w = plain((1, 5, 5, 4)), filters((4, 3, 3, 4))

    def describe(op, y):
        fill = Scaled(np.zeros((), np.int8), x.quantization)
        padded = op("PADV2", y, [[0, 0], [1, 1], [1, 1], [0, 0]], fill)
        return op("CONV_2D", padded, w, bias_for(x, w), padding="VALID")

    check(case(describe, x))


def test_what_no_kernel_computes_is_refused():
    x, w = plain((1, 4, 4, 4)), filters((4, 1, 1, 4))
    wrong_bias = Scaled(np.zeros(4, np.int32), scale(0.5))
    for operands, options, message in [
        ((filters((4, 1, 1, 4), axis=3), None), {}, "do not follow its output channels"),
        ((filters((4, 1, 1, 4), dtype="uint8"), None), {}, "multiplies int8 by uint8 into int8"),
        ((w.real, None), {}, "multiplies int8 by float32"),
        ((w.data, None), {}, "has no scale"),
        ((w, np.zeros(4, np.float32)), {}, "its bias is float32"),
        ((w, None), {"fused_activation_function": "TANH"}, "fuses TANH"),
    ]:
        with pytest.raises(cld.InputError, match=message):
            case(lambda op, x: op("CONV_2D", x, *operands, **options), x)  # noqa: B023
    with pytest.raises(cld.InputError, match="the scale of its bias"):
        case(
            lambda op, x: op("FULLY_CONNECTED", x, filters((4, 4), 0, "int8", False), wrong_bias), x
        )
