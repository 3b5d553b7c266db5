"""Files that are odd, and that LiteRT runs."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as generated

import cl_delegate as cld
from tests.entrances import check_every_entrance, delegated, run
from tests.support import Scaled, assert_close, case, noise, scale, weights
from tests.tflite.editing import edited, setting
from tools.accuracy import run_litert


def check_like_litert(model, inputs, **options):
    check_every_entrance(model, inputs, run_litert(model, inputs, reference=True), **options)


@pytest.mark.parametrize("extra", [1, 3, 64])
def test_bytes_beyond_a_constant_are_ignored(extra):
    def describe(op, x):
        nibbles = Scaled(np.int8([-8, 7, 3]), scale(0.5), int4=True)
        y = op("ADD", op("MUL", x, weights(3)), op("DEQUANTIZE", nibbles))
        return op("TRANSPOSE", op("SELECT_V2", np.array([True, False, True]), y, x), [1, 0])

    def lengthen(model, _):
        for buffer in model.buffers[1:]:
            buffer.data = np.append(buffer.data, np.full(extra, 255, np.uint8))

    subject = case(describe, (2, 3))
    check_every_entrance(edited(subject.model, lengthen), subject.inputs, subject.oracle())


def with_foreign_options(_, graph):
    operator = graph.operators[0]
    operator.builtinOptionsType = generated.BuiltinOptions.Pool2DOptions
    operator.builtinOptions = generated.Pool2DOptionsT()
    operator.builtinOptions.padding = operator.builtinOptions.strideW = 1


@pytest.mark.parametrize(
    "describe",
    [
        lambda op, x: op("ADD", x, weights(3), fused_activation_function="RELU"),
        lambda op, x: op("SOFTMAX", x),
        lambda op, x: op("LEAKY_RELU", x, alpha=0.5),
        lambda op, x: op("CUMSUM", x, 1, exclusive=True),
        lambda op, x: op(
            "FULLY_CONNECTED", x, weights(4, 3), None, fused_activation_function="RELU"
        ),
        lambda op, x: op("TANH", x),
    ],
)
def test_the_options_of_another_operator_count_as_zeros(describe):
    subject = case(describe, (2, 3))
    check_like_litert(edited(subject.model, with_foreign_options), subject.inputs)


def test_zeros_also_replace_a_default_that_is_not_zero():
    """With `pot_scale_int16`, which the schema defaults to, LiteRT would round differently."""
    x, y = (Scaled(noise((64,), "int16", seed), scale(2.0**-k)) for seed, k in ((0, 12), (1, 15)))
    subject = case(lambda op, x, y: op("ADD", x, y), x, y)
    check_like_litert(edited(subject.model, with_foreign_options), subject.inputs)


def test_zeros_that_cannot_work_are_named():
    subject = case(lambda op, x: op("CONV_2D", x, weights(2, 1, 1, 3), weights(2)), (1, 2, 2, 3))
    with pytest.raises(cld.ModelError, match=r"CONV_2D.* is 0"):
        cld.load(edited(subject.model, with_foreign_options))


def of_unknown_rank(describe, shape):
    def forget_shapes(_, graph):
        for tensor in graph.tensors:
            if not tensor.buffer:
                tensor.shape, tensor.hasRank = [], False

    return edited(case(describe, shape).model, forget_shapes)


@pytest.mark.parametrize("options", [{}, {"storage": "TEXTURE_2D", "precision": "f16"}], ids=str)
def test_an_input_of_unknown_rank_takes_any_shape(options):
    model = of_unknown_rank(lambda op, x: [op("TANH", op("MUL", x, 2.0)), op("RANK", x)], ())
    for shape in [(), (5,), (2, 1, 3), (1, 2, 1, 2, 3)]:
        check_like_litert(model, [noise(shape)], **options)


def test_an_input_of_unknown_rank_may_feed_what_takes_no_scalar():
    def describe(op, x):
        return op("SOFTMAX", op("FULLY_CONNECTED", x, weights(4, 6), None, keep_num_dims=True))

    model = of_unknown_rank(describe, (1, 6))
    for shape in [(2, 6), (2, 3, 6)]:
        check_like_litert(model, [noise(shape)])
    with pytest.raises(cld.InputError, match="do not work"):
        cld.load(model).run(noise((2, 5)))


def test_a_restored_model_still_takes_any_rank(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(of_unknown_rank(lambda op, x: op("NEG", x), ()))
    for _ in range(2):
        (y,) = cld.load(path, cache_dir=tmp_path, store_plans=True).run(noise((2, 3)))
        np.testing.assert_array_equal(y, -noise((2, 3)))


def test_the_delegate_claims_what_could_not_run_on_a_scalar():
    model = of_unknown_rank(lambda op, x: op("SUM", op("SOFTMAX", x), [1]), (1, 6))
    delegate, inputs = cld.GpuDelegate(), [noise((2, 3, 6))]
    for interpreter in (delegated(model, delegate), cld.Interpreter(model_content=model)):
        assert_close(run(interpreter, inputs), run_litert(model, inputs, reference=True))
    assert not delegate.report.declined


def test_a_strict_resize_keeps_the_rank_as_in_litert():
    interpreter = cld.Interpreter(model_content=of_unknown_rank(lambda op, x: op("NEG", x), ()))
    with pytest.raises(RuntimeError, match="strict"):
        interpreter.resize_tensor_input(0, [3], strict=True)


def test_a_scalar_takes_no_other_shape():
    model = case(lambda op, x: op("NEG", x), ()).model
    with pytest.raises(cld.InputError, match=r"must have the shape \(\)"):
        cld.load(model).run(noise((3,)))
    cld.load(edited(model, setting("tensors.0.hasRank", False))).run(noise((3,)))
