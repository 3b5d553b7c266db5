"""The public models that the delegate claims in part, or not at all."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as generated
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import cl_delegate as cld
from tests.delegate.test_delegate import run
from tests.support import noise
from tests.tflite.test_format import edited
from tools import accuracy

DYNAMIC_RANGE = ["mlperf_kws_dynrange", "dtln_1_dynrange", "minilm_l6_dynrange"]
WITH_STATE = ["lyra_decoder", "mnist_lstm_f32", "mnist_lstm_int8", "recommendation_rnn"]
QUANTIZED = [
    "mobilenet_v2_uint8",
    "mobilenet_v2_int8",
    "deeplabv3_dm05_uint8",
    "ssd_mobilenet_v1_uint8",
]
OTHERS = [
    "mlperf_resnet8_int8",
    "mlperf_kws_int8",
    "lyra_quantizer",
    "conformer_f32",
    "nested_while",
]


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


def inputs_of(name, interpreter, seed):
    if name == "minilm_l6_dynrange":
        ids = np.array([[101, 2023, 2003, 1037, 3231, 6251, 102][: 7 - seed]], np.int32)
        return [
            np.ones_like(ids) if "mask" in d["name"] else ids
            for d in interpreter.get_input_details()
        ]
    if name == "nested_while":
        return [np.array(1 + seed, np.float32)]
    arrays = [noise(tuple(d["shape"]), d["dtype"], seed) for d in interpreter.get_input_details()]
    return [array % 16 if array.dtype == np.int32 else array for array in arrays]


def test_every_model_is_listed(shared):
    listed = {*accuracy.MODELS, *DYNAMIC_RANGE, *WITH_STATE, *QUANTIZED, *OTHERS}
    assert {path.stem for path in shared.glob("models/*.tflite")} <= listed


@pytest.mark.parametrize("name", DYNAMIC_RANGE + WITH_STATE + QUANTIZED + OTHERS)
def test_model(shared, name):
    model, reference = (
        accuracy.model_path(name).read_bytes(),
        {"experimental_op_resolver_type": OpResolverType.BUILTIN_REF},
    )
    exact = edited(model, dequantize_weights) if name in DYNAMIC_RANGE else model
    delegate = cld.GpuDelegate(bake_sizes=False)
    ours = Interpreter(model_content=model, experimental_delegates=[delegate], **reference)
    oracle = Interpreter(model_content=exact, **reference)
    for seed in range(50 if name in WITH_STATE else 2 if name not in QUANTIZED else 1):
        inputs = inputs_of(name, oracle, seed)
        for found, wanted in zip(run(ours, inputs), run(oracle, inputs), strict=True):
            tolerance = 1e-4 * np.abs(wanted).max() if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance)
    assert delegate.report.claimed or "int8" in name
