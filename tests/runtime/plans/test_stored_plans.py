"""A stored plan gives what planning would, and is used only where planning would give the same."""

import errno
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import cl_delegate as cld
from cl_delegate.compiler.select.tuning_results import TuningResults
from cl_delegate.folders import cache_directory, tuning_file
from cl_delegate.runtime.plans import building, fingerprints
from cl_delegate.tflite.reader import read_network
from tests.cli.commands import invoke
from tests.processes import run_python
from tests.support import STORAGES, assert_close, noise, scale, weights
from tools.accuracy import run_litert

X = noise((1, 6, 6, 8))


def network(seed=1, slope=0.25):
    b = cld.ModelBuilder()
    x = b.input((None, 6, 6, 8), name="x")
    y = b.op("CONV_2D", x, weights(8, 3, 3, 8, seed=seed), weights(8))
    z = b.op("SOFTMAX", b.op("LEAKY_RELU", b.op("ADD", y, x), alpha=slope))
    return b.build({"y": y, "z": b.op("MEAN", z, [1, 2])})


def right(inputs=X):
    return run_litert(Path("model").read_bytes(), [inputs])


def stored():
    return sorted((cache_directory() / "plans").glob("*"))


@pytest.fixture(autouse=True)
def _a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").write_bytes(network())


@pytest.fixture
def plannings(monkeypatch):
    calls, compile_graph = [], building.compile_graph
    monkeypatch.setattr(
        building, "compile_graph", lambda *a, **k: calls.append(a[1]) or compile_graph(*a, **k)
    )
    return calls


@pytest.mark.parametrize(
    "options",
    [*({"storage": name} for name in STORAGES), {"chaining": True}, {"precision": "f32_f16"}],
    ids=str,
)
def test_the_second_load_is_the_first_without_planning(plannings, options):
    first, progress = cld.load("model", **options), []
    second = cld.load("model", on_progress=lambda *counts: progress.append(counts), **options)
    assert len(plannings) == 1
    assert (second.plan, second.inputs, second.outputs) == (first.plan, first.inputs, first.outputs)
    total = len(first.plan.operations)
    assert (progress[0], progress[-1]) == ((0, total), (total, total))
    for x in (X, -X):
        expected = first.run(x)
        assert_close(second.run(x), expected, 0)
        assert_close([t.numpy() for t in second.run(cld.tensor(x), keep_on_gpu=True)], expected, 0)
        assert_close(list(second.stream([-x, x]))[1], expected, 0)
        assert_close([second.signature()(x=x)[name] for name in "yz"], expected, 0)
    assert len(plannings) == 1
    with pytest.raises(cld.InputError, match=r"'x' must have the shape \(any, 6, 6, 8\)"):
        second.run(X[0])
    second.close()
    with pytest.raises(cld.InputError, match="closed"):
        second.run(X)


def test_a_new_process_imports_neither_operators_nor_compiler():
    cld.load("model")
    np.save("x.npy", X)
    code = f"""
        import os, sys, numpy as np, cl_delegate as cld
        os.chdir({os.getcwd()!r})
        np.savez("results.npz", *cld.load("model").run(np.load("x.npy")))
        print("cl_delegate.ops" in sys.modules or "cl_delegate.compiler" in sys.modules)"""
    assert run_python(code) == "False\n"
    with np.load("results.npz") as results:
        assert_close(list(results.values()), right())


def test_quantized_and_empty_inputs_and_outputs(plannings):
    b = cld.ModelBuilder()
    x = b.input((2, 3), np.int8, quantization=scale(0.1, -3), name="\u00e9")
    Path("model").write_bytes(b.build([x, b.op("DEQUANTIZE", x), b.op("NEG", b.input((0, 2)))]))
    first, second = cld.load("model"), cld.load("model")
    assert (second.inputs, second.outputs, len(plannings)) == (first.inputs, first.outputs, 1)
    inputs = noise((2, 3), np.int8), noise((0, 2))
    assert_close(second.run(*inputs), first.run(*inputs), 0)


def test_other_shapes_share_the_restored_weights(plannings):
    for _ in range(2):  # The third shape runs in a capacity, which is stored too.
        model = cld.load("model", conv_variant="naive")
        for batch in (2, 1, 3, 2):
            assert_close(model.run(x := noise((batch, 6, 6, 8))), right(x))
        assert len(plannings) == 3
        executables = [
            segment.context.executable for segment in model._session.plans.segments.values()
        ]
        assert len({block for executable in executables for block in executable.constants}) == 1


@pytest.mark.parametrize("change", [{"seed": 2}, {"slope": 0.5}], ids=str)
def test_a_changed_file_is_planned_again(change):
    cld.load("model")
    before = os.stat("model")
    Path("model").write_bytes(network(**change))
    os.utime("model", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.stat("model").st_size == before.st_size
    assert_close(cld.load("model").run(X), right())


def test_all_that_decides_a_plan_is_in_its_key(plannings, environment, monkeypatch, tmp_path):
    monkeypatch.setenv("CL_DELEGATE_CACHE_DIR", str(tmp_path))

    def is_planned_once(**options):
        plannings.clear()
        return cld.load("model", **options).plan == cld.load("model", **options).plan and (
            len(plannings) == 1
        )

    assert is_planned_once() and is_planned_once(fusion=False)
    assert is_planned_once(precision="f16") and is_planned_once(precision="f16", float32_nodes=[0])
    tuned = TuningResults({"some kernel": {"variant": "naive", "tiling": []}})
    tuned.merge_into(
        tuning_file(tmp_path, environment.device.name, environment.device.driver_version)
    )
    assert is_planned_once()
    monkeypatch.setattr(environment.device, "_failed_features", frozenset(["wide"]))
    assert is_planned_once()
    monkeypatch.setattr(environment.device, "driver_version", "the next")
    assert is_planned_once()
    monkeypatch.setattr(fingerprints, "of_package", lambda: "edited")
    assert is_planned_once()


@pytest.mark.parametrize("name", ["ops/conv/convolution.py", "matmul/direct.cl"])
def test_an_edit_of_the_package_shows(monkeypatch, name):
    before, read = fingerprints.of_package(), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda p: read(p) + b" " * p.match(name))
    assert fingerprints.of_package.__wrapped__() not in (before, None)


def test_any_file_may_be_damaged_or_lost(plannings):
    cld.load("model")
    assert len(stored()) == 3
    for path in stored():
        whole = path.read_bytes()
        for damaged in (None, whole[:-1], whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            assert_close(cld.load("model").run(X), right())
            assert path.read_bytes() == whole
    assert len(plannings) == 1 + 2 * 3  # Without its outline, the model still finds its plan.


def test_a_full_disk_and_a_model_beyond_the_bound(monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", refuse)
        assert_close(cld.load("model").run(X), right())
    monkeypatch.setattr(fingerprints, "MAX_MODEL_BYTES", 1000)
    assert_close(cld.load("model").run(X), right())
    assert not stored()


def test_weights_from_memory_reach_the_disk_only_if_that_is_asked(plannings):
    content = Path("model").read_bytes()
    cld.load(content)
    cld.load("model", store_plans=False)
    cld.Interpreter(model_content=content).allocate_tensors()
    assert cld.BatchPredictor(content).model.plan.operations
    Interpreter("model", experimental_delegates=[cld.GpuDelegate(cld.cl.CLDevice.select())])
    assert invoke("bench", "model", "--seconds", 0, "--no-store-plans").exit_code == 0
    assert not stored()
    plannings.clear()
    for _ in range(2):
        assert_close(cld.load(content, store_plans=True).run(X), right())
    assert len(plannings) == 1
    if sys.platform != "win32":
        assert stored()[0].parent.stat().st_mode & 0o077 == 0


def test_every_entrance_finds_its_plan(plannings):
    def interpreted(interpreter):
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], X)
        interpreter.invoke()
        return [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]

    for _ in range(2):
        assert_close(interpreted(cld.Interpreter("model")), right())
        assert_close(pickle.loads(pickle.dumps(cld.BatchPredictor("model"))).model.run(X), right())
        assert invoke("bench", "model", "--seconds", 0).exit_code == 0
    assert len(plannings) == 1
    for seed in (1, 2, 1, 2):
        Path("model").write_bytes(network(seed))
        delegate = cld.GpuDelegate(cld.cl.CLDevice.select(), store_plans=True)
        assert_close(interpreted(Interpreter("model", experimental_delegates=[delegate])), right())
    assert len(plannings) == 3


def test_a_users_operator_is_never_stored():
    for gain in (2, 3):
        code = f"args.dst.Write({gain}.0f * args.src0.Read(x, y, s, b), x, y, s, b);"
        cld.register_operator("Gain", source=code)
        b = cld.ModelBuilder()
        Path("model").write_bytes(b.build(b.op("Gain", b.input(X.shape))))
        assert_close(cld.load("model").run(X), [gain * X], 0)
        del cld.ops.REGISTRY["CUSTOM:Gain"]
    with pytest.raises(cld.UnsupportedError, match="Gain"):
        cld.load("model")


def test_a_model_with_state_starts_afresh(shared, plannings):
    path, x = shared / "models/mnist_lstm_f32.tflite", noise((1, 28, 28))
    first = cld.load(path)
    expected, count = [first.run(x) for _ in range(2)], len(plannings)
    second = cld.load(path)
    for results in expected:
        assert_close(second.run(x), results, 0)
    assert len(plannings) == count > 0


def test_each_public_model_has_a_digest_of_its_own(shared):
    paths = sorted(shared.glob("*/*.tflite"))
    once, again = (
        [fingerprints.of_graph(read_network(path).graphs[0]) for path in paths] for _ in range(2)
    )
    assert once == again and None not in once and len(set(once)) == len(paths) > 26
