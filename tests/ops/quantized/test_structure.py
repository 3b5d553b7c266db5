"""Pooling, reductions, softmax, resizing and moves of quantized tensors, against LiteRT."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cl_delegate as cld
from cl_delegate.diagnostics import quantized_samples
from cl_delegate.ops import quantized
from tests.ops.properties import each_type
from tests.ops.quantized_data import TYPES, activations, plain, scales, tensors
from tests.ops.strategies import images, kernels, paddings
from tests.support import (
    Case,
    Scaled,
    case,
    channel_counts,
    check,
    check_drawn,
    check_steps,
    compile_case,
    noise,
    scale,
    shapes,
)


@pytest.mark.parametrize("name", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
@each_type(dtype=TYPES)
@given(st.data(), images, channel_counts, kernels, paddings, activations)
def test_pooling(name, dtype, data, image, channels, kernel, padding, activation):
    kernel = data.draw(st.sampled_from([tuple(map(min, kernel, image[1:])), image[1:]]))
    options = {"filter_height": kernel[0], "filter_width": kernel[1], "padding": padding}
    options |= {f"stride_{axis}": data.draw(st.integers(1, 3)) for axis in "hw"}
    options["fused_activation_function"] = activation
    x = data.draw(tensors((*image, channels), dtype))
    check_drawn(data, case(lambda op, x: op(name, x, **options), x))


@pytest.mark.parametrize("name", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_global_pooling(name, dtype):
    options = {"filter_height": 70, "filter_width": 60, "padding": "VALID"}
    x = plain((2, 70, 60, 5), dtype)
    x.data[0] = np.maximum(x.data[0], x.data[0, 0, 0])
    check(case(lambda op, x: op(name, x, **options), x))


@pytest.mark.parametrize("name", ["MEAN", "SUM", "REDUCE_PROD"])
@each_type(dtype=TYPES)
@given(st.data(), shapes(1, 5), st.booleans())
def test_reductions(name, dtype, data, shape, keep_dims):
    axes = data.draw(st.lists(st.integers(-len(shape), len(shape) - 1), min_size=1, max_size=3))
    if name == "REDUCE_PROD":
        dtype, shape = dtype.replace("uint", "int"), tuple(min(size, 2) for size in shape)
    x = data.draw(tensors(shape, dtype, 3))
    options = {"keep_dims": keep_dims, "result_quantization": data.draw(scales(dtype))}
    check_drawn(data, case(lambda op, x: op(name, x, axes, **options), x))


def test_a_mean_whose_sum_outgrows_32_bits():
    x = Scaled(np.full((300, 300), 30000, np.int16), scale(1))
    expected = [np.array(30000, np.int16)]
    check(case(lambda op, x: op("MEAN", x, [0, 1]), x, expected=lambda x: expected))


@given(st.data(), st.sampled_from([1, 2, 10, 33, 300]), st.sampled_from([1.0, 0.3, 4.0]))
@pytest.mark.parametrize(
    ("dtype", "result_type", "result"),
    [
        ("int8", "int8", scale(1 / 256, -128)),
        ("uint8", "uint8", scale(1 / 256)),
        ("int8", "int16", scale(1 / 65536, -32768)),
        ("int16", "int16", scale(1 / 32768)),
    ],
)
def test_softmax(dtype, result_type, result, data, classes, beta):
    x = data.draw(tensors((3, 20, classes), dtype, data.draw(st.sampled_from([4, 16, 60]))))
    options = {"beta": beta, "result_dtype": result_type, "result_quantization": result}
    check(case(lambda op, x: op("SOFTMAX", x, **options), x))


@pytest.mark.parametrize(
    ("beta", "result"), [(1.0, scale(1 / 256, -128)), (-1.0, scale(1e-6, -128))]
)
def test_softmax_beyond_litert(beta, result):
    """LiteRT's kernel aborts on a long flat row, and refuses another scale."""
    x = plain((2, 20000), span=1)
    real = np.exp(beta * x.real.astype(float))
    expected = [np.int8(np.round(real / real.sum(-1, keepdims=True) / result.scales[0]) - 128)]
    options = {"beta": beta, "result_quantization": result}
    check_steps(case(lambda op, x: op("SOFTMAX", x, **options), x, expected=lambda x: expected))


@pytest.mark.parametrize("name", ["LOG_SOFTMAX", "L2_NORMALIZATION"])
@each_type(dtype=["int8", "uint8"])
@given(st.data(), channel_counts, st.sampled_from([4, 32]))
def test_normalizations_are_within_a_step(name, dtype, data, channels, span):
    x, low = data.draw(tensors((50, channels), dtype, span)), np.iinfo(dtype).min
    result = scale(1 / 16, low + 255) if name == "LOG_SOFTMAX" else scale(1 / 128, low + 128)
    check_steps(case(lambda op, x: op(name, x, result_quantization=result), x), precision="f16")


def test_log_softmax_gives_the_least_where_litert_gives_up():
    result = scale(1 / 16, 127)
    x = plain((300, 3), span=32)
    check_steps(case(lambda op, x: op("LOG_SOFTMAX", x, result_quantization=result), x))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@given(st.data(), images, channel_counts, st.tuples(st.integers(1, 40), st.integers(1, 40)))
def test_resize_bilinear(dtype, data, image, channels, size):
    options = data.draw(
        st.sampled_from([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    )
    x = plain((*image, channels), dtype)
    x = data.draw(st.sampled_from([x, x.data]))
    check(case(lambda op, x: op("RESIZE_BILINEAR", x, list(size), **options), x))


@each_type(dtype=TYPES)
@given(st.data(), shapes(1, 4), st.integers(1, 6))
def test_concatenation(dtype, data, shape, count):
    axis, result = data.draw(st.integers(-1, len(shape) - 1)), data.draw(scales(dtype))
    parts = [data.draw(tensors(shape, dtype)) for _ in range(count)]
    for part in parts if dtype == "int8" else parts[:1]:  # LiteRT refuses others for int8.
        part.quantization = result
    check_drawn(data, case(lambda op, *xs: op("CONCATENATION", *xs, axis=axis), *parts))


IMAGE = (4, 4, 6, 8)
MOVES = {
    "ARG_MAX": lambda op, x: op("ARG_MAX", x, [3]),
    "BATCH_TO_SPACE_ND": lambda op, x: op("BATCH_TO_SPACE_ND", x, [2, 2], [[0, 1], [1, 0]]),
    "CAST": lambda op, x: op("CAST", x, result_dtype="float32"),
    "FLOOR_DIV": lambda op, x: op("FLOOR_DIV", x, Scaled(np.int8([7]), scale(0.5, 2))),
    "GATHER": lambda op, x: op("GATHER", x, [3, 0, 3], axis=2),
    "MAXIMUM": lambda op, x: op("MAXIMUM", x, op("REVERSE_V2", x, [1])),
    "MIRROR_PAD": lambda op, x: op("MIRROR_PAD", x, [[0, 0], [1, 2], [2, 0], [0, 0]]),
    "NEG": lambda op, x: op("NEG", x),
    "PACK": lambda op, x: op("PACK", x, x, values_count=2, axis=1),
    "PAD": lambda op, x: op("PAD", x, [[0, 1], [1, 2], [0, 0], [0, 3]]),
    "PAD_OF_CHANNELS": lambda op, x: op("RELU", op("PAD", x, [[0, 0]] * 3 + [[0, 4]])),
    "REDUCE_MIN": lambda op, x: op("REDUCE_MIN", x, [1]),
    "RESIZE_NEAREST_NEIGHBOR": lambda op, x: op("RESIZE_NEAREST_NEIGHBOR", x, [7, 3]),
    "SELECT": lambda op, x: op("SELECT", noise(IMAGE, bool), x, op("REVERSE_V2", x, [2])),
    "SPACE_TO_BATCH_ND": lambda op, x: op("SPACE_TO_BATCH_ND", x, [2, 2], [[1, 1], [0, 2]]),
    "SPLIT": lambda op, x: op("SPLIT", 3, x, num_splits=2),
    "TILE": lambda op, x: op("TILE", x, [1, 2, 1, 2]),
    "TOPK_V2": lambda op, x: op("TOPK_V2", x, 3),
    "TRANSPOSE": lambda op, x: op("TRANSPOSE", x, [3, 0, 2, 1], result_quantization=scale(3, 1)),
}


@pytest.mark.parametrize("name", MOVES)
def test_moves_keep_the_stored_integers(name):
    for dtype in ["int8"] if name in ("FLOOR_DIV", "NEG") else ["int8", "uint8"]:
        check(case(MOVES[name], plain(IMAGE, dtype)))


def test_scatter_adds_stored_integers_to_stored_zeros():
    updates = plain((3, 5))
    updates.data //= 2
    check(case(lambda op, x: op("SCATTER_ND", [[2], [0], [2]], x, [4, 5]), updates))


@pytest.mark.parametrize("name", ["MEAN", "SUM", "RELU"])
def test_empty_tensors(name):
    operands = [] if name == "RELU" else [[0]]
    check(case(lambda op, x: op(name, x, *operands), plain((0, 3))))


def test_each_sample_graph_makes_its_operator():
    assert quantized_samples.GRAPHS.keys() >= {o.name for o in quantized.OPERATORS if o.internal}
    for name, make in quantized_samples.GRAPHS.items():
        graph = make()
        subject = Case(b"", [noise(v.shape, v.dtype) for v in graph.inputs], graph=graph)
        assert name in {node.op for node in compile_case(subject).graph.nodes}


def test_a_model_reports_its_scales():
    x, result = plain((2, 3)), scale(0.25, 9)
    subject = case(lambda op, x: op("RESHAPE", x, [2, 3], result_quantization=result), x)
    with cld.load(subject.model, storage="TEXTURE_2D") as model:
        model.run(x.data)
        assert (model.inputs[0].quantization, model.outputs[0].quantization) == (
            x.quantization,
            result,
        )
