"""No test here depends on a real time: the clocks are replaced, and the kernels really run."""

import dataclasses
import json

import pytest

import cl_delegate as cld
from cl_delegate.compiler.select.selection import cheapest
from cl_delegate.compiler.select.tuning_results import TuningResults, kernel_key
from cl_delegate.tflite.reader import read_network
from cl_delegate.tuning import tuner
from cl_delegate.tuning.kernel_trial import KernelTrial
from tests.ops.variants import forcing, sample
from tests.support import Scaled, assert_close, case, compile_case, noise, scale, weights

SUBJECT = case(
    lambda op, x: op("CONV_2D", x, weights(8, 3, 3, 5), weights(8), stride_w=2), (1, 9, 9, 5)
)
OPTIONS = {"vendor_kernels": False}

# As the first release wrote it. Every later release must still use all of it.
FORMAT_1 = {
    "format": 1,
    "kernels": {
        "CONV_2D 1x9x9x5 8x3x3x5 1x9x5x8 1 2 1 1; float alone in 16": {
            "variant": "matmul",
            "tiling": [2, 1, 4],
        }
    },
    "models": {
        "51ec1603d64b562649bcc0908863ff0d": {
            "group_size": 16,
            "chain_group_size": None,
            "chaining": True,
            "separable": True,
            "storage": "TEXTURE_2D",
        }
    },
}
VARIANTS_OF_FORMAT_2 = """
    matmul pointwise direct wide mma depthwise separable separable_mma expanded expanded_mma
    batch_matmul attention excitation reduce softmax row_statistics
""".split()  # noqa: SIM905


@pytest.fixture
def path(environment, tmp_path, monkeypatch):
    monkeypatch.setenv("CL_DELEGATE_CACHE_DIR", str(tmp_path))
    path = TuningResults.path_for(environment)
    path.parent.mkdir()
    return path


def convolution_of(**options):
    model = cld.load(SUBJECT.model, **OPTIONS, **options)
    assert_close(model.run(*SUBJECT.inputs), SUBJECT.oracle())
    (operation,) = (o for o in model.plan.operations if o.operators == ("CONV_2D",))
    return operation.variant, operation.storage.name


def test_format_1_is_used_whole(path):
    by_rule = convolution_of()
    path.write_text(json.dumps(FORMAT_1))
    assert convolution_of() == ("matmul", "TEXTURE_2D")
    assert convolution_of(use_tuning=False) == by_rule
    assert convolution_of(conv_variant="naive") == ("naive", "BUFFER")


@pytest.mark.parametrize("old_format", [1, 2])
def test_an_old_format_survives_the_next_tuning(path, old_format):
    path.write_text(json.dumps(FORMAT_1 | {"format": old_format}))
    TuningResults(models={"another": {"winograd": False}}).merge_into(path)
    stored = json.loads(path.read_text())
    tiling = {"rows": 2, "slices": 1, "slice_lanes": 4}
    assert stored["format"] == 3 and stored["kernels"].keys() == FORMAT_1["kernels"].keys()
    assert list(stored["kernels"].values()) == [{"variant": "matmul", "tiling": tiling}]
    assert list(stored["models"].values()) == [*FORMAT_1["models"].values(), {"winograd": False}]
    assert convolution_of() == ("matmul", "TEXTURE_2D")


@pytest.mark.parametrize("name", VARIANTS_OF_FORMAT_2)
def test_every_tiling_of_format_2_is_found_again(environment, path, h100, name):
    """Format 2 listed a tiling's sizes in the order of its fields."""
    subject, options, wanted = sample(name, 8), {"chaining": False, **forcing(name)}, {}
    options.pop("chooser", None)

    def costliest(node, choices):
        own = [choice for choice in choices if choice.variant.name == name] or choices
        choice = max(own[::-1], key=lambda choice: choice.candidate.cycles)  # Costs may tie.
        entry = {"variant": choice.variant.name, "tiling": list(choice.candidate.tiling)}
        wanted[kernel_key(node, choice.target, widths=False)] = entry
        return choice

    def kernels(chooser):
        steps = compile_case(subject, chooser, **options).steps
        return [(step.variant, step.candidate.tiling) for step in steps]

    tuned = kernels(costliest)
    path.write_text(json.dumps({"format": 2, "kernels": wanted, "models": {}}))
    assert name in dict(tuned) and kernels(None) == tuned != kernels(cheapest)


def dense_layer(int4):
    stored = Scaled(noise((8, 16), "int8") >> 4, scale(0.1), int4=int4)
    return case(lambda op, x: op("FULLY_CONNECTED", x, stored, None), (3, 16))


def test_int4_and_int8_have_their_own_results_unless_those_are_old(path):
    def variants():
        return [compile_case(dense_layer(int4), None).steps[0].variant for int4 in (False, True)]

    offered, results, by_rule = {}, TuningResults(), variants()
    compile_case(dense_layer(False), lambda node, choices: offered.setdefault(node, choices)[0])
    ((node, (naive, *_)),) = offered.items()
    results.record(node, naive)
    results.merge_into(path)
    assert variants() == ["naive", by_rule[1]] and "naive" not in by_rule
    old = {key: {"variant": "naive", "tiling": []} for key in results.kernels}
    path.write_text(json.dumps({"format": 2, "kernels": old, "models": {}}))
    assert variants() == ["naive", "naive"]


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[]",
        '{"format": 2}',
        json.dumps(FORMAT_1 | {"format": 4}),
        '{"format": 1, "kernels": {"a": 1}, "models": {}}',
        json.dumps(FORMAT_1).replace(": 16", ": -1"),
    ],
)
def test_an_unusable_file_costs_a_warning_and_is_never_overwritten(path, caplog, content):
    by_rule = convolution_of()
    path.write_text(content)
    assert convolution_of() == by_rule and str(path) in caplog.text
    with pytest.raises(cld.InputError, match="cannot use the tuning results"):
        TuningResults().merge_into(path)
    assert path.read_text() == content


def test_a_trial_checks_the_output_before_the_time(environment):
    offered = []
    compiled = compile_case(SUBJECT, lambda node, choices: offered.extend(choices) or choices[0])
    trial = KernelTrial(environment, compiled, compiled.steps[0])
    right = next(choice for choice in offered if choice.variant.name == "matmul")

    def spoiled(**fields):
        candidate = dataclasses.replace(
            right.candidate, build=lambda: dataclasses.replace(right.candidate.build(), **fields)
        )
        return right._replace(candidate=candidate)

    assert trial.seconds(offered[0]) > 0 and trial.seconds(right) > 0
    assert trial.seconds(spoiled(ints=right.candidate.build().ints | {"pad_x": 0})) is None
    assert trial.seconds(spoiled(defines=right.candidate.build().defines | {"ROWS": -1})) is None


@pytest.mark.slow
def test_the_winners_are_stored_beside_other_results_and_used(environment, path, monkeypatch):
    """Here a texture and one `matmul` tiling are the fastest."""
    measure = KernelTrial.seconds

    def kernel_seconds(trial, choice):
        return measure(trial, choice) and (1.0 if choice.variant.name == "matmul" else 2.0)

    def model_seconds(self, *builds):
        plans = [str(build.context.summary) for build in builds]
        return [3.0 - ("TEXTURE_2D" in plan) - ("matmul" in plan) for plan in plans]

    monkeypatch.setattr(KernelTrial, "seconds", kernel_seconds)
    monkeypatch.setattr(tuner.Tuner, "_compare", model_seconds)
    monkeypatch.setattr(
        tuner,
        "_most_promising",
        lambda choices, _: list({c.variant.name: c for c in choices}.values()),
    )
    TuningResults({"another": {"variant": "future", "tiling": {}}}).merge_into(path)

    def tune():
        graph = read_network(SUBJECT.model).graphs[0]
        return tuner.Tuner(graph, environment, cld.Options(**OPTIONS)).tune(1000)

    outcome = tune()
    assert (outcome.before_ms, outcome.after_ms, outcome.rejected) == (3000, 1000, 0)
    outcome.results.merge_into(path)
    assert convolution_of() == ("matmul", "TEXTURE_2D")
    assert "another" in TuningResults.read(path).kernels
    assert tune().results is None


def test_a_spent_budget_tries_nothing(environment, path):
    graph = read_network(SUBJECT.model).graphs[0]
    outcome = tuner.Tuner(graph, environment, cld.Options()).tune(0)
    assert (outcome.candidates, outcome.results) == (0, None)
