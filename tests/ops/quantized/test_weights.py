"""Integer and half weights in float models: right, and as small on the device as in the file."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cl_delegate as cld
from tests.ops.properties import each_type
from tests.ops.quantized.samples import dynamic_range
from tests.ops.quantized_data import filters
from tests.ops.strategies import fitting, images, kernels, windows
from tests.support import (
    Scaled,
    case,
    channel_counts,
    check,
    check_drawn,
    constant_bytes,
    noise,
    operators_of,
    require_device_for,
    scale,
    weights,
)


def unpacked(describe):
    """Passes weights that are not float32 through a DEQUANTIZE."""

    def wrapped(op, *operands):
        is_float = isinstance(operands[-1], np.ndarray) and operands[-1].dtype == np.float32
        return describe(
            op, *operands[:-1], operands[-1] if is_float else op("DEQUANTIZE", operands[-1])
        )

    return wrapped


@each_type(dtype=["int8", "int4", "uint8"])
@given(st.data(), images, kernels, windows(), channel_counts, channel_counts, st.booleans())
def test_convolution(dtype, data, image, kernel, window, inputs, outputs, through_dequantize):
    groups = data.draw(st.sampled_from([1, 1, 1, 2]))
    sizes, per_channel = (outputs * groups, *kernel, inputs), data.draw(st.booleans())
    stored = filters(sizes, 0, dtype.replace("4", "8"), per_channel, int4=dtype == "int4")

    def describe(op, x, w):
        return op("CONV_2D", x, w, weights(outputs * groups), **window)

    shape = (*fitting(image, kernel, window), inputs * groups)
    check_drawn(
        data, dynamic_range(unpacked(describe) if through_dequantize else describe, stored, shape)
    )


LAYERS = {
    "FULLY_CONNECTED": ((64, 256), 0, (5, 256), lambda op, x, w: op("FULLY_CONNECTED", x, w, None)),
    "CONV_2D": (
        (64, 2, 2, 64),
        0,
        (1, 5, 4, 64),
        lambda op, x, w: op("CONV_2D", x, w, weights(64)),
    ),
    "TRANSPOSE_CONV": (
        (64, 2, 2, 64),
        0,
        (1, 3, 2, 64),
        lambda op, x, w: op("TRANSPOSE_CONV", [1, 6, 2, 64], w, x, weights(64), stride_h=2),
    ),
    "BATCH_MATMUL": ((256, 64), 1, (2, 3, 256), lambda op, x, w: op("BATCH_MATMUL", x, w)),
    "BATCHES": (
        (2, 64, 128),
        1,
        (2, 3, 128),
        lambda op, x, w: op("BATCH_MATMUL", x, w, adj_y=True),
    ),
}


@pytest.mark.parametrize("through_dequantize", [True, False])
@pytest.mark.parametrize("name", LAYERS)
def test_int8_weights_take_a_byte_each(name, through_dequantize):
    shape, axis, source, describe = LAYERS[name]
    stored = filters(shape, axis)
    subject = dynamic_range(unpacked(describe) if through_dequantize else describe, stored, source)
    check(subject)
    assert constant_bytes(subject) < 1.1 * stored.data.size


@pytest.mark.parametrize("name", LAYERS)
def test_half_weights_take_two_bytes_each_on_a_gpu(pretend, name):
    shape, _, source, describe = LAYERS[name]
    subject = dynamic_range(unpacked(describe), weights(*shape).astype(np.float16), source)
    check(subject)
    pretend(is_gpu=True)  # Nothing is built after this.
    assert constant_bytes(subject, chaining=False) < 2.1 * np.prod(shape)


def test_what_follows_a_reshape_joins_the_layer_before_it():
    def describe(op, x, w):
        rows = op("FULLY_CONNECTED", x, w, None, fused_activation_function="RELU")
        return op("ADD", op("RESHAPE", rows, [2, 3, 5]), weights(3, 1))

    subject = dynamic_range(describe, filters((5, 9)), (6, 9))
    assert operators_of(check(subject)) == ["FULLY_CONNECTED+SCALE_SUMS+RELU+ADD"]
    check(subject, storage="TEXTURE_2D", fusion=False)


@pytest.mark.parametrize("variant", ["matmul", "pointwise", "wide", "mma"])
@pytest.mark.parametrize("int4", [False, True])
def test_every_variant_reads_packed_weights(environment, variant, int4):
    require_device_for(variant, environment)
    shape, axis, source, describe = LAYERS["FULLY_CONNECTED"]
    stored = filters(shape, axis, int4=int4)
    subject = dynamic_range(describe, stored, source)
    check(subject, conv_variant=variant, precision="f16" if int4 else "f32")
    assert constant_bytes(subject, conv_variant=variant) < (0.6 if int4 else 1.1) * stored.data.size


def test_the_matrix_units_take_integer_weights(h100):
    shape, axis, source, describe = LAYERS["FULLY_CONNECTED"]
    subject = dynamic_range(describe, filters(shape, axis), source)
    assert constant_bytes(subject, conv_variant="mma", chaining=False) < 1.1 * np.prod(shape)


def test_unscaled_sums_do_not_overflow_half():
    stored = Scaled(np.full((4, 512), 127, np.int8), scale(1e-4))
    x = np.full((2, 512), 4, np.float32)
    check(dynamic_range(LAYERS["FULLY_CONNECTED"][3], stored, x), precision="f16", fusion=False)


def test_weights_that_no_kernel_reads_become_floats():
    def depthwise(op, x, w):
        return op("DEPTHWISE_CONV_2D", x, w, weights(6), depth_multiplier=1)

    check(dynamic_range(depthwise, filters((1, 3, 3, 6), 3), (1, 5, 5, 6)))
    check(dynamic_range(LAYERS["FULLY_CONNECTED"][3], filters((5, 9), axis=1), (3, 9)))


@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "BATCH_MATMUL"])
def test_weights_computed_at_run_time(name):
    shape, axis, source, describe = LAYERS[name]
    stored = filters(shape, axis, per_channel=name == "FULLY_CONNECTED")
    subject = case(describe, source, stored)
    subject.expected = case(describe, source, stored.real).oracle()
    check(subject)


def test_a_channel_of_zeros_may_have_the_scale_zero():
    stored = Scaled(noise((2, 9), "int8"), cld.Quantization((0.0, 0.01), (0, 0)))
    check(dynamic_range(LAYERS["FULLY_CONNECTED"][3], stored, (3, 9)))


def test_early_converters_wrote_signed_weights_as_uint8():
    signed, describe = filters((5, 9), per_channel=False), LAYERS["FULLY_CONNECTED"][3]
    subject = dynamic_range(describe, signed, (3, 9))
    early = dataclasses.replace(signed, data=signed.data.view(np.uint8))
    subject.model = case(lambda op, x: describe(op, x, early), *subject.inputs).model
    check(subject)
    hybrid = dataclasses.replace(subject, expected=None).oracle()[0]
    np.testing.assert_allclose(hybrid, subject.expected[0], atol=0.05)


TABLES = {
    "int8": (filters((500, 64), per_channel=False), 1.1),
    "uint8": (filters((500, 64), dtype="uint8"), 1.1),
    "rows": (filters((500, 64)), 1.1),
    "columns": (filters((500, 64), axis=1, int4=True), 0.6),
    "int4": (filters((500, 64), int4=True), 0.6),
    "half": (noise((500, 64), np.float16), 2.1),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_gathered_before_it_is_expanded(name):
    table, bytes_each = TABLES[name]
    indices = np.int32([[499, 0, 7], [7, 250, 1]])
    subject = dynamic_range(unpacked(lambda op, i, w: op("GATHER", w, i)), table, indices)
    check(subject)
    assert constant_bytes(subject) < bytes_each * 500 * 64
    assert not cld.load(subject.model).run(np.full_like(indices, 500))[0].any()


@pytest.mark.parametrize(("axis", "batch_dims"), [(1, 1), (1, 0), (2, 1), (-1, 0)])
@pytest.mark.parametrize("scales_axis", [0, 2])
def test_gather_along_any_axis(axis, batch_dims, scales_axis):
    def describe(op, indices, table):
        return op("GATHER", table, indices, axis=axis, batch_dims=batch_dims)

    table = filters((2, 5, 6), scales_axis, int4=True)
    check(dynamic_range(unpacked(describe), table, np.int32([[4, 0, 2], [1, 1, 3]])))


@pytest.mark.parametrize("name", ["rows", "int8", "int4"])
def test_embedding_lookup(name):
    table, bytes_each = TABLES[name]
    subject = case(
        lambda op, i: op("EMBEDDING_LOOKUP", i, table, result_dtype="float32"),
        np.int32([499, 0, 7]),
    )
    check(subject)
    assert constant_bytes(subject) < bytes_each * table.data.size
