"""Plans for GPUs that are not there."""

import json

import pytest

import cl_delegate as cld
from cl_delegate.cl.planning import PlanningEnvironment
from cl_delegate.cl.profiles import PROFILES
from cl_delegate.codegen.capabilities import capabilities_of
from cl_delegate.compiler.emission import emit_plan
from cl_delegate.compiler.pipeline import compile_graph
from cl_delegate.tflite.reader import read_network
from tests.cli.commands import document, invoke
from tests.layers import TWO_LAYERS
from tests.processes import run_python
from tests.support import check, compile_case


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model").write_bytes(TWO_LAYERS.model)
    return tmp_path / "model"


@pytest.mark.parametrize("position, name", list(enumerate(PROFILES)))
def test_a_profiles_plan_is_right_on_this_device(plan_for, position, name):
    plan_for(name)
    target = compile_case(TWO_LAYERS).steps[0].target
    assert target.is_gpu and target.local_memory <= PROFILES[name].limits.local_memory_size
    check(TWO_LAYERS, precision=("f32", "f16")[position % 2])


@pytest.mark.parametrize("name", ["adreno-7xx", "mali-g710"])
def test_a_vendors_rules_hold_on_this_device(plan_for, name):
    rules = capabilities_of(PlanningEnvironment(PROFILES[name]).device).rules
    assert rules.registers and capabilities_of(plan_for(name).device).rules == rules


def test_capabilities_come_from_the_profile():
    found = capabilities_of(PlanningEnvironment(PROFILES["intel-xe2"]).device)
    assert found.sub_group_sizes == (16, 32)
    assert found.half_arithmetic and found.integer_dot_products and not found.inline_ptx


@pytest.mark.parametrize("name", PROFILES)
def test_the_dump_is_the_profiles_plan(model, tmp_path, name):
    index = document("dump-kernels", model, "-o", tmp_path / "dump", "--target", name)
    environment, graph = PlanningEnvironment(PROFILES[name]), read_network(model).graphs[0]
    compiled = compile_graph(graph, [v.shape for v in graph.inputs], environment, cld.Options())
    sources = [launch.program.source for launch in emit_plan(compiled, environment.device).launches]
    assert [(tmp_path / "dump" / k["file"]).read_text() for k in index["kernels"]] == sources
    assert index["device"] == PROFILES[name].device_name


def test_a_target_needs_no_driver(model):
    code = f"""
        import pyopencl
        from cl_delegate.cli.main import main
        pyopencl.get_platforms = pyopencl.Context = None
        main(["inspect", {str(model)!r}, "--json", "--target=adreno-7xx", "--storage=TEXTURE_2D"])
    """
    report = json.loads(run_python(code))
    assert "Adreno" in report["device"]
    assert "TEXTURE_2D" in {operation["storage"] for operation in report["plan"]["operations"]}


@pytest.mark.parametrize("flags", [["--binary"], ["--check"], ["--device", "0"]])
def test_flags_that_need_a_device_are_refused(model, tmp_path, flags):
    result = invoke("dump-kernels", model, "-o", tmp_path / "dump", "--target=mali-g710", *flags)
    assert result.exit_code == 1 and flags[0] in result.output and "--target" in result.output
    assert not (tmp_path / "dump").exists()
