"""The public models of sound, text and sequences, through `load` and the delegate."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as generated

import cl_delegate as cld
from tests.entrances import declined_operators, delegated, reference_of, run
from tests.product.public_models import QUANTIZED_MODELS
from tests.support import noise
from tests.tflite.editing import edited
from tools import accuracy

pytestmark = [pytest.mark.slow, pytest.mark.optimized]

DYNAMIC_RANGE = ["mlperf_kws_dynrange", "dtln_1_dynrange", "minilm_l6_dynrange"]
WITH_STATE = ["lyra_decoder", "mnist_lstm_f32", "mnist_lstm_int8", "recommendation_rnn"]
OTHERS = ["lyra_quantizer", "conformer_f32", "nested_while"]
CALLS = {"lyra_decoder": ["CALL_ONCE"], "nested_while": ["WHILE"]}


def dequantize_weights(model, graph):
    products = [
        getattr(generated.BuiltinOperator, name)
        for name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
    ]
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        if max(code.builtinCode, code.deprecatedBuiltinCode) not in products:
            continue
        tensor = graph.tensors[operator.inputs[1]]
        if tensor.type == generated.TensorType.INT8:
            along = [
                -1 if axis == tensor.quantization.quantizedDimension else 1
                for axis in range(len(tensor.shape))
            ]
            stored = (
                np.asarray(model.buffers[tensor.buffer].data).view(np.int8).reshape(tensor.shape)
            )
            model.buffers.append(generated.BufferT())
            model.buffers[-1].data = (
                (stored * tensor.quantization.scale.reshape(along)).ravel().view(np.uint8)
            )
            tensor.type, tensor.quantization, tensor.buffer = 0, None, len(model.buffers) - 1


def calls_of(name, interpreter):
    details = interpreter.get_input_details()
    if name == "minilm_l6_dynrange":
        for length in (7, 1, 32, 13):
            ids = np.random.default_rng(length).integers(0, 30000, (1, length), np.int32)
            mask = (np.arange(length) <= 0.8 * length).astype(np.int32)[None]
            yield [mask if "mask" in detail["name"] else ids for detail in details]
    elif name == "nested_while":  # It never returns from 0.
        yield from ([np.array(x, np.float32)] for x in (1, 2, -3))
    else:
        for seed in range(50 if name in WITH_STATE else 2):
            arrays = [noise(tuple(d["shape"]), d["dtype"], seed) for d in details]
            yield [array % 16 if array.dtype == np.int32 else array for array in arrays]


def assert_right(outputs, expected):
    for found, wanted in zip(outputs, expected, strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        tolerance = 1e-4 * np.abs(wanted).max() if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance)


def with_ties_in_order(outputs, expected):
    """Sort the ids of a ranking wherever LiteRT's scores are exactly equal."""
    (ids, scores), (_, exact_scores) = outputs, expected
    return [ids[np.lexsort((ids, -exact_scores))], scores]


def test_every_model_is_listed(shared):
    listed = {*accuracy.MODELS, *DYNAMIC_RANGE, *WITH_STATE, *QUANTIZED_MODELS, *OTHERS}
    assert {path.stem for path in shared.glob("models/*.tflite")} <= listed


@pytest.mark.parametrize("name", DYNAMIC_RANGE + WITH_STATE + OTHERS)
def test_model(shared, name):
    content = accuracy.model_path(name).read_bytes()
    oracle = reference_of(edited(content, dequantize_weights) if name in DYNAMIC_RANGE else content)
    model, delegate = cld.load(content), cld.GpuDelegate()
    interpreter, calls = delegated(content, delegate), list(calls_of(name, oracle))
    expected = [run(oracle, inputs) for inputs in calls]
    for inputs, wanted in zip(calls, expected, strict=True):
        for found in (model.run(*inputs), run(interpreter, inputs)):
            is_ranking = name == "recommendation_rnn"
            assert_right(with_ties_in_order(found, wanted) if is_ranking else found, wanted)
    assert declined_operators(delegate.report) == CALLS.get(name, [])
    model.reset_state()
    assert_right(model.run(*calls[0]), expected[0])


def test_both_signatures_of_the_quantizer(shared):
    content = accuracy.model_path("lyra_quantizer").read_bytes()
    oracle, model = reference_of(content), cld.load(content)
    others = delegated(content, cld.GpuDelegate()), cld.Interpreter(model_content=content)
    for key in ("encode", "decode"):
        details = oracle.get_signature_runner(key).get_input_details()
        inputs = {name: noise(tuple(d["shape"]), d["dtype"]) for name, d in details.items()}
        inputs = {name: x % 16 if x.dtype == np.int32 else x for name, x in inputs.items()}
        expected = oracle.get_signature_runner(key)(**inputs)
        for runner in (model.signature, *(other.get_signature_runner for other in others)):
            found = runner(key)(**inputs)
            assert_right([found[name] for name in expected], list(expected.values()))
