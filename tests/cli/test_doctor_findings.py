"""What `doctor` finds in built-in functions and in kernels besides convolutions, and its report."""

import dataclasses
import functools
import getpass
import json
import re
import socket
from pathlib import Path

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.diagnostics import builtin_functions, kernel_problems, known_answers
from cl_delegate.diagnostics.device_report import report_of
from cl_delegate.diagnostics.model_check import VARIANTS, check_model, preferring
from cl_delegate.driver import health
from cl_delegate.driver.call_graph import called_functions
from cl_delegate.ops.conv.convolution import VARIANT_NAMES
from cl_delegate.tflite.reader import read_network
from tests import quick_builds
from tests.cli.commands import invoke
from tests.cli.test_doctor import doctor, record, reopened
from tests.processes import ROOT
from tests.support import Case, assert_close, case, compile_case

# Every kernel uses these, or other tests do. An extension's functions have probes of their own.
ELSEWHERE = re.compile(r"(get|convert|as|_|arm|amd|intel)_\w+|barrier|mem_fence|\w+_image\w+")


@pytest.fixture(autouse=True)
def _own_records(environment, tmp_path, monkeypatch):
    monkeypatch.setenv("CL_DELEGATE_CACHE_DIR", str(tmp_path))


def only(monkeypatch, features, change=lambda test: test):
    tests = [change(test) for test in known_answers.known_answers() if test.feature in features]
    monkeypatch.setattr(known_answers, "known_answers", lambda: tests)


def test_every_standard_function_in_a_kernel_file_has_a_known_answer():
    standard = {name for _, name in quick_builds.header_lines() if name and "sub_group" not in name}
    if not standard:
        pytest.skip("the names come from the header of the `cpu` extra's PoCL")
    code = "".join(path.read_text() for path in (ROOT / "kernels").rglob("*.cl"))
    called = standard & set(re.findall(r"\w+(?=\()", re.sub("//.*", "", code)))
    untested = called - builtin_functions.CALLS.keys()
    assert {name for name in untested if not ELSEWHERE.fullmatch(name)} == set()


@pytest.mark.parametrize(
    "name", [n for n, v in VARIANTS.items() if v.needs and n not in VARIANT_NAMES]
)
def test_each_variant_with_needs_has_a_problem_that_reaches_it(h100, name):
    model, given, _ = kernel_problems.PROBLEMS[name]()
    graph = read_network(model).graphs[0] if isinstance(model, bytes) else model
    subject = Case(b"", list(given) if isinstance(given, tuple) else [given], graph=graph)
    chooser = functools.partial(preferring, name)
    steps = compile_case(subject, chooser, precision="f16", chaining=False).steps
    assert name in {step.variant for step in steps}


def test_only_what_a_kernel_can_reach_counts_as_called():
    source = """
INLINE float unused(float v) { return sin(v); }
INLINE float inner(float v) {
  if (v > 0) {
    return cos(v);  // Not tan(v).
  }
}
#define OUTER(f, v) \\
  exp(f(v))
#define IDLE(v) log(v)
__kernel void k(__global float* p) { p[0] = OUTER(inner, p[0]); }
"""
    assert called_functions(source) & {"sin", "cos", "tan", "exp", "log"} == {"cos", "exp"}


def with_a_wrong_tanh(names, environment):
    builtin_functions.CALLS["tanh"] = "1.001f * tanh(a)", builtin_functions.CALLS["tanh"][1]
    builtin_functions.check_functions(names, environment)


def planted(test):
    if test.check is None:
        return test
    check = functools.partial(with_a_wrong_tanh, *test.check.args)
    return dataclasses.replace(test, check=check, parts=tuple(map(planted, test.parts[2:4])))


@pytest.mark.slow
def test_a_wrong_function_is_named_and_only_its_callers_are_refused(environment, monkeypatch):
    only(monkeypatch, {health.BASICS, "exponential functions"}, planted)
    _, checks = doctor(environment)
    failed = [name for name, check in checks.items() if check["status"] == "failed"]
    assert failed == ["exponential functions", "the function tanh"]
    device, spared = reopened(environment), case(lambda op, x: op("EXP", x), (5,))
    with pytest.raises(cld.DeviceError, match="fault in the function tanh"):
        cld.load(case(lambda op, x: op("TANH", x), (5,)).model, device)
    assert_close(cld.load(spared.model, device).run(*spared.inputs), spared.oracle())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["attention", "excitation"])
def test_a_fused_kernel_that_failed_runs_as_its_parts(environment, name):
    model, given, answer = problem = kernel_problems.PROBLEMS[name]()
    with pytest.raises(cld.DeviceError, match="answer is wrong"):
        check_model(environment, (*problem[:2], answer * np.float32(1.001)), {}, name, False)
    loaded = cld.load(model, record(environment, name), vendor_kernels=False)
    assert name not in {operation.variant for operation in loaded.plan.operations}
    assert_close(loaded.run(given), [answer])


@pytest.mark.slow
def test_the_report_has_timings_and_nothing_personal(environment, monkeypatch, tmp_path):
    only(monkeypatch, {health.BASICS})
    path, name = tmp_path / "report.json", environment.device.name
    assert invoke("doctor", "--device", name, "--report", path).exit_code == 0
    report = json.loads(text := path.read_text())
    (device,) = report["devices"]
    assert report["format"] == 1 and report["versions"]["cl-delegate"] == cld.__version__
    assert device["properties"]["limits"] == vars(environment.device.limits)
    assert "half_arithmetic" in device["capabilities"] and device["checks"][0]["seconds"] > 0
    assert len(device["timings"]) == 4 and min(device["timings"].values()) > 0
    assert str(tmp_path) not in text and str(Path.home()) not in text
    assert {getpass.getuser(), socket.gethostname()}.isdisjoint(re.findall(r'"([^"]*)"', text))


@pytest.mark.parametrize(
    "path", ["/home/ann lee/.cache/pocl/x.cl", r"C:\Users\Ann Lee\Temp\x.cl", "~/ann/x.cl"]
)
def test_paths_in_a_drivers_log_are_left_out_of_the_report(path):
    device = {"record": path, "checks": [{"detail": f"error: {path}:3:1: a / b is wrong"}]}
    (kept,) = report_of({"devices": [device]})["devices"]
    assert kept == {"checks": [{"detail": "error: <path>:3:1: a / b is wrong"}]}


def test_a_report_that_cannot_be_written_is_refused_first(tmp_path):
    result = invoke("doctor", "--report", tmp_path / "missing" / "report.json")
    assert result.exit_code == 1 and "cannot write" in result.output
