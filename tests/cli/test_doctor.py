import contextlib
import ctypes
import dataclasses
import json
import os
import pickle

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate import cl
from cl_delegate.diagnostics import examination, kernel_problems, known_answers, problems
from cl_delegate.driver import health
from cl_delegate.ops.conv.convolution import VARIANT_NAMES
from tests.cli.commands import invoke
from tests.support import assert_close, case, weights

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _own_records(environment, tmp_path, monkeypatch):
    """The shared environment is opened before any record exists."""
    monkeypatch.setenv("CL_DELEGATE_CACHE_DIR", str(tmp_path))


def doctor(environment):
    index = [device.handle for device in cl.CLDevice.all()].index(environment.device.handle)
    result = invoke("doctor", "--device", index, "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == (0 if report["passed"] else 3)
    return report, {check["feature"]: check for check in report["devices"][0]["checks"]}


def reopened(environment):
    """As a new process would see the device."""
    return cl.Environment(environment.device.handle)


def record(environment, *features):
    path = health.record_path(environment.device.handle)
    health.remember(path, dict.fromkeys(features, "planted"))
    return reopened(environment)


def convolution():
    return case(lambda op, x: op("CONV_2D", x, weights(8, 3, 3, 8), weights(8)), (1, 5, 5, 8))


def test_every_storage_and_variant_has_a_test_after_what_it_needs():
    seen = set()
    for test in known_answers.known_answers():
        assert seen >= set(test.needs)
        seen.add(pickle.loads(pickle.dumps(test)).feature)  # As the child process gets it.
    assert {*VARIANT_NAMES, *cld.TensorStorageType.__members__} - seen == {"naive"}


def test_a_sound_device_passes_and_loses_its_old_record(environment, monkeypatch, request):
    tests = list(known_answers.known_answers())
    if not request.config.option.full:  # Of the storages and variants, one each.
        others = {*VARIANT_NAMES, *kernel_problems.PROBLEMS, *cld.TensorStorageType.__members__}
        others -= {"separable", "attention", "BUFFER"}
        tests = [test for test in tests if test.feature.split()[0] not in others]
        monkeypatch.setattr(known_answers, "known_answers", lambda: tests)
    health.remember(health.record_path(environment.device.handle), {health.BASICS: "old"})
    report, checks = doctor(environment)
    assert report["passed"] and report["platforms"] and len(checks) == len(tests)
    for name in ("half precision", "BUFFER in half", "separable in integers", "attention"):
        assert checks[name]["status"] == "passed"
    assert checks["vendor kernels"]["status"] == "passed" or not environment.device.supports_ptx
    assert not reopened(environment).device._failed_features


def crashing():
    ctypes.string_at(0)


def with_a_wrong_answer():
    model, given, answer = problems.float_layers([problems.WINDOW])
    return model, given, answer * np.float32(1.001)


def test_a_crash_and_a_wrong_answer_are_reported_and_avoided(environment, monkeypatch):
    default = cld.load(convolution().model).plan.operations[0].variant
    planted = {"TEXTURE_2D": crashing, default: with_a_wrong_answer}
    wanted = {health.BASICS, health.CHAINING, "TEXTURE_2D in half", *planted}
    tests = [
        dataclasses.replace(test, problem=planted.get(test.feature, test.problem))
        for test in known_answers.known_answers()
        if test.feature in wanted
    ]
    monkeypatch.setattr(known_answers, "known_answers", lambda: tests)
    report, checks = doctor(environment)
    assert not report["passed"] and "crashed (Segm" in checks["TEXTURE_2D"]["detail"]
    assert checks["TEXTURE_2D in half"]["status"] == "not tried"
    assert "wrong" in checks[default]["detail"] and checks["chaining"]["status"] != "failed"

    afterwards, subject = reopened(environment), convolution()
    model = cld.load(subject.model, afterwards, storage="TEXTURE_2D")
    assert_close(model.run(*subject.inputs), subject.oracle())
    assert default not in {operation.variant for operation in model.plan.operations}
    assert "TEXTURE_2D" not in {operation.storage.name for operation in model.plan.operations}
    with pytest.raises(cld.DeviceError, match=f"doctor` found a fault in the variant '{default}'"):
        cld.load(subject.model, afterwards, conv_variant=default)


def test_a_driver_that_builds_nothing_is_refused(environment, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PYOPENCL_BUILD_OPTIONS", "-Dget_group_id=no_such_function")
        result = invoke("doctor")
    assert result.exit_code == 3 and "failed to build" in result.stdout
    with pytest.raises(cld.DeviceError, match="fault in basic kernels"):
        reopened(environment)


@pytest.mark.parametrize(
    ("features", "options"),
    [
        ([health.HALF], {"precision": "f16"}),
        (["matmul in half"], {"precision": "f16", "conv_variant": "matmul"}),
        ([health.CHAINING, health.VENDOR_CHAINING], {"chaining": True}),
    ],
)
def test_asking_for_what_failed_is_refused(environment, features, options):
    device = record(environment, *features)
    with pytest.raises(cld.DeviceError):
        cld.load(convolution().model, device, **options)
    cld.load(convolution().model, device, conv_variant=options.get("conv_variant"))


def test_a_fault_in_one_form_of_a_variant_spares_the_others(environment):
    forms = {
        "in integers": problems.quantized_layers([problems.WINDOW])[0],
        "with int8 weights": problems.float_layers([problems.WINDOW], compact=True)[0],
        "in half": convolution().model,
    }
    for failed in forms:
        device = record(environment, f"matmul {failed}")
        for form, model in forms.items():
            precision = "f16" if form == "in half" else "f32"
            with pytest.raises(cld.DeviceError) if form == failed else contextlib.nullcontext():
                cld.load(model, device, precision, conv_variant="matmul")
    with pytest.raises(cld.DeviceError, match="fault in quantized kernels"):
        cld.load(forms["in integers"], record(environment, health.QUANTIZED))


def test_a_failed_capability_is_not_offered(environment):
    device = record(environment, health.INT64, health.VENDOR_KERNELS).device
    assert not device.supports_int64 and not device.supports_ptx


@pytest.mark.parametrize(
    "content", ["", "[]", '{"format": 1, "failed": 3}', '{"format": 2, "failed": {"BUFFER": ""}}']
)
def test_a_record_that_cannot_be_read_costs_a_warning(environment, caplog, content):
    record(environment, "BUFFER")
    health.record_path(environment.device.handle).write_text(content)
    assert not reopened(environment).device._failed_features
    assert "run `cl-delegate doctor` again" in caplog.text


def crashing_survey(choice):
    os.abort()


def test_without_a_usable_driver(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(examination, "_survey", crashing_survey)
        result = invoke("doctor")
    assert result.exit_code == 1 and "could not list the devices: it crashed" in result.output
    assert "matches no OpenCL device" in invoke("doctor", "--device", "tpu").output
    for name in ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    result = invoke("doctor")
    assert result.exit_code == 3 and "Install your GPU vendor's driver" in result.stdout
