"""A model's first runs use general kernels, and its own take over once a thread has built them."""

import threading
from pathlib import Path

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.runtime.model import cached_contexts
from cl_delegate.runtime.plans import plan_cache, quick_start
from cl_delegate.tflite.reader import read_network
from tests.processes import TIMEOUT, needs_linux, run_python
from tests.support import assert_close, noise, weights
from tools.accuracy import run_litert

X = noise((1, 6, 6, 8))
MIN_LAYERS = quick_start._MIN_LAYERS


def network(layers=2):
    b = cld.ModelBuilder()
    y = x = b.input((None, 6, 6, 8), name="x")
    for seed in range(layers):
        y = b.op("CONV_2D", y, weights(8, 3, 3, 8, seed=seed), weights(8))
    return b.build({"y": b.op("SOFTMAX", b.op("ADD", y, x))})


def check(results, x=X):
    assert_close([np.asarray(y) for y in results], run_litert(network(), [x]))


@pytest.fixture
def path(tmp_path):
    (file := tmp_path / "model.tflite").write_bytes(network())
    return file


@pytest.fixture
def build(monkeypatch):
    """An event that the thread waits for before it builds."""
    release, prepare = threading.Event(), plan_cache.PlanCache._restore_or_prepare

    def held(*arguments):
        assert release.wait(TIMEOUT)
        return prepare(*arguments)

    monkeypatch.setattr(plan_cache.PlanCache, "_restore_or_prepare", held)
    yield release
    release.set()
    quick_start._finish_builds()


@pytest.fixture
def paced(monkeypatch):
    """Makes every call count as one that follows a pause."""
    monkeypatch.setattr(quick_start, "_PAUSE_SECONDS", -1)


def test_runs_are_right_before_and_after_the_switch(path, build, paced):
    model, out = cld.load(path, quick_start=True), np.empty_like(X)
    check(model.run(X))
    check(model.run(-X, keep_on_gpu=True), -X)
    assert model.run(X, out=[out])[0] is out
    check([out])
    check(next(model.stream([-X])), -X)
    assert not cached_contexts(model)
    build.set()
    assert model.plan == cld.load(network()).plan
    check(model.run(-X), -X)
    assert [context.summary for context in cached_contexts(model)] == [model.plan]


def test_a_caller_that_runs_flat_out_waits_for_the_models_own_kernels(path, build, monkeypatch):
    monkeypatch.setattr(quick_start, "_PAUSE_SECONDS", TIMEOUT)
    model = cld.load(path, quick_start=True)
    for _ in range(2):
        check(model.run(X))
    assert not cached_contexts(model)
    threading.Timer(0.1, build.set).start()
    check(model.run(X))
    assert len(cached_contexts(model)) == 1


def test_another_shape_waits_and_gets_a_plan_of_its_own(path):
    model, batch = cld.load(path, quick_start=True), noise((3, 6, 6, 8))
    check(model.run(batch), batch)
    assert len(cached_contexts(model)) == 2


def test_an_interpreter_starts_quickly_too(path, build, paced):
    interpreter = cld.Interpreter(str(path), quick_start=True)
    interpreter.allocate_tensors()
    for x in (X, -X):
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        check([interpreter.get_tensor(interpreter.get_output_details()[0]["index"])], x)
        build.set()
        quick_start._finish_builds()


def test_a_build_that_fails_in_the_thread_fails_the_next_run(path, monkeypatch):
    def fail(*arguments):
        raise cld.DeviceError("planted")

    monkeypatch.setattr(plan_cache.PlanCache, "_restore_or_prepare", fail)
    model = cld.load(path, quick_start=True)
    with pytest.raises(cld.DeviceError, match="planted"):
        _ = model.plan
    with pytest.raises(cld.DeviceError, match="planted"):
        model.run(X)


def test_closing_does_not_wait_for_the_build(path, build):
    model = cld.load(path, quick_start=True)
    model.close()
    with pytest.raises(cld.InputError, match="closed"):
        model.run(X)
    build.set()
    assert model.plan.operations


def test_a_process_that_ends_at_once_still_stores_the_plan(path, monkeypatch):
    run_python(f"import cl_delegate as cld; cld.load({str(path)!r}, quick_start=True)")
    monkeypatch.setattr(plan_cache, "prepare", None)
    monkeypatch.setattr(quick_start, "prepare", None)
    check(cld.load(path, quick_start=True).run(X))


@needs_linux
def test_a_fork_during_the_build_gets_a_model_that_runs(path):
    code = f"""
        import os, numpy as np, cl_delegate as cld
        model, x = cld.load({str(path)!r}, quick_start=True), np.ones((1, 6, 6, 8), "f4")
        wanted = model.run(x)[0]
        if not (child := os.fork()):
            os._exit(0 if np.allclose(model.run(x)[0], wanted, atol=1e-5) else 1)
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(code) == "0\n"


@pytest.mark.parametrize(
    ("layers", "is_gpu", "options", "wanted"),
    [
        (MIN_LAYERS, True, {}, True),
        (MIN_LAYERS - 1, True, {}, False),
        (MIN_LAYERS, False, {}, False),
        (MIN_LAYERS, True, {"store_plans": False}, False),
        (MIN_LAYERS, True, {"conv_variant": "matmul"}, False),
        (MIN_LAYERS, True, {"quick_start": False}, False),
    ],
)
def test_the_default(environment, pretend, monkeypatch, layers, is_gpu, options, wanted):
    monkeypatch.setattr(quick_start, "_MIN_LAYERS", MIN_LAYERS)
    pretend(is_gpu=is_gpu)
    graph, chosen = read_network(network(layers)).graphs[0], {"store_plans": True} | options
    assert quick_start.is_wanted(graph, environment.device, cld.Options(**chosen)) is wanted


def test_what_cannot_start_quickly_refuses_the_option():
    with pytest.raises(cld.InputError, match=r"quick_start=True cannot honour .*storage"):
        cld.Options(quick_start=True, storage="BUFFER")
    with pytest.raises(cld.InputError, match="the delegate has no quick start"):
        cld.GpuDelegate(quick_start=True)
    with pytest.raises(cld.InputError, match="a language model has no quick start"):
        cld.LanguageModel(Path("any.litertlm"), quick_start=True)
