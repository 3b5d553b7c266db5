"""Blockwise quantization, and constants of 2 and 4 bits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import cl_delegate as cld
from cl_delegate.compiler.passes import specialization
from cl_delegate.tflite.reader import read_network
from tests.entrances import CONFIGURATIONS, check_every_entrance, results_of_every_entrance
from tests.support import Case, assert_close, check, constant_bytes, noise, scale, weights
from tests.tflite.editing import edited, setting
from tools.accuracy import run_litert

# The type of the data, the bits that it is packed into, and its range.
KINDS = {
    "int2": ("int8", 2, -2, 1),
    "int4": ("int8", 4, -8, 7),
    "uint4": ("uint8", 4, 0, 15),
    "int8": ("int8", None, -128, 127),
    "uint8": ("uint8", None, 0, 255),
    "int16": ("int16", None, -3000, 3000),
}


def integers(kind, shape):
    dtype, _, low, high = KINDS[kind]
    return np.random.default_rng(0).integers(low, high, shape, dtype, endpoint=True)


class Blocks:
    """Random blockwise data, with the real values that it stands for."""

    def __init__(self, kind, shape, block, zero_points=None, scales="float16", shared_axes=()):
        random, self.bits, self.block = np.random.default_rng(1), KINDS[kind][1], block
        grid = [-(-size // step) for size, step in zip(shape, block, strict=True)]
        grid = [1 if axis in shared_axes else count for axis, count in enumerate(grid)]
        self.data = integers(kind, shape)
        self.scales = (random.uniform(-1, 1, grid) / KINDS[kind][3]).astype(scales)
        self.zero_points = zero_points and random.uniform(-3, 3, grid).astype(zero_points)
        places = np.ix_(
            *(
                np.arange(n) // step % count
                for n, step, count in zip(shape, block, grid, strict=True)
            )
        )
        offsets = self.zero_points[places] if zero_points else 0
        steps = self.data.astype(np.float32) - np.float32(offsets)
        self.real = steps * self.scales[places].astype(np.float32)

    def add_to(self, builder):
        fields = self.data, self.block, self.scales, self.zero_points
        return builder.blockwise_constant(*fields, bits=self.bits)


def dense_model(blocks, x, bias=None, quantization=None):
    builder = cld.ModelBuilder()
    source = builder.input(x.shape, x.dtype, quantization=quantization)
    bias = bias(builder) if callable(bias) else bias
    return builder.build(builder.op("FULLY_CONNECTED", source, blocks.add_to(builder), bias))


def lookup_model(blocks, count, dtype="float32"):
    builder = cld.ModelBuilder()
    operands = builder.input([count], "int32"), blocks.add_to(builder)
    return builder.build(builder.op("EMBEDDING_LOOKUP", *operands, result_dtype=dtype))


def with_block_size(model):
    """The schema's older form: a size along the last axis, and scales of any shape."""

    def edit(_, graph):
        blocks = graph.tensors[1].quantization.details
        blocks.blockSize, blocks.blockShape = int(blocks.blockShape[-1]), None
        scales = graph.tensors[blocks.scales]
        scales.shape = [int(np.prod(scales.shape))]

    return edited(model, edit)


@pytest.mark.parametrize("options", CONFIGURATIONS, ids=str)
def test_a_lookup_and_a_dense_layer_in_every_configuration(options):
    table = Blocks("int2", (9, 24), (1, 8), "float32")
    layer = Blocks("int4", (6, 24), (1, 12), "int8")
    builder, picks = cld.ModelBuilder(), np.int32([8, 0, 3])
    operands = builder.input([3], "int32"), table.add_to(builder)
    rows = builder.op("EMBEDDING_LOOKUP", *operands, result_dtype="float32")
    model = builder.build(builder.op("FULLY_CONNECTED", rows, layer.add_to(builder), weights(6)))
    expected = table.real[picks] @ layer.real.T + weights(6)
    check_every_entrance(model, [picks], [expected], **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("block", "zero_points"), [((1, 7), None), ((1, 8), "int32"), ((2, 5), "float32")]
)
def test_dense_layers(kind, block, zero_points):
    blocks, x = Blocks(kind, (5, 21), block, zero_points), noise((3, 21))
    model, expected = dense_model(blocks, x, weights(5)), [x @ blocks.real.T + weights(5)]
    check_every_entrance(model, [x], expected)
    assert_close(run_litert(model, [x]), expected, 0.03)  # LiteRT rounds the input to 8 bits.


@pytest.mark.parametrize("size", [2, 6, 48])
def test_the_form_with_a_block_size(size):
    blocks, x, picks = Blocks("int4", (5, 48), (1, size)), noise((3, 48)), np.int32([4, 1])
    model = with_block_size(dense_model(blocks, x))
    check_every_entrance(model, [x], [x @ blocks.real.T])
    model = with_block_size(lookup_model(blocks, 2))
    check_every_entrance(model, [picks], run_litert(model, [picks]))
    ours = cld.Interpreter(model_content=model).get_tensor_details()[1]["quantization_parameters"]
    assert (ours["block_size"], ours["scales"].tolist()) == (size, blocks.scales.ravel().tolist())


def test_zero_points_may_be_left_out_beside_a_block_size():
    """The field then reads as 0, which is the model's input."""
    blocks, picks = Blocks("int4", (5, 16), (1, 8)), np.int32([4, 1])
    model = edited(with_block_size(lookup_model(blocks, 2)), setting(f"{DETAILS}.zeroPoints", 0))
    check_every_entrance(model, [picks], run_litert(model, [picks]))


@pytest.mark.parametrize("bias_type", ["float16", "float32"])
def test_half_activations(bias_type):
    blocks, x = Blocks("int4", (5, 16), (1, 8), "int8"), noise((3, 16), "float16")
    bias = weights(5).astype(bias_type)
    model = dense_model(blocks, x, bias)
    expected = [(x @ blocks.real.T + bias).astype(np.float16)]
    for outputs in results_of_every_entrance(model, [x]):
        assert_close(outputs, expected, 2**-10)
    assert_close(run_litert(model, [x]), expected, 0.03)


@pytest.mark.parametrize("op", ["FULLY_CONNECTED", "BATCH_MATMUL"])
@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_int8_activations_are_within_a_step_of_litert(op, precision):
    builder, x = cld.ModelBuilder(), noise((4, 16), "int8")
    source = builder.input(x.shape, x.dtype, quantization=scale(0.02, 5))
    operands = [source, Blocks("int4", (16, 16), (1, 8), "int8", "float32").add_to(builder)]
    options = {"result_quantization": scale(0.1, -3)}
    if op == "FULLY_CONNECTED":
        steps = cld.Quantization(tuple(np.linspace(0.01, 0.03, 16)), (0,))
        operands.append(builder.constant(np.arange(-80, 80, 10, np.int32), steps))
        options["fused_activation_function"] = "RELU"
    model = builder.build(builder.op(op, *operands, **options))
    (expected,) = run_litert(model, [x])
    assert len(np.unique(expected)) > 15
    for (found,) in results_of_every_entrance(model, [x], precision=precision):
        assert found.dtype == np.int8
        np.testing.assert_allclose(found.astype(int), expected, rtol=0, atol=1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_lookups_equal_litert(kind, dtype):
    blocks, picks = Blocks(kind, (7, 20), (2, 6), "int16", "float32"), np.int32([6, 0, 3, 3])
    model = lookup_model(blocks, 4, dtype)
    check_every_entrance(model, [picks], run_litert(model, [picks]))


def test_an_index_out_of_range_gives_zeros():
    blocks = Blocks("int4", (5, 8), (2, 4), "float32", shared_axes=[0])
    expected = np.concatenate([np.zeros((2, 8), np.float32), blocks.real[4:]])
    check(Case(lookup_model(blocks, 3), [np.int32([5, -1, 4])], [expected]))


def test_a_table_stays_packed_on_the_device():
    blocks = Blocks("int4", (256, 128), (1, 32))
    assert (
        constant_bytes(Case(lookup_model(blocks, 2), [np.int32([0, 1])])) < blocks.data.size * 0.7
    )


@settings(max_examples=15)
@given(data=st.data(), folds=st.booleans())
def test_dequantize_and_gather_at_any_block_shape(data, folds):
    shape = data.draw(st.lists(st.integers(1, 6), min_size=1, max_size=3))
    blocks = Blocks(
        data.draw(st.sampled_from(list(KINDS))),
        shape,
        [data.draw(st.integers(1, 4)) for _ in shape],
        data.draw(st.sampled_from([None, "int8", "float32"])),
        data.draw(st.sampled_from(["float16", "float32", bfloat16])),
        data.draw(st.sets(st.integers(0, 2))),
    )
    axis = data.draw(st.integers(0, len(shape) - 1))
    builder, picks = cld.ModelBuilder(), np.int32([[shape[axis] - 1, 0]])
    real = builder.op("DEQUANTIZE", blocks.add_to(builder))
    picked = builder.op("GATHER", real, builder.input((1, 2), "int32"), axis=axis)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(specialization.ConstantBudget, "try_charge_folding", lambda *_: folds)
        check(Case(builder.build([real, picked]), [picks]))


def test_stored_plans_tell_scales_apart():
    blocks, x = Blocks("int4", (4, 16), (1, 8)), noise((1, 16))
    for factor in (1, 2):
        blocks.scales = blocks.scales * np.float16(factor)
        outputs = cld.load(dense_model(blocks, x), store_plans=True).run(x)
        assert_close(outputs, [factor * x @ blocks.real.T])


def nan_scales(model, graph):
    model.buffers[graph.tensors[-1].buffer].data = np.full(8, np.nan, "f2").view(np.uint8)


DETAILS = "tensors.1.quantization.details"


@pytest.mark.parametrize(
    ("edit", "error", "cause"),
    [
        (setting(f"{DETAILS}.scales", 99), cld.ModelError, "scales are tensor 99"),
        (setting(f"{DETAILS}.zeroPoints", -2), cld.ModelError, "zero points are tensor -2"),
        (setting(f"{DETAILS}.scales", 0), cld.UnsupportedError, "scales in a tensor that is no"),
        (setting(f"{DETAILS}.scales", 1), cld.ModelError, "scales of its blocks are int8"),
        (setting(f"{DETAILS}.blockShape", [1, 4]), cld.ModelError, "do not fit"),
        (setting(f"{DETAILS}.blockShape", [1, 0]), cld.ModelError, "do not fit"),
        (setting(f"{DETAILS}.blockShape", [8]), cld.ModelError, "do not fit"),
        (setting(f"{DETAILS}.blockShape", None), cld.ModelError, "blocks of 0 do not divide"),
        (setting(DETAILS, None), cld.ModelError, "details .* are missing"),
        (setting("operators.0.inputs", [1, 0]), cld.UnsupportedError, "blockwise quantization"),
        (nan_scales, cld.ModelError, "not finite"),
    ],
)
def test_bad_blocks_are_named(edit, error, cause):
    model = dense_model(Blocks("int4", (4, 16), (1, 8)), noise((1, 16)))
    with pytest.raises(error, match=cause):
        cld.load(edited(model, edit))


def test_an_operator_that_would_ignore_the_blocks_refuses_them():
    builder = cld.ModelBuilder()
    with pytest.raises(cld.InputError, match="has blockwise quantization"):
        builder.op("CAST", Blocks("int8", (2, 4), (1, 2)).add_to(builder), result_dtype="float32")


@pytest.mark.parametrize("kind", ["int2", "int4", "uint4"])
@pytest.mark.parametrize("options", [{}, {"precision": "f16", "storage": "TEXTURE_2D"}], ids=str)
def test_packed_constants(kind, options):
    """15 elements leave the last byte partly empty."""
    builder, data, bits, x = (
        cld.ModelBuilder(),
        integers(kind, (3, 5)),
        KINDS[kind][1],
        noise((2, 5)),
    )
    source = builder.input(x.shape)
    cast = builder.op("CAST", builder.constant(data, bits=bits), result_dtype="float32")
    outputs = [builder.op("FULLY_CONNECTED", source, cast, None)]
    for zero_point in (0, 1):
        steps = cld.Quantization((0.5, 0.25, 0.125), (zero_point,))
        real = builder.op("DEQUANTIZE", builder.constant(data, steps, bits=bits))
        outputs.append(builder.op("FULLY_CONNECTED", source, real, None))
    model = builder.build(outputs)
    assert read_network(model).graphs[0].tensors[1].stored_bits == bits
    check_every_entrance(model, [x], run_litert(model, [x], reference=True), **options)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_int2_weights_of_a_quantized_layer(dtype):
    builder, x = cld.ModelBuilder(), noise((2, 24), dtype)
    source = builder.input(x.shape, dtype, quantization=scale(0.05))
    layer = builder.constant(integers("int2", (5, 24)), scale(0.1), bits=2)
    model = builder.build(builder.op("FULLY_CONNECTED", source, layer, None))
    check_every_entrance(model, [x], run_litert(model, [x], reference=True))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_lookup_in_an_int2_table(dtype):
    builder, picks = cld.ModelBuilder(), np.int32([2, 0])
    indices = builder.input([2], "int32")
    table = builder.constant(integers("int2", (3, 8)), cld.Quantization((1, 2, 3), (0,)), bits=2)
    model = builder.build(builder.op("EMBEDDING_LOOKUP", indices, table, result_dtype=dtype))
    check_every_entrance(model, [picks], run_litert(model, [picks], reference=True))


@pytest.mark.parametrize(
    ("data", "bits", "cause"),
    [
        (np.int8([2]), 2, "from -2 to 1"),
        (np.uint8([16]), 4, "from 0 to 15"),
        (np.uint8([1]), 2, "cannot be stored in 2 bits"),
    ],
)
def test_the_builder_refuses_data_that_does_not_fit_its_bits(data, bits, cause):
    with pytest.raises(cld.InputError, match=cause):
        cld.ModelBuilder().constant(data, bits=bits)
