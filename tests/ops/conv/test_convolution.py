import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import cl_delegate as cld
from tests.ops.strategies import fitting, images, kernels, windows
from tests.support import (
    assert_close,
    case,
    channel_counts,
    check,
    check_drawn,
    compile_case,
    noise,
    operators_of,
    run_case,
    weights,
)

more_examples = settings(max_examples=3 * settings().max_examples)


@more_examples
@given(
    st.data(),
    images,
    kernels,
    windows(),
    channel_counts,
    channel_counts,
    st.sampled_from([1, 1, 1, 2, 3]),
)
def test_convolution(data, image, kernel, window, inputs, filters, groups):
    w, bias = weights(filters * groups, *kernel, inputs), weights(filters * groups)
    shape = (*fitting(image, kernel, window), inputs * groups)
    check_drawn(data, case(lambda op, x: op("CONV_2D", x, w, bias, **window), shape))


@more_examples
@given(st.data(), images, kernels, windows(), st.tuples(*[st.integers(1, 7)] * 3), st.booleans())
def test_groups_of_whole_slices(data, image, kernel, window, sizes, is_pointwise):
    kernel, window = ((1, 1), {}) if is_pointwise else (kernel, window)
    inputs, filters, groups = 4 * sizes[0], 4 * sizes[1], 1 + sizes[2]
    w, bias = weights(filters * groups, *kernel, inputs), weights(filters * groups)

    def describe(op, x):
        return op("MUL", op("CONV_2D", x, w, bias, **window), weights(filters * groups))

    subject = case(
        describe, (*(fitting(image, kernel, window) if window else image), inputs * groups)
    )
    assert compile_case(subject).steps[0].variant != "naive"
    check_drawn(data, subject)


@more_examples
@given(st.data(), images, st.integers(1, 150), st.integers(1, 150), st.booleans())
def test_pointwise(data, image, inputs, filters, exact_in_half):
    w = weights(filters, 1, 1, inputs).astype("f2" if exact_in_half else "f4").astype("f4")
    check_drawn(data, case(lambda op, x: op("CONV_2D", x, w, weights(filters)), (*image, inputs)))


@more_examples
@given(st.data(), images, kernels, windows(), channel_counts, st.sampled_from([1, 1, 1, 2, 3]))
def test_depthwise(data, image, kernel, window, channels, multiplier):
    w, bias = weights(1, *kernel, channels * multiplier), weights(channels * multiplier)
    options = window | {"depth_multiplier": multiplier}
    shape = (*fitting(image, kernel, window), channels)
    check_drawn(data, case(lambda op, x: op("DEPTHWISE_CONV_2D", x, w, bias, **options), shape))


@pytest.mark.parametrize(
    ("kernel", "columns", "window"),
    [((7, 7), 4, {}), ((5, 3), 2, {"stride_w": 2}), ((6, 2), 1, {"dilation_h_factor": 2})],
)
def test_depthwise_with_a_work_item_for_each_line(kernel, columns, window):
    def describe(op, x):
        filters, bias = weights(1, *kernel, 10), weights(10)
        return op("RELU", op("DEPTHWISE_CONV_2D", x, filters, bias, depth_multiplier=1, **window))

    def split(node, choices):
        return next(choice for choice in choices if choice.candidate.tiling == (columns, kernel[0]))

    check(case(describe, (2, 9, 11, 10)), split)


@given(st.data(), images, kernels, windows(), channel_counts, channel_counts)
def test_separable(environment, data, image, kernel, window, channels, filters):
    def describe(op, x):
        w, bias = weights(1, *kernel, channels), weights(channels)
        middle = op("DEPTHWISE_CONV_2D", x, w, bias, depth_multiplier=1, **window)
        # Its padding lanes are 0 / 0, which must not reach the product.
        middle = op("DIV", middle, np.arange(1, channels + 1, dtype=np.float32))
        return op("CONV_2D", middle, weights(filters, 1, 1, channels), weights(filters))

    names = ["separable"] + ["separable_mma"] * environment.device.supports_ptx
    variant = data.draw(st.sampled_from(names))
    subject = case(describe, (*fitting(image, kernel, window), channels))
    plan = check_drawn(data, subject, conv_variant=variant)
    assert [o.variant for o in plan.operations if o.operators != ("COPY",)] == [variant]


@more_examples
@given(st.data(), images, kernels, windows(), channel_counts, st.integers(1, 70))
def test_expanded(environment, data, image, kernel, window, channels, filters):
    def describe(op, x):
        middle = op("CONV_2D", x, weights(filters, 1, 1, channels), weights(filters))
        # It makes 0.5 of zero, but the window's padding must stay zero.
        middle = op("MUL", op("LOGISTIC", middle), weights(filters))
        w, bias = weights(1, *kernel, filters), weights(filters)
        return op("DEPTHWISE_CONV_2D", middle, w, bias, depth_multiplier=1, **window)

    names = ["expanded"] + ["expanded_mma"] * environment.device.supports_ptx
    variant = data.draw(st.sampled_from(names))
    subject = case(describe, (*fitting(image, kernel, window), channels))
    plan = check_drawn(data, subject, conv_variant=variant)
    assert [o.variant for o in plan.operations if o.operators != ("COPY",)] == [variant]


@pytest.mark.parametrize(
    ("variant", "operators"),
    [
        ("expanded", ["DEPTHWISE_CONV_2D", *["CONV_2D+DEPTHWISE_CONV_2D"] * 2, "CONV_2D"]),
        ("separable", ["DEPTHWISE_CONV_2D+CONV_2D"] * 3),
    ],
)
def test_a_pointwise_layer_joins_only_one_neighbour(variant, operators):
    def describe(op, x):
        for seed in range(3):
            x = op("DEPTHWISE_CONV_2D", x, weights(1, 3, 3, 6, seed=seed), weights(6))
            x = op("CONV_2D", x, weights(6, 1, 1, 6, seed=seed), weights(6))
        return x

    assert operators_of(check(case(describe, (1, 5, 7, 6)), conv_variant=variant)) == operators


@given(st.data(), st.lists(st.integers(1, 6), max_size=3), st.integers(1, 300), channel_counts)
def test_fully_connected(data, leading, depth, filters):
    keep, flatten = data.draw(st.sampled_from([(False, False), (True, False), (False, True)]))
    w = weights(filters, depth * (leading[-1] if flatten and leading else 1))
    bias = data.draw(st.sampled_from([weights(filters), None]))
    options = {"keep_num_dims": keep, "fused_activation_function": "RELU6"}
    check_drawn(
        data, case(lambda op, x: op("FULLY_CONNECTED", x, w, bias, **options), (*leading, depth))
    )


@given(
    st.data(),
    images,
    kernels,
    windows(dilated=False),
    channel_counts,
    channel_counts,
    st.booleans(),
)
def test_transposed(data, result, kernel, window, inputs, filters, has_bias):
    strides = window["stride_h"], window["stride_w"]
    sizes = [
        -(-size // stride) if window["padding"] == "SAME" else (size - k) // stride + 1
        for size, k, stride in zip(result[1:], kernel, strides, strict=True)
    ]
    assume(min(sizes) > 0)
    shape, w, bias = (
        [*result, filters],
        weights(filters, *kernel, inputs),
        [weights(filters)] * has_bias,
    )
    subject = case(
        lambda op, x: op("TRANSPOSE_CONV", shape, w, x, *bias, **window),
        (result[0], *sizes, inputs),
    )
    check_drawn(data, subject)


@given(st.data(), images, kernels, windows(dilated=False), channel_counts)
def test_mediapipe_transposed_equals_the_builtin(data, image, kernel, window, channels):
    w, bias, shapes = weights(3, *kernel, channels), weights(3), []

    def custom(op, x):
        y = op("Convolution2DTransposeBias", x, w, bias, **window)
        shapes.append(list(y.shape))
        return y

    subject = case(custom, (*image, channels))
    builtin = case(
        lambda op, x: op("TRANSPOSE_CONV", shapes[0], w, x, bias, **window), *subject.inputs
    )
    subject.expected = builtin.oracle()
    check_drawn(data, subject)


@pytest.mark.parametrize(
    ("name", "x", "w"),
    [
        ("CONV_2D", (2, 5, 6, 3), (7, 3, 2, 3)),
        ("DEPTHWISE_CONV_2D", (2, 5, 6, 7), (1, 3, 2, 7)),
        ("FULLY_CONNECTED", (3, 9), (7, 9)),
    ],
)
def test_weights_computed_at_run_time(name, x, w):
    plan = check(case(lambda op, *inputs: op(name, *inputs), x, w, (7,)), storage="TEXTURE_2D")
    (variant,) = (o.variant for o in plan.operations if name in o.operators)
    assert (variant == "naive") == (name == "DEPTHWISE_CONV_2D")


@more_examples
@given(st.data(), images, kernels, windows(), channel_counts, channel_counts, st.booleans())
def test_every_schedule_takes_computed_weights(
    data, image, kernel, window, inputs, filters, grouped
):
    groups = 1 + 2 * grouped
    inputs, filters = (-(-size // 4) * 4 if grouped else size for size in (inputs, filters))
    shapes = (*fitting(image, kernel, window), inputs * groups), (filters * groups, *kernel, inputs)

    def describe(op, x, w, bias):
        return op("CONV_2D", x, op("TANH", w), bias, **window)

    check_drawn(data, case(describe, *shapes, (filters * groups,)))


@pytest.mark.parametrize(
    ("name", "x", "w", "bias"),
    [
        ("CONV_2D", (2, 5, 6, 3), (7, 3, 2, 3), [7]),
        ("DEPTHWISE_CONV_2D", (2, 5, 6, 7), (1, 3, 2, 7), [7]),
        ("FULLY_CONNECTED", (3, 9), (7, 9), [7]),
        ("BATCH_MATMUL", (2, 3, 9), (2, 9, 7), []),
    ],
)
def test_float16_tensors(name, x, w, bias):
    def built(dtype):
        constants = [weights(*shape).astype("f2").astype(dtype) for shape in (w, *zip(bias))]
        return case(lambda op, x: op(name, x, *constants), noise(x, dtype))

    expected = [y.astype("f2") for y in built("f4").oracle()]
    assert_close(run_case(built("f2"))[0], expected, 1e-3)


def test_weights_beyond_the_range_of_half_stay_in_float():
    w = weights(8, 1, 1, 8) * 1e6
    check(case(lambda op, x: op("CONV_2D", x, w, weights(8)), (1, 3, 3, 8)), precision="f32_f16")


def test_a_deep_product_keeps_float32_accuracy():
    """Positive terms make any bias of the rounding add up."""
    x, w = np.abs(weights(40, 4608, seed=2)), np.abs(weights(48, 4608))
    exact = [(x.astype(float) @ w.T.astype(float)).astype(np.float32)]
    check(case(lambda op, x: op("FULLY_CONNECTED", x, w, None), x, expected=lambda x: exact))


def test_a_forced_variant_is_used_where_it_can_be_or_refused():
    def describe(op, x):
        return op(
            "CONV_2D",
            op("CONV_2D", x, weights(4, 3, 3, 4), weights(4)),
            weights(4, 1, 1, 4),
            weights(4),
        )

    subject = case(describe, (1, 5, 5, 4))
    plan = check(subject, conv_variant="pointwise")
    assert operators_of(plan) == ["CONV_2D"] * 2
    assert [operation.variant == "pointwise" for operation in plan.operations] == [False, True]
    with pytest.raises(cld.UnsupportedError, match="'depthwise' can run no convolution"):
        cld.load(subject.model, conv_variant="depthwise")
    with pytest.raises(cld.Error, match="'mma'"):
        cld.load(subject.model, conv_variant="mma", vendor_kernels=False)
    with pytest.raises(cld.InputError, match="naive, matmul"):
        cld.load(subject.model, conv_variant="fastest")
