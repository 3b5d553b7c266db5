"""GPUs' plans on other drivers, and through Intel's and AMD's compilers. No GPU is needed."""

import os
import subprocess
import sys

import pytest

import cl_delegate as cld
from cl_delegate.cl.planning import ProfiledDevice
from cl_delegate.cl.profiles import PROFILES
from cl_delegate.codegen.arithmetic_probes import dot_product_probes, half_probe
from cl_delegate.codegen.capabilities import capabilities_of
from cl_delegate.codegen.matrix_units import INTEL_8, INTEL_16, RDNA3, RDNA4
from cl_delegate.codegen.operation import language_options
from cl_delegate.codegen.unit_probe import probes_of
from cl_delegate.diagnostics import problems
from cl_delegate.plan.format import Program
from cl_delegate.tflite.reader import read_network
from tests.processes import ROOT
from tools import accuracy
from tools.vendors.compilers import GPUS, CompilerError, compiled_usage
from tools.vendors.spills import kernels_of

pytestmark = pytest.mark.slow

CASES = "tests/product/test_regression_cases.py::test_regression_cases[None-cases]"
HARD_CASES = "tests/product/test_regression_cases.py::test_regression_cases[None-cases/hard]"
MODEL = "tests/product/test_models.py::test_model[face_detection_short_range-{}]"
ON_BOTH = [
    MODEL.format("f32_f16"),
    "tests/product/test_quantized_models.py::test_load[mlperf_kws_int8]",
    "tests/runtime/executor/test_batched_launches.py",
    "tests/cl/test_half_bits.py",
    "tests/ops/matmul/test_tiled.py::test_two_teams_share_the_keys[200-1.0-f32]",
]
ON_INTEL = [
    CASES,
    HARD_CASES,
    MODEL.format("f32"),
    "tests/language/test_tiny_models.py::test_greedy_tokens_are_pytorchs[tiny_llama]",
    "tests/cl/test_devices.py::test_sub_group_sizes_are_known_on_intels_drivers",
    "tests/runtime/test_gpu_data.py::test_waits_release_the_gil",
    "tests/ops/matmul/test_arithmetic.py::test_half_sums[matmul]",
    "tests/ops/matmul/test_arithmetic.py::test_the_known_answers_agree_with_the_extensions",
    "tests/ops/test_shuffles.py::test_on_the_device[pointwise-standard]",
    "tests/ops/test_shuffles.py::test_on_the_device[norm-standard]",
]


@pytest.mark.parametrize(
    ("driver", "target", "tests"),
    [("intel-cpu", "intel-arc", ON_INTEL), ("pocl7", "adreno-7xx", [])],
    ids=["intel-cpu", "pocl7"],
)
def test_a_gpus_plans_on_another_driver(shared, vendors, driver, target, tests):
    command = [vendors / "bin" / driver, sys.executable, "-m", "pytest", "-q", "--slow"]
    variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    done = subprocess.run(
        [*command, "-pno:cacheprovider", f"--target={target}", *ON_BOTH, *tests],
        cwd=ROOT,
        env=variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("gpu", GPUS)
def test_kernels_compile_for_a_gpu(shared, vendors, gpu):
    models = {
        problems.network()[0]: "f32",
        problems.float_layers([problems.DEPTHWISE, problems.POINTWISE])[0]: "f16",
        accuracy.model_path("mlperf_kws_int8").read_bytes(): "f32",
    }
    for model, precision in models.items():
        graph = read_network(model).graphs[0]
        kernels = kernels_of(graph, gpu, cld.Options(precision=precision), vendors)
        assert kernels and not any(kernel.usage.spilled_bytes for kernel in kernels)


@pytest.mark.parametrize(
    ("unit", "gpu"),
    [(INTEL_8, "dg2"), (INTEL_16, "lnl-m"), (RDNA3, "gfx1100"), (RDNA4, "gfx1200")],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_matrix_unit_compiles(vendors, unit, gpu):
    for probe in probes_of(unit):
        usage = compiled_usage(vendors, gpu, Program(probe.program(), ()))
        assert usage.width == unit.sub_group_size


def test_a_matrix_unit_of_another_generation_is_refused(vendors):
    with pytest.raises(CompilerError, match="lacks this matrix unit"):
        compiled_usage(vendors, "gfx1200", Program(next(probes_of(RDNA3)).program(), ()))


@pytest.mark.parametrize("gpu", GPUS)
def test_the_other_known_answer_tests_compile(vendors, gpu):
    """Those of half arithmetic and dot products do not build without the GPU's instructions."""
    device = ProfiledDevice(PROFILES[GPUS[gpu]])
    shuffles = capabilities_of(device).shuffles.probe(device.limits.max_work_group_size)
    for source in (probe.program() for probe in (half_probe(), *dot_product_probes(), shuffles)):
        program = Program(source, tuple(language_options(device, source)))
        assert not compiled_usage(vendors, gpu, program).spilled_bytes


GREEDY = """
__kernel __attribute__((reqd_work_group_size(256, 1, 1))) void k(__global float16* p, int n) {
  float16 sums[40] = {0};
  for (int i = 0; i < n; ++i) {
    _Pragma("unroll") for (int j = 0; j < 40; ++j) sums[j] += p[i * j + get_global_id(0)];
  }
  _Pragma("unroll") for (int j = 0; j < 40; ++j) p[j * n + get_global_id(0)] = sums[j];
}
"""


@pytest.mark.parametrize("gpu", ["tgllp", "gfx1100"])
def test_a_spill_and_an_error_are_seen(vendors, gpu):
    assert compiled_usage(vendors, gpu, Program(GREEDY, ())).spilled_bytes
    with pytest.raises(CompilerError, match="no_such_function"):
        compiled_usage(vendors, gpu, Program("__kernel void k() { no_such_function(); }", ()))
