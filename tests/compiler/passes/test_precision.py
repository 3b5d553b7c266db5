"""Half precision keeps in float32 what half cannot hold, and what the user names."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import cl_delegate as cld
from cl_delegate.compiler.passes import precision
from cl_delegate.compiler.pipeline import compile_graph
from cl_delegate.tflite.reader import read_network
from tests.support import assert_close, case, check, compile_case, noise, run_case, weights
from tools import accuracy

SHAPE = (1, 4, 8, 8)
LARGE = 3000 + 500 * np.abs(noise(SHAPE))
SMALL = 1e-3 * noise(SHAPE)


def swap(op, x):
    return op("TRANSPOSE", x, [0, 2, 1, 3])


def total(op, x):
    return op("SUM", x, [1, 2], keep_dims=True)


def convolve(op, x, gain=1):
    return op("CONV_2D", x, gain * weights(8, 1, 1, 8), gain * weights(8))


def layer_norm(op, x, epsilon=1e-12):
    """As the converter writes it."""
    mean = op("MEAN", x, [3], keep_dims=True)
    variance = op("MEAN", op("SQUARED_DIFFERENCE", x, mean), [3], keep_dims=True)
    scale = op("MUL", op("RSQRT", op("ADD", variance, epsilon)), 1 + weights(8))
    return op("ADD", op("MUL", x, scale), op("SUB", weights(8), op("MUL", mean, scale)))


def sum_beside_an_ordinary_part(op, x):
    joined = op("CONCATENATION", op("MEAN", x, [1, 2], keep_dims=True), total(op, x), axis=1)
    return op("MUL", op("RESHAPE", joined, [2, 8]), 1e-3)


def masked_softmax(op, x):
    """A row that is masked whole would be all minus infinity."""
    mask = np.zeros((8, 8), np.float32)
    mask[0], mask[:, 5:] = -1e9, -1e9
    return op("SOFTMAX", op("ADD", x, mask))


OUT_OF_RANGE = {
    "sum": (lambda op, x: op("MUL", swap(op, total(op, x)), 1 / 32), LARGE),
    "product": (lambda op, x: op("LOG", op("REDUCE_PROD", x, [1])), LARGE),
    "exponential": (lambda op, x: op("LOG", swap(op, op("EXP", x))), LARGE / 100),
    "power": (lambda op, x: op("MUL", swap(op, op("POW", x, 3.0)), 1e-9), LARGE),
    "square": (lambda op, x: op("MUL", op("MEAN", op("SQUARE", x), [3]), 1e-6), LARGE),
    "two tensors": (lambda op, x: op("DIV", swap(op, op("MUL", x, op("NEG", x))), 1e6), LARGE),
    "quotient": (lambda op, x: op("MUL", op("DIV", 500.0, x), 1e-4), 1e-3 + np.abs(SMALL)),
    "large factor": (lambda op, x: op("MUL", swap(op, op("MUL", x, 100.0)), 0.01), LARGE),
    "small factor": (lambda op, x: op("MUL", swap(op, op("MUL", x, 1e-8)), 1e8), noise(SHAPE)),
    "cast": (
        lambda op, x: op("MUL", swap(op, op("CAST", x, out_data_type="FLOAT32")), 1e-9),
        noise(SHAPE, np.int32),
    ),
    "scores": (lambda op, x: op("MUL", op("BATCH_MATMUL", x, x, adj_y=True), 1e-6), LARGE),
    "layer after a sum": (lambda op, x: op("MUL", convolve(op, total(op, x), 9), 1e-3), LARGE),
    "tiny weights": (lambda op, x: op("MUL", convolve(op, x, 1e-8), 1e8), noise(SHAPE)),
    "views": (sum_beside_an_ordinary_part, LARGE),
    "mask": (masked_softmax, noise(SHAPE)),
    "epsilon": (lambda op, x: op("LOG", op("ADD", op("RELU", x), 1e-10)), noise(SHAPE)),
    "log of a softmax": (lambda op, x: op("LOG", swap(op, op("SOFTMAX", x))), 10 * noise(SHAPE)),
    "norm of large values": (layer_norm, 1000 * noise(SHAPE)),
    "norm of small values": (layer_norm, SMALL / 16),
    "norm of equal values": (lambda op, x: op("TANH", layer_norm(op, x, 1e-6)), 0 * LARGE + 128),
    "layer before an L2 norm": (
        lambda op, x: op("L2_NORMALIZATION", convolve(op, x, 64)),
        1024 * noise(SHAPE),
    ),
    "layer before a layer norm": (
        lambda op, x: layer_norm(op, convolve(op, x, 64)),
        1024 * noise(SHAPE),
    ),
    "layer before a local response norm": (
        lambda op, x: op(
            "LOCAL_RESPONSE_NORMALIZATION", convolve(op, x, 64), radius=8, alpha=1.0, beta=0.5
        ),
        1024 * noise(SHAPE),
    ),
    "mask that is an input": (
        lambda op, x: op("SOFTMAX", op("ADD", swap(op, x), weights(8))),
        np.where(noise((1, 4, 8, 1)) > 0, np.float32(-1e9), noise(SHAPE)),
    ),
    "cumulative sum": (lambda op, x: op("MUL", op("CUMSUM", x, 3), 0.125), 8 * LARGE),
    "segment sum": (
        lambda op, x: op("MUL", op("NEG", op("UNSORTED_SEGMENT_SUM", x, [[0, 1, 1, 1]], 2)), 0.25),
        8 * LARGE,
    ),
    "sum of many": (lambda op, x: op("MUL", op("ADD_N", x, x, x, x), 0.25), 8 * LARGE),
}


def in_half(subject, **options):
    """Without fusion, every result is stored."""
    return run_case(subject, precision="f16", fusion=False, **options)[0]


@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_a_result_beyond_half_stays_in_float(name, monkeypatch, request):
    subject = case(*OUT_OF_RANGE[name])
    tolerance = 2e-2 if name == "norm of equal values" else 3e-3  # Float32 cancels 128,000 there.
    assert_close(in_half(subject), subject.oracle(), tolerance)
    if request.config.option.full:  # The case does need the fix.
        monkeypatch.setattr(precision, "keep_in_float", lambda *arguments: set())
        with pytest.raises(AssertionError):
            assert_close(in_half(subject), subject.oracle(), tolerance)


@pytest.mark.parametrize("storage", ["TEXTURE_2D", "BUFFER"])
def test_in_other_storages(storage):
    check(case(*OUT_OF_RANGE["views"]), precision="f16", storage=storage)


def stored_types(subject, **options):
    plan = compile_case(subject, precision="f16", fusion=False, **options).plan()
    return [(operation.operators[0], operation.dtype) for operation in plan.operations[:-1]]


@pytest.mark.parametrize(
    "bound",
    [
        lambda op, x: op("TANH", op("EXP", x)),
        lambda op, x: op("MUL", total(op, x), 1 / 32),
        lambda op, x: op("MUL", x, op("LOGISTIC", total(op, x))),
        lambda op, x: layer_norm(op, op("EXP", x)),
    ],
)
def test_half_resumes_once_a_value_is_bounded(bound):
    subject = case(lambda op, x: op("NEG", convolve(op, bound(op, x))), SHAPE)
    assert stored_types(subject)[-1] == ("CONV_2D", "float16")
    assert all(step.target.half for step in compile_case(subject, precision="f16").steps)


def test_a_layer_does_not_round_an_input_beyond_half():
    """Matrix units would, whatever the input is stored in."""
    steps = compile_case(case(*OUT_OF_RANGE["layer after a sum"]), precision="f16").steps
    assert [step.target.half for step in steps] == [True, False]


@pytest.mark.parametrize("name", accuracy.MODELS)
def test_convolution_networks_stay_in_half(shared, name, monkeypatch):
    graph = read_network(accuracy.model_path(name)).graphs[0]
    arguments = [v.shape for v in graph.inputs], cld.cl.Environment.shared()
    compiled = compile_graph(graph, *arguments, cld.Options(precision="f16"))
    assert all(step.target.half for step in compiled.steps)
    monkeypatch.setattr(precision, "keep_in_float", lambda *arguments: set())
    assert compile_graph(graph, *arguments, cld.Options(precision="f16")).plan() == compiled.plan()


def two_layers(op, x):
    first = op("CONV_2D", x, weights(8, 3, 3, 8), weights(8), fused_activation_function="RELU")
    return convolve(op, op("RESHAPE", first, [1, 8, 4, 8]))


@pytest.mark.parametrize("variant", ["matmul", "wide"])
def test_named_nodes_are_as_exact_as_float32(variant):
    subject = case(two_layers, SHAPE)
    options = {"precision": "f16", "conv_variant": variant}
    assert_close(run_case(subject, float32_nodes=[0, 2], **options)[0], subject.oracle(), 1e-5)
    with pytest.raises(AssertionError):
        assert_close(run_case(subject, float32_nodes=[2], **options)[0], subject.oracle(), 1e-5)


def test_only_named_nodes_are_kept_and_a_view_keeps_its_owner():
    subject = case(lambda op, x: op("NEG", two_layers(op, x)), SHAPE)
    kept = {
        index: [dtype == "float32" for _, dtype in stored_types(subject, float32_nodes=[index])]
        for index in range(3)
    }
    assert kept == {0: [True, True, False], 1: [False, True, False], 2: [False, False, True]}


def test_the_delegate_and_load_take_the_option_and_refuse_an_absent_node():
    subject = case(lambda op, x: op("NEG", two_layers(op, x)), SHAPE)

    def delegated(nodes):
        options = {"precision": "f16", "conv_variant": "matmul", "float32_nodes": nodes}
        delegate = cld.GpuDelegate(exclude_nodes=[3], **options)
        interpreter = Interpreter(model_content=subject.model, experimental_delegates=[delegate])
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], subject.inputs[0])
        interpreter.invoke()
        return [interpreter.get_tensor(interpreter.get_output_details()[0]["index"])]

    assert_close(delegated([0, 2, 3]), subject.oracle(), 1e-5)
    with pytest.raises(AssertionError):
        assert_close(delegated([2]), subject.oracle(), 1e-5)
    with pytest.raises(Exception, match="names 4, which the model lacks"):
        delegated([4])
    with pytest.raises(cld.InputError, match="names 4, which the model lacks"):
        cld.load(subject.model, float32_nodes=[0, 4])


@pytest.mark.parametrize("nodes", [3, "3", [1.0], [True], [-1], None])
def test_the_option_takes_only_indices(nodes):
    with pytest.raises(cld.InputError, match="float32_nodes"):
        cld.Options(float32_nodes=nodes)
