"""Calibration, on a made-up GPU whose times are estimates with other coefficients."""

import json

import pytest

import cl_delegate as cld
from cl_delegate.compiler.select.tuning_results import TuningResults
from cl_delegate.folders import calibration_file
from cl_delegate.ops.cost.calibration import Calibration
from cl_delegate.runtime.plans.stored_plans import StoredPlans
from cl_delegate.tuning import tuner
from cl_delegate.tuning.kernel_trial import KernelTrial
from tests.cli.commands import document, invoke
from tests.support import case, compile_case, weights

# As the first release with calibration wrote it.
FORMAT_1 = {"format": 1, "terms": {"launch": 0.1}, "kernels": {"direct": 5.0}}
OTHER_GPU = Calibration(FORMAT_1["terms"], FORMAT_1["kernels"])
OPTIONS = {"vendor_kernels": False, "chaining": False}


def layers(op, x):
    for number, channels in enumerate([32, 48, 16, 64, 96, 24, 128, 40, 72, 32, 56, 80]):
        size = 1 + 2 * (number % 3 != 1)
        x = op("CONV_2D", x, weights(channels, size, size, x.shape[3]), weights(channels))
    return x


SUBJECT = case(layers, (1, 28, 28, 16))


@pytest.fixture
def path(environment, pretend, tmp_path, monkeypatch):
    monkeypatch.setenv("CL_DELEGATE_CACHE_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").write_bytes(SUBJECT.model)
    nothing = tuner.TuningOutcome.total([])
    monkeypatch.setattr(tuner.Tuner, "tune", lambda self, seconds: nothing)
    pretend(is_gpu=True, compute_units=16)
    return calibration_file(TuningResults.path_for(environment))


def seconds_on(gpu, candidate, costs):
    return costs.calibrated(gpu).cycles(candidate.work, False) / 1e9


def calibrate(monkeypatch, gpu):
    monkeypatch.setattr(
        KernelTrial, "seconds", lambda _, c: seconds_on(gpu, c.candidate, c.target.costs)
    )
    return document("tune", "model", "--calibrate", "--no-vendor-kernels")["calibration"]


def model_seconds(**options):
    costs = compile_case(SUBJECT, use_tuning=False, **OPTIONS).steps[0].target.costs
    steps = compile_case(SUBJECT, **OPTIONS, **options).steps
    return sum(seconds_on(OTHER_GPU, s.candidate, costs) for s in steps if s.candidate.work)


def test_it_makes_a_model_faster_on_an_unlike_gpu(path, monkeypatch):
    before, figures = model_seconds(), calibrate(monkeypatch, OTHER_GPU)
    assert figures["stored_in"] == str(path) and figures["regret"] < figures["default_regret"] / 2
    assert model_seconds() < 0.9 * before == 0.9 * model_seconds(use_tuning=False)


def test_nothing_is_stored_where_the_estimates_are_right(path, monkeypatch):
    figures = calibrate(monkeypatch, Calibration())
    assert figures["default_regret"] == 0 and figures["stored_in"] is None and not path.exists()


def test_format_1_is_used_and_outdates_stored_plans(environment, path):
    plans = StoredPlans(environment.device, cld.Options())
    before, key = model_seconds(), plans.key("model")
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(FORMAT_1))
    assert model_seconds() < 0.9 * before and plans.key("model") != key


@pytest.mark.parametrize("change", [{"format": 2}, {"terms": {"launch": -1}}, {"kernels": 3}])
def test_an_unusable_file_costs_a_warning_and_is_kept(path, caplog, change):
    before = model_seconds()
    path.parent.mkdir(parents=True)
    path.write_text(text := json.dumps(FORMAT_1 | change))
    assert model_seconds() == before and "cannot use the calibration" in caplog.text
    assert invoke("tune", "model", "--calibrate").exit_code == 1 and path.read_text() == text


def test_a_cpu_and_too_few_samples_are_named(path, pretend, monkeypatch):
    monkeypatch.setattr(KernelTrial, "seconds", lambda self, choice: None)
    assert "Timed 0 kernels" in invoke("tune", "model", "--calibrate").output
    pretend(is_gpu=False)
    assert "--calibrate needs a GPU" in invoke("tune", "model", "--calibrate").output
