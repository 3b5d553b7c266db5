"""`cld.Interpreter` beside LiteRT's own."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import cl_delegate as cld
from tests.delegate.samples import SUBJECT
from tests.support import noise
from tools import accuracy


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, np.ndarray):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(
            ours,
            theirs,
            rtol=0,
            atol=1e-5 * np.abs(theirs).max(initial=0) * (ours.dtype.kind == "f"),
        )
    else:
        assert ours == theirs


def script(interpreter_type):
    interpreter = interpreter_type(model_content=SUBJECT.model, num_threads=2)
    seen = [interpreter.get_tensor_details(), interpreter.get_signature_list()]
    source = interpreter.get_input_details()[0]["index"]
    for shape in ((1, 5, 6, 4), (3, 2, 7, 4)):
        interpreter.resize_tensor_input(source, shape)
        seen += [interpreter.get_input_details(), interpreter.get_output_details()]
        interpreter.allocate_tensors()
        results = [detail["index"] for detail in interpreter.get_output_details()]
        interpreter.set_tensor(source, noise(shape))
        interpreter.invoke()
        seen += [
            interpreter.get_output_details(),
            [interpreter.get_tensor(index) for index in results],
        ]
        interpreter.tensor(source)()[...] = noise(shape, seed=1)
        interpreter.reset_all_variables()
        interpreter.invoke()
        seen.append(interpreter.tensor(results[0])().copy())
    runner = interpreter.get_signature_runner()
    return [
        *seen,
        runner(input0=noise((2, 3, 3, 4))),
        runner.get_input_details(),
        runner.get_output_details(),
    ]


def test_a_script_changes_only_its_import():
    assert_same(script(cld.Interpreter), script(Interpreter))


@pytest.mark.parametrize(
    "name", ["hand_landmark_sparse", "mobilenet_v2_int8", "lyra_quantizer", "minilm_l6_dynrange"]
)
def test_details_of_real_models(shared, name):
    ours, theirs = (
        kind(model_path=accuracy.model_path(name)) for kind in (cld.Interpreter, Interpreter)
    )
    for method in (
        "get_tensor_details",
        "get_input_details",
        "get_output_details",
        "get_signature_list",
    ):
        assert_same(getattr(ours, method)(), getattr(theirs, method)())


def allocated(kind):
    interpreter = kind(model_content=SUBJECT.model)
    interpreter.allocate_tensors()
    return interpreter


def with_too_many_channels(kind):
    interpreter = allocated(kind)
    interpreter.resize_tensor_input(0, [1, 5, 6, 7])
    interpreter.allocate_tensors()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda kind: kind(),
        lambda kind: kind(model_path="absent.tflite"),
        lambda kind: kind(model_content=b"not a model at all"),
        lambda kind: kind(model_content=SUBJECT.model, num_threads=0),
        lambda kind: kind(model_content=SUBJECT.model).invoke(),
        lambda kind: kind(model_content=SUBJECT.model).set_tensor(0, SUBJECT.inputs[0]),
        lambda kind: kind(model_content=SUBJECT.model).get_tensor(0),
        lambda kind: allocated(kind).set_tensor(0, SUBJECT.inputs[0].astype(float)),
        lambda kind: allocated(kind).set_tensor(0, SUBJECT.inputs[0][0]),
        lambda kind: allocated(kind).get_tensor(999),
        lambda kind: allocated(kind).get_tensor_details(3),
        lambda kind: allocated(kind).resize_tensor_input(0, [2, 5, 6, 4], strict=True),
        lambda kind: allocated(kind).get_signature_runner("absent"),
        lambda kind: allocated(kind).get_signature_runner()(other=SUBJECT.inputs[0]),
        with_too_many_channels,
    ],
)
def test_errors_are_also_literts(mistake):
    with pytest.raises((ValueError, RuntimeError)) as theirs:
        mistake(Interpreter)
    with pytest.raises(theirs.type) as ours:
        mistake(cld.Interpreter)
    assert isinstance(ours.value, cld.Error)
