"""Runs a model through `load`, `Interpreter` and the delegate, and through LiteRT itself."""

import importlib
import os

import numpy as np

import cl_delegate as cld
from tests.support import assert_close

RUNTIME = os.environ.get("CL_DELEGATE_TEST_RUNTIME", "ai_edge_litert.interpreter")
litert = importlib.import_module(RUNTIME)


def interpreter_of(model, *delegates):
    return litert.Interpreter(model_content=model, experimental_delegates=list(delegates))


def reference_of(model):
    """Returns an interpreter with LiteRT's reference kernels.

    The XNNPACK of ai-edge-litert 1.2 gets half weights wrong when two nodes share them.
    """
    resolver = litert.OpResolverType.BUILTIN_REF
    return litert.Interpreter(model_content=model, experimental_op_resolver_type=resolver)


def run(interpreter, inputs):
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def delegated(model, delegate):
    resolver = litert.OpResolverType.BUILTIN_REF
    return litert.Interpreter(
        model_content=model,
        experimental_delegates=[delegate],
        experimental_op_resolver_type=resolver,
    )


def check_calls(model, calls, tolerance=1e-5, oracle=None, **options):
    """Runs a series of calls through every entrance, and returns the delegate's report.

    `oracle` is another model, or a LiteRT interpreter, that gives the right outputs.
    """
    if oracle is None or isinstance(oracle, bytes):
        oracle = reference_of(oracle or model)
    delegate = cld.GpuDelegate(**options)
    loaded = cld.load(model, **options)
    interpreters = cld.Interpreter(model_content=model, **options), delegated(model, delegate)
    for inputs in calls:
        expected = run(oracle, inputs)
        assert_close(loaded.run(*inputs), expected, tolerance)
        for interpreter in interpreters:
            assert_close(run(interpreter, inputs), expected, tolerance)
    return delegate.report


def declined_operators(report):
    return sorted({node.operator for node in report.declined})


# Each storage, and half precision with and without images.
CONFIGURATIONS = [
    {},
    *({"storage": name} for name in cld.TensorStorageType.__members__),
    {"precision": "f16"},
    {"precision": "f16", "storage": "TEXTURE_2D"},
]


def results_of_every_entrance(model, inputs, **options):
    delegate = cld.GpuDelegate(**options)
    yield cld.load(model, **options).run(*inputs)
    yield run(cld.Interpreter(model_content=model, **options), inputs)
    yield run(delegated(model, delegate), inputs)
    assert not delegate.report.declined


def check_every_entrance(model, inputs, expected, **options):
    tolerance = 3e-3 if "precision" in options else 1e-5
    for outputs in results_of_every_entrance(model, inputs, **options):
        assert_close(outputs, expected, tolerance)


def assert_identical(outputs, expected):
    """Compares bit for bit, except that all NaNs are alike."""
    assert [(y.shape, y.dtype) for y in outputs] == [(y.shape, y.dtype) for y in expected]
    for found, wanted in zip(outputs, expected, strict=True):
        with np.errstate(invalid="ignore"):
            is_number = wanted == wanted
            np.testing.assert_array_equal(found == found, is_number)
        bits = f"u{wanted.itemsize}"
        np.testing.assert_array_equal(found[is_number].view(bits), wanted[is_number].view(bits))
