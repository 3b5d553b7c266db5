"""What the patched classes cannot run goes to LiteRT. Nothing here patches this process."""

import numpy as np
import pytest
from ai_edge_litert import compiled_model as litert

import cl_delegate as cld
from cl_delegate.ops import REGISTRY
from cl_delegate.patch import fallback, settings
from cl_delegate.patch.compiled_model import CompiledModel
from cl_delegate.patch.interpreter import Interpreter
from cl_delegate.runtime.session import Session
from tests.delegate.samples import SUBJECT
from tests.delegate.test_compiled_model import MODEL, contents
from tests.delegate.test_interpreter import assert_same, script
from tests.entrances import litert as stock
from tests.entrances import reference_of, run
from tests.support import assert_close, case, noise


@pytest.fixture
def lacks_tanh(monkeypatch):
    monkeypatch.delitem(REGISTRY, "TANH")


def failing(error):
    def fail(*arguments):
        raise error

    return fail


def test_a_supported_model_stays_and_nothing_is_said(caplog):
    assert_same(script(Interpreter), script(stock.Interpreter))
    assert "LiteRT" not in caplog.text


def test_an_unsupported_node_goes_to_litert_and_the_user_is_told(lacks_tanh, caplog):
    interpreter = Interpreter(None, SUBJECT.model, None, 1, cld.OpResolverType.BUILTIN_REF)
    view, x = interpreter.tensor(0), noise((2, 3, 3, 4))
    assert_close(run(interpreter, [x]), run(reference_of(SUBJECT.model), [x]))
    np.testing.assert_array_equal(view(), x)
    (message,) = [text for text in caplog.messages if "LiteRT" in text]
    assert "with 6 of its 8 nodes delegated" in message and "node 3 (TANH)" in message


def test_a_signature_runner_follows(lacks_tanh):
    runner = Interpreter(model_content=SUBJECT.model).get_signature_runner()
    assert_close(list(runner(input0=SUBJECT.inputs[0]).values()), SUBJECT.oracle()[::-1])


def test_a_failure_of_the_delegate_too_leaves_litert_alone(monkeypatch, caplog):
    monkeypatch.setattr(Session, "shapes_for", failing(cld.DeviceError("planted")))
    assert_close(run(Interpreter(model_content=SUBJECT.model), SUBJECT.inputs), SUBJECT.oracle())
    assert "in LiteRT, without the GPU, because: planted" in caplog.text


def test_a_broken_litert_is_passed_over(lacks_tanh, monkeypatch):
    broken = type("Interpreter", (), {"__init__": lambda *_, **__: failing(SystemError())()})
    monkeypatch.setattr(fallback, "installed", lambda *_: iter([broken, stock.Interpreter]))
    assert_close(run(Interpreter(model_content=SUBJECT.model), SUBJECT.inputs), SUBJECT.oracle())


def test_options_that_leave_nodes_to_litert(monkeypatch, caplog):
    monkeypatch.setattr(settings, "options", {"exclude_operators": ["TANH"]})
    assert_close(run(Interpreter(model_content=SUBJECT.model), SUBJECT.inputs), SUBJECT.oracle())
    assert "with 6 of its 8 nodes delegated" in caplog.text


def test_without_litert_or_on_request_it_is_an_error(lacks_tanh, monkeypatch, caplog):
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="TANH"):
        patch.setattr(fallback, "installed", lambda *arguments: iter(()))
        Interpreter(model_content=SUBJECT.model).allocate_tensors()
    assert "Install ai-edge-litert" in caplog.text
    monkeypatch.setattr(settings, "options", {"require_whole_graph": True})
    with pytest.raises(RuntimeError, match="TANH"):
        Interpreter(model_content=SUBJECT.model).allocate_tensors()


def test_mistakes_stay_errors(monkeypatch, caplog):
    with pytest.raises(ValueError, match=r"cannot read absent\.tflite"):
        Interpreter("absent.tflite")
    with pytest.raises(TypeError, match="precision"):
        Interpreter(model_content=SUBJECT.model, precision="f16")
    monkeypatch.setattr(settings, "options", {"device": "no such thing"})
    with pytest.raises(RuntimeError, match="matches no OpenCL device"):
        Interpreter(model_content=SUBJECT.model)
    assert "LiteRT" not in caplog.text


def test_compiled_models_of_both_kinds_feed_each_other(monkeypatch, caplog):
    content = case(lambda op, x: op("TANH", x), (2, 3)).model
    monkeypatch.delitem(REGISTRY, "TANH")
    ours, theirs = CompiledModel.from_buffer(MODEL), CompiledModel.from_buffer(content)
    assert isinstance(ours, cld.CompiledModel) and isinstance(theirs, litert.CompiledModel)
    assert "runs in LiteRT's own CompiledModel" in caplog.text
    x, inputs, outputs = noise((2, 3)), ours.create_input_buffers(0), ours.create_output_buffers(0)
    inputs[0].write(x)
    theirs.run_by_index(0, inputs[:1], inputs[1:])
    ours.run_by_index(0, inputs, outputs)
    assert_close(contents(outputs[:1]), [(x - np.tanh(x)).ravel()])
