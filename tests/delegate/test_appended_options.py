"""The option fields at the end of C structs that older runtimes lack."""

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.delegate import appended_options
from cl_delegate.tflite.option_table import APPENDED_FIELDS
from tests.delegate.samples import Watcher
from tests.entrances import check_calls, interpreter_of, run
from tests.support import Scaled, assert_close, case, noise, scale, weights
from tests.tflite.editing import edited

DENSE = case(lambda op, x: op("FULLY_CONNECTED", x, weights(2, 3), None), (1, 3))


def with_quant_spec(content):
    def edit(model, graph):
        graph.operators[0].builtinOptions.quantSpec = content

    return edited(DENSE.model, edit)


def test_a_quant_spec_is_left_to_litert():
    delegate = cld.GpuDelegate()
    with pytest.raises(RuntimeError, match="quant_spec"):
        run(interpreter_of(with_quant_spec([1, 2, 3]), delegate), DENSE.inputs)
    assert ["quant_spec" in node.reason for node in delegate.report.declined] == [True]


def test_an_empty_quant_spec_asks_for_nothing():
    interpreter = interpreter_of(with_quant_spec([]), cld.GpuDelegate(require_whole_graph=True))
    assert_close(run(interpreter, DENSE.inputs), DENSE.oracle())


def test_the_bias_type_decides_how_16_bits_round():
    def describe(op, x):
        matrix = Scaled(noise((64, 8), np.int8), scale(0.0123))
        options = {"quantized_bias_type": "INT32", "result_quantization": scale(0.37)}
        return op("FULLY_CONNECTED", x, matrix, None, **options)

    subject = case(describe, Scaled(noise((64, 8), np.int16), scale(0.0771)))
    assert not check_calls(subject.model, [subject.inputs]).declined


def test_the_runtime_is_asked_for_its_versions():
    runtime = "ai_edge_litert.interpreter"
    for op, fields in APPENDED_FIELDS.items():
        assert all(appended_options.has_version(runtime, op, f.since_version) for f in fields)
        assert not appended_options.has_version(runtime, op, 99)


def test_the_struct_of_an_older_runtime_is_not_read_past_its_end(monkeypatch):
    monkeypatch.setattr(appended_options, "has_version", lambda *question: False)
    watcher = Watcher()
    interpreter_of(with_quant_spec([1, 2, 3]), watcher)
    assert watcher.graph.nodes[0].refusal is None
