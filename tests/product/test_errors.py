"""Errors cross process boundaries whole."""

import copy
import importlib
import multiprocessing
import pickle
import pkgutil
from concurrent.futures import ProcessPoolExecutor

import pytest

import cl_delegate as cld
from tests.support import case
from tests.tflite.editing import edited, setting

MODEL = case(lambda op, x: op("RELU", op("TANH", x)), (2, 3)).model


def error_classes():
    names = [m.name for m in pkgutil.walk_packages(cld.__path__, "cl_delegate.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    return [
        item
        for module in modules
        for item in vars(module).values()
        if isinstance(item, type) and issubclass(item, BaseException)
        if item.__module__ == module.__name__
    ]


def assert_survives(error):
    protocols = range(pickle.HIGHEST_PROTOCOL + 1)
    pickled = [pickle.loads(pickle.dumps(error, protocol)) for protocol in protocols]
    for twin in (*pickled, copy.copy(error), copy.deepcopy(error)):
        assert (type(twin), str(twin), vars(twin)) == (type(error), str(error), vars(error))


@pytest.mark.parametrize("kind", error_classes())
def test_every_error_class_survives_pickling_and_copying(kind):
    assert_survives(kind("the cause"))


def open_damaged_model():
    cld.Interpreter(model_content=MODEL[:40])


def allocate_unsupported_model():
    model = edited(MODEL, setting("tensors.1.type", 99))
    cld.Interpreter(model_content=model).allocate_tensors()


@pytest.mark.parametrize(
    ("fail", "ours", "builtin"),
    [
        (open_damaged_model, cld.ModelError, ValueError),
        (allocate_unsupported_model, cld.UnsupportedError, RuntimeError),
        (lambda: cld.Interpreter(model_content=MODEL).invoke(), cld.InputError, RuntimeError),
        (lambda: cld.Interpreter(model_content=MODEL).get_tensor(9), cld.InputError, ValueError),
    ],
)
def test_an_error_of_the_interpreter_keeps_both_classes(fail, ours, builtin):
    with pytest.raises(ours) as raised:
        fail()
    assert isinstance(raised.value, builtin)
    assert_survives(raised.value)


def test_a_process_pool_passes_an_error_of_the_interpreter_on():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        error = pool.submit(open_damaged_model).exception()
    assert isinstance(error, cld.ModelError)
    assert isinstance(error, ValueError)
    assert "truncated or damaged" in str(error)
