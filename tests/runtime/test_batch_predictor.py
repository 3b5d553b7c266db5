import contextlib
import importlib.util
import io
import os
import pickle
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import cl_delegate as cld
from cl_delegate.runtime import batch_predictor
from tests.local_ray import local_ray
from tests.manual import code_of, write_model_of_the_docs
from tests.processes import ROOT, TIMEOUT, require, run_python
from tests.runtime.samples import expected, two_by_two
from tests.support import assert_close, noise
from tools.fuzz.corpus import own_models

ROWS = {"id": np.arange(7), "x": noise((7, 5)), "y": noise((7, 6))}
NAMES = ["total", "negated"]


@pytest.mark.parametrize(("batch", "runs"), [(1, 7), (3, 3), (None, 1)])
def test_rows_form_the_models_batches(monkeypatch, batch, runs):
    calls, run = [], cld.Model.run
    monkeypatch.setattr(cld.Model, "run", lambda *a: calls.append(a[0]) or run(*a))
    result = cld.BatchPredictor(two_by_two(batch), outputs=NAMES)(ROWS)
    assert list(result) == [*ROWS, *NAMES] and result["id"] is ROWS["id"]
    assert_close([result[name] for name in NAMES], expected(ROWS["x"], ROWS["y"]))
    assert (len(calls), len(set(calls))) == (runs, 1)


def test_rows_that_are_whole_inputs_of_different_sizes():
    xs, ys = ([noise((count, width)) for count in (2, 1, 2)] for width in (5, 6))
    predictor = cld.BatchPredictor(two_by_two(None), inputs=["a", "b"], outputs=NAMES)
    result = predictor({"a": xs, "b": ys})
    for row, (x, y) in enumerate(zip(xs, ys, strict=True)):
        assert_close([result[name][row] for name in NAMES], expected(x, y))
    assert len(predictor({"a": [], "b": []})["total"]) == 0


def test_no_row_sees_the_state_that_another_left():
    running_total = cld.BatchPredictor(own_models()["CALL_ONCE"], inputs=["x"], outputs=["y"])
    np.testing.assert_array_equal(running_total({"x": noise((3, 8))})["y"], noise((3, 8)))


def test_a_used_predictor_is_pickled_with_its_file(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(two_by_two())
    predictor = cld.BatchPredictor(path, outputs=NAMES, precision="f32_f16")
    first = predictor(ROWS)
    path.unlink()
    copy = pickle.loads(pickle.dumps(predictor))
    np.testing.assert_array_equal(copy(ROWS)["total"], first["total"])
    assert copy.model is not predictor.model


@pytest.mark.parametrize(
    ("keywords", "batch", "cause"),
    [
        ({"inputs": "xy"}, ROWS, "a column name for each of 'x', 'y'"),
        ({"outputs": ["a", "a"]}, ROWS, "a column of its own"),
        ({"outputs": ["a", "id"]}, ROWS, "already has a column 'id'"),
        ({"threads": 2}, ROWS, "unknown option"),
        ({}, {"x": ROWS["x"]}, "no column 'y'"),
        ({}, ROWS | {"y": ROWS["y"][:2]}, "differ in length"),
        ({}, ROWS | {"y": ROWS["y"].astype(float)}, "must be float32"),
        ({}, ROWS | {"x": [*ROWS["x"][1:], noise((2,))]}, "cannot form a batch of 3"),
    ],
)
def test_errors_name_their_cause(keywords, batch, cause):
    with pytest.raises(cld.InputError, match=cause):
        cld.BatchPredictor(two_by_two(), **keywords)(batch)


def test_an_output_without_the_batch_axis_is_not_split():
    builder = cld.ModelBuilder()
    content = builder.build(builder.op("SUM", builder.input((None, 5), name="x"), [0]))
    with pytest.raises(cld.InputError, match="cannot be split into rows"):
        cld.BatchPredictor(content)(ROWS)


@pytest.mark.parametrize(
    ("given", "visible", "chosen"),
    [([], 2, None), (["3"], 1, 0), (["2"], 4, 2), (["GPU-8e6b"], 1, 0), (["0"], 0, "error")],
)
def test_the_gpu_that_ray_gave(monkeypatch, given, visible, chosen):
    """A CPU and an integrated GPU come first in the list."""

    def device(platform, is_gpu=True):
        return SimpleNamespace(is_gpu=is_gpu, handle=SimpleNamespace(platform=platform))

    gpus = [device("discrete") for _ in range(visible)]
    devices = [device("cpu", False), *[device("integrated")] * bool(gpus), *gpus]
    context = SimpleNamespace(get_accelerator_ids=lambda: {"GPU": given})
    ray = SimpleNamespace(is_initialized=lambda: True, get_runtime_context=lambda: context)
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(cld.cl.CLDevice, "all", lambda: devices)
    monkeypatch.setattr(cld.cl.CLDevice, "select", lambda: devices[-1])
    monkeypatch.setattr(batch_predictor, "load", lambda content, device, **others: [device])
    if chosen == "error":
        with pytest.raises(cld.DeviceError, match="Ray gave this worker GPU 0"):
            _ = cld.BatchPredictor(two_by_two()).model
    else:
        (found,) = cld.BatchPredictor(two_by_two()).model
        assert found is (None if chosen is None else gpus[chosen])
    assert cld.BatchPredictor(two_by_two(), device="cpu").model == ["cpu"]


class Mortal(cld.BatchPredictor):
    """Notes its loads in `folder`. The first actor to finish three batches is killed."""

    def __init__(self, content, folder):
        def note_load(done, total):
            with (folder / f"loads-{os.getpid()}").open("a") as file:
                file.write("x" * (done == total))

        super().__init__(content, outputs=NAMES, on_progress=note_load)
        self.folder, self.batches = folder, 0

    def __call__(self, batch):
        result, deadline = super().__call__(batch), time.monotonic() + TIMEOUT / 3
        while len(list(self.folder.glob("loads-*"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)  # Both take part, however late the other starts.
        self.batches += 1
        if self.batches == 3:
            with contextlib.suppress(FileExistsError):
                (self.folder / "killed").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        return result


def survive_a_killed_actor(folder):
    import ray

    rows = {"id": np.arange(200), "x": noise((200, 5)), "y": noise((200, 6))}
    items = [{name: column[index] for name, column in rows.items()} for index in rows["id"]]
    results = ray.data.from_items(items, override_num_blocks=10).map_batches(
        Mortal,
        fn_constructor_args=[two_by_two(), folder],
        batch_size=10,
        compute=ray.data.ActorPoolStrategy(size=2),
    )
    found = sorted(results.take_all(), key=lambda row: row["id"])
    assert [row["id"] for row in found] == list(range(200))
    alone = cld.BatchPredictor(two_by_two(), outputs=NAMES)(rows)
    for name in NAMES:
        np.testing.assert_array_equal([row[name] for row in found], alone[name], strict=True)
    assert (folder / "killed").exists()
    loads = [path.read_text() for path in folder.glob("loads-*")]
    assert loads in (["x"] * 2, ["x"] * 3), loads


def follow_the_manual():
    write_model_of_the_docs()
    Path("photos").mkdir()
    for number in range(6):
        colour = tuple(200 * (channel == number % 3) for channel in range(3))
        Image.new("RGB", (30 + number, 20), colour).save(f"photos/{number}.png")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code_of(ROOT / "docs/many-devices.md"), {"__name__": "__main__"})
    lines = [line for line in printed.getvalue().splitlines() if ".png " in line]
    assert sorted(lines) == [f"{number}.png {number % 3}" for number in range(6)]


def on_real_ray(folder):
    os.chdir(folder)
    with local_ray(num_cpus=3, num_gpus=0):
        survive_a_killed_actor(Path(folder))
        follow_the_manual()


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.slow
def test_on_real_ray(tmp_path):
    require(importlib.util.find_spec("ray"), "Ray is not installed")
    code = f"from {__name__} import on_real_ray; on_real_ray({str(tmp_path)!r})"
    run_python(code, PYTHONPATH=str(ROOT))
