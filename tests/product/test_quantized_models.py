"""The public quantized models, which must equal LiteRT's reference kernels bit for bit."""

import functools

import pytest
from ai_edge_litert.interpreter import Interpreter

import cl_delegate as cld
from cl_delegate.tflite.reader import read_network
from tests.product.public_models import QUANTIZED_MODELS
from tests.support import Case, assert_close, check, constant_bytes, noise
from tools import accuracy

pytestmark = [pytest.mark.slow, pytest.mark.optimized]


@functools.cache
def cases_of(name):
    model = accuracy.model_path(name).read_bytes()
    source = read_network(model).graphs[0].inputs[0]
    if source.dtype == "uint8":
        inputs = [accuracy.photo_pixels(photo, source.shape) for photo in accuracy.PHOTOS]
    else:
        inputs = [noise(source.shape, source.dtype, seed) // 4 for seed in range(2)]
    return [(x, accuracy.run_litert(model, [x], reference=True)) for x in inputs]


@pytest.mark.parametrize("name", QUANTIZED_MODELS)
def test_load(shared, name):
    with cld.load(accuracy.model_path(name)) as model:
        for x, expected in cases_of(name):
            assert_close(model.run(x), expected)
        assert "naive" not in {operation.variant for operation in model.plan.operations}


@pytest.mark.parametrize("name", QUANTIZED_MODELS)
def test_the_delegate_claims_it_whole(shared, name):
    delegate = cld.GpuDelegate(require_whole_graph=True)
    interpreter = Interpreter(str(accuracy.model_path(name)), experimental_delegates=[delegate])
    interpreter.allocate_tensors()
    x, expected = cases_of(name)[0]
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    outputs = [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]
    assert_close(outputs, expected)
    assert delegate.report.claimed and not delegate.report.declined


@pytest.mark.parametrize(
    "options",
    (
        [
            {"precision": "f16", "storage": "TEXTURE_2D", "fusion": False},
            {"chaining": True, "conv_variant": "separable"},
        ]
    ),
)
def test_options_change_no_bit(shared, options):
    x, expected = cases_of("mlperf_kws_int8")[0]
    assert_close(cld.load(accuracy.model_path("mlperf_kws_int8"), **options).run(x), expected)


@pytest.mark.parametrize("name", ["mlperf_kws_int8", "mobilenet_v2_int8"])
def test_the_tilings_of_a_large_gpu_change_no_bit(shared, pretend, name):
    """A GPU's tilings split and unroll the depth, which those of a CPU never do."""
    pretend(is_gpu=True, compute_units=132)
    x, expected = cases_of(name)[0]
    plan = check(Case(accuracy.model_path(name).read_bytes(), [x], expected))
    assert "wide" not in {operation.variant for operation in plan.operations}


@pytest.mark.parametrize("name", ["mobilenet_v2_int8", "minilm_l6_dynrange", "dtln_1_dynrange"])
def test_weights_take_about_as_much_on_the_device_as_in_the_file(shared, name):
    model = accuracy.model_path(name).read_bytes()
    inputs = [noise(v.shape, v.dtype) for v in read_network(model).graphs[0].inputs]
    assert constant_bytes(Case(model, inputs)) < 1.2 * len(model)
