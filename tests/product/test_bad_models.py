"""A model file is untrusted. tests/tflite/test_format.py has the simpler faults."""

import cProfile
import json
import pstats
import random
import re
import subprocess
import sys

import pytest

import cl_delegate as cld
from cl_delegate.compiler.control_flow.shape_inference import static_segments
from cl_delegate.compiler.pipeline import compile_graph
from cl_delegate.compiler.schedule import memory_plan, scheduling
from cl_delegate.tflite.reader import read_network
from tests import hostile_models
from tests.processes import ROOT, run_python
from tests.support import Case, check, noise, operators_of
from tools.fuzz.corpus import own_models

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="limits a process as Linux does")


@needs_linux
@pytest.mark.slow
def test_files_that_ask_too_much():
    """Each model must stay within the fuzzer's limits on memory and processor time."""
    code = """
        import json, random
        from tests.hostile_models import ASKING_TOO_MUCH
        from tools.fuzz import trial
        trial.limit_this_process()
        for build, _ in ASKING_TOO_MUCH.values():
            print(json.dumps(trial.verdict(trial.load_unbuilt, build(), random.Random(0))))"""
    verdicts = map(json.loads, run_python(code).splitlines())
    cases = hostile_models.ASKING_TOO_MUCH.items()
    for (name, (_, cause)), (outcome, message) in zip(cases, verdicts, strict=True):
        assert outcome == ("refused" if cause else "loaded"), f"{name}: {outcome}: {message}"
        assert re.search(cause or "", message), f"{name}: {message}"


@needs_linux
def test_paths_that_are_no_models(tmp_path, monkeypatch):
    (path := tmp_path / "model").write_bytes(hostile_models.deep(1))
    monkeypatch.setattr("cl_delegate.tflite.source.MAX_FILE_BYTES", 100)
    for source, cause in [
        ("/dev/zero", "not a .tflite model"),
        (tmp_path, "Is a directory"),
        ("a\0b", "cannot read a"),
        (path, "limit of 100 bytes"),
    ]:
        with pytest.raises(cld.ModelError, match=cause):
            cld.load(source)


def test_what_is_too_large_to_fold_is_computed_on_the_device(monkeypatch):
    monkeypatch.setattr("cl_delegate.compiler.passes.constant_budget._BASE_BYTES", 0)
    builder = cld.ModelBuilder()
    doubled = builder.op("CONCATENATION", noise((1024,)), noise((1024,), seed=1))
    for _ in range(6):
        doubled = builder.op("CONCATENATION", doubled, doubled)
    computed = operators_of(check(Case(builder.build(doubled), [])))
    assert 0 < computed.count("CONCATENATION") < 7


@pytest.mark.parametrize("build", hostile_models.LARGE_GRAPHS)
@pytest.mark.slow
def test_planning_is_linear_in_the_nodes(environment, monkeypatch, build):
    """Calls are counted. The searches whose effort is bounded get smaller bounds here."""
    monkeypatch.setattr(memory_plan, "_MAX_OVERLAPS", 2000)
    monkeypatch.setattr(memory_plan, "_RETRY_EFFORT", 0)
    monkeypatch.setattr(scheduling, "_MAX_SPANS", 8)

    def plan(model):
        for graph in static_segments(read_network(model).graphs[0]):
            shapes = [value.shape for value in graph.inputs]
            compiled = compile_graph(graph, shapes, environment, cld.Options(chaining=False))
            scheduling.dependency_levels(compiled.steps, compiled.storage)

    def calls(count):
        profile = cProfile.Profile()
        profile.runcall(plan, build(count))
        return pstats.Stats(profile).total_calls

    assert calls(800) < 4.2 * calls(200)


def test_the_packing_for_very_wide_graphs(monkeypatch):
    monkeypatch.setattr(memory_plan, "_MAX_OVERLAPS", 0)
    lives = [memory_plan.Lifetime(time, time + 1) for time in range(50)]
    assert {place.offset for place in memory_plan.pack_arenas([128] * 50, lives, 999)} == {0, 128}


def test_readers_wait_for_a_tensor_of_many_parts(environment, monkeypatch):
    monkeypatch.setattr(scheduling, "_MAX_SPANS", 2)
    graph = read_network(hostile_models.joined_and_read(15)).graphs[0]
    compiled = compile_graph(graph, [(4,)], environment, cld.Options(chaining=False))
    levels = scheduling.dependency_levels(compiled.steps, compiled.storage)
    assert levels[:5] == [0] * 5 and min(levels[5:]) == 1


@needs_linux
@pytest.mark.slow
class TestFuzzer:
    def fuzz(self, *arguments, preparation=""):
        code = f"{preparation}\nfrom tools.fuzz.__main__ import main\nraise SystemExit(main())"
        command = [sys.executable, "-c", code, *map(str, arguments)]
        result = subprocess.run(command, cwd=ROOT, capture_output=True)
        return result.returncode, (result.stdout + result.stderr).decode()

    def test_its_models_are_sound_before_the_damage(self):
        from tools.fuzz.trial import load_unbuilt

        for model in own_models().values():
            load_unbuilt(model, random.Random(0))

    def test_it_finds_nothing(self, request):
        cases = 50_000 if request.config.option.full else 2000
        status, output = self.fuzz("--cases", cases)
        assert status == 0, output
        for outcome in ("loaded", "refused"):
            assert int(re.search(rf"(\d+) {outcome}", output)[1]) > cases / 5

    @pytest.mark.parametrize(
        ("planted", "model", "finding"),
        [
            ("tflite.reader._pick = lambda items, i, what: items[i]", "network", "IndexError"),
            ("graph.printable = str", "RELU", "control codes in a message"),
        ],
    )
    def test_it_finds_a_planted_fault(self, tmp_path, planted, model, finding):
        preparation = f"import cl_delegate.tflite.reader; cl_delegate.{planted}"
        status, output = self.fuzz(
            "--cases", 200, "--save", tmp_path, model, preparation=preparation
        )
        assert status == 1 and finding in output and list(tmp_path.glob("*.tflite"))
