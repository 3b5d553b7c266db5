"""`verify` is tested by planting faults, which it must find and tell apart."""

import dataclasses
import json
import os
import re
import shlex
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.compiler import emission
from cl_delegate.compiler.schedule import lowering, memory_plan
from cl_delegate.diagnostics import intermediates, problems
from cl_delegate.diagnostics.child_process import CallFailed, ChildProcess
from cl_delegate.diagnostics.float32_search import find_float32_nodes
from cl_delegate.graph import Graph, Network
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.conv import problem
from cl_delegate.ops.definition import Expression
from cl_delegate.tflite.reader import read_network
from cl_delegate.tflite.writer import write_network
from tests.cli.commands import invoke
from tests.processes import ROOT
from tests.support import case, noise, weights
from tools import accuracy

pytestmark = pytest.mark.slow  # Each call of `verify` starts a process for LiteRT.

SHAPE = (1, 6, 6, 8)


def convolve(op, x, gain=1, seed=1):
    return op("CONV_2D", x, gain * weights(8, 3, 3, 8, seed=seed), weights(8))


def network(op, x):
    """0 CONV_2D, 1 TANH, 2 CONV_2D, 3 ADD, 4 LOGISTIC, 5 MAX_POOL_2D, 6 CONV_2D."""
    first = op("TANH", convolve(op, x))
    gate = op("LOGISTIC", op("ADD", convolve(op, first, seed=2), first))
    return convolve(op, op("MAX_POOL_2D", gate, filter_width=2, filter_height=2), seed=3)


def write(describe, *inputs):
    subject = case(describe, *inputs)
    Path("model.tflite").write_bytes(subject.model)
    np.savez("inputs.npz", *subject.inputs)
    return subject


@pytest.fixture(autouse=True)
def _a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(network, SHAPE)


def verified(*flags, files=("model.tflite", "inputs.npz")):
    result = invoke("verify", *files, *flags, "--json")
    assert result.exit_code in (0, 3), result.output
    report = json.loads(result.stdout)
    assert report["passed"] == (result.exit_code == 0)
    return report


def with_verdict(report, verdict):
    return [node["index"] for node in report["nodes"] if node["verdict"] == verdict]


def plant(monkeypatch, op, code):
    wrong = dataclasses.replace(REGISTRY[op], expression=lambda node: Expression(code))
    monkeypatch.setitem(REGISTRY, op, wrong)


def test_a_right_model_passes_with_or_without_inputs():
    report = verified()
    assert report["finding"] == "agrees" and with_verdict(report, "right") == list(range(7))
    assert report["oracle"]["resolver"] == "reference"
    assert 0 < report["outputs"][0]["error"]["relative"] < 1e-5
    text = invoke("verify", "model.tflite", "--precision", "f16")
    assert text.exit_code == 0 and "seeded noise" in text.stdout and "PASSED" in text.stdout


@pytest.mark.parametrize(("precision", "factor"), [("f32", 1.001), ("f16", 1.1)])
def test_the_wrong_node_is_told_from_those_that_inherit(monkeypatch, precision, factor):
    plant(monkeypatch, "TANH", f"tanh({{0}}) * {factor}f")
    report = verified("--precision", precision)
    assert (report["finding"], report["culprit"]["index"]) == ("node", 1)
    assert with_verdict(report, "wrong") == [1] and not report["passed"]
    guilty, heir = report["nodes"][1:3]
    assert guilty["own"]["relative"] == pytest.approx(factor - 1, rel=0.02)
    assert heir["inherited"]["relative"] > 50 * heir["own"]["relative"]


def test_a_fault_that_no_output_shows_is_found_in_many_small_runs(monkeypatch):
    write(lambda op, x: op("SELECT_V2", op("GREATER", op("TANH", x), 5.0), 1.0, x), SHAPE)
    plant(monkeypatch, "TANH", "{0} * NAN")
    monkeypatch.setattr(intermediates, "_MAX_INTERMEDIATE_BYTES", 1)
    report = verified()
    assert report["outputs"][0]["error"]["absolute"] == 0
    assert report["culprit"]["index"] == 0 and report["culprit"]["own"]["absolute"] is None


def test_the_saved_node_fails_alone_and_passes_once_the_fault_is_mended(monkeypatch):
    with monkeypatch.context() as patch:
        plant(patch, "LOGISTIC", "{0}")
        result = invoke("verify", "model.tflite", "inputs.npz", "--save-node", "my bug.tflite")
        assert result.exit_code == 3 and "first to go wrong is node 4 (LOGISTIC)" in result.stdout
        command = re.search(r"It fails alone too:\n  (.*)", result.stdout)[1]
    assert invoke(*shlex.split(command)[1:]).exit_code == 0
    assert Path("my bug.tflite").stat().st_size < 600
    with np.load("my bug.npz") as arrays:
        (result,) = cld.load("my bug.tflite").run(arrays["in0"])
        np.testing.assert_allclose(result, arrays["out0"], atol=1e-6)


def test_a_fault_of_fusion(monkeypatch):
    linked_code = lowering.linked_code

    def forgetful(call, links, *others):
        code = linked_code(call, links, *others)
        for link in links:
            code[link.name] += "\nout_value.y = 0.0f;" * (len(link.nodes) > 1)
        return code

    monkeypatch.setattr(lowering, "linked_code", forgetful)
    report = verified("--save-node", "bug.tflite")
    assert with_verdict(report, "wrong") == []
    assert (report["finding"], report["culprit"]["nodes"]) == ("fusion", [2, 3, 4])
    assert report["cure"]["options"] == {"fusion": False} and report["saved"]["fails_alone"]


def test_a_fault_of_chaining(monkeypatch):
    write(lambda op, x: op("NEG", op("SOFTMAX", op("TRANSPOSE", x, [0, 2, 1, 3]))), SHAPE)
    chained_launch = emission.chained_launch

    def with_a_wrong_stage(device, stages, *arguments, **keywords):
        for stage in stages:
            stage.operation.source = stage.operation.source.replace("/ sum", "/ (sum + 1.0f)")
            vars(stage.operation).pop("code", None)
        return chained_launch(device, stages, *arguments, **keywords)

    monkeypatch.setattr(emission, "chained_launch", with_a_wrong_stage)
    report = verified("--chaining")
    assert (report["finding"], report["culprit"]["nodes"]) == ("chaining", [0, 1, 2])
    assert report["cure"]["options"] == {"chaining": False}


def test_a_fault_that_hides_from_inspection_is_no_pass(monkeypatch):
    """Memory is reused too early, but a tensor that is watched lives to the end."""
    lifetimes_of = memory_plan.lifetimes_of

    def with_a_long_shortcut(op, x):
        first = convolve(op, x)
        return op("ADD", convolve(op, convolve(op, first, seed=2), seed=3), first)

    write(with_a_long_shortcut, SHAPE)

    def too_short(steps, *arguments):
        lifetimes = lifetimes_of(steps, *arguments)
        if any(step.group.lead.op == "COPY" for step in steps):
            return lifetimes
        return {v: memory_plan.Lifetime(life.first, life.first) for v, life in lifetimes.items()}

    monkeypatch.setattr(memory_plan, "lifetimes_of", too_short)
    report = verified()
    assert (report["passed"], report["finding"], report["culprit"]) == (False, "unlocated", None)


def test_amplified_rounding_is_no_fault_unless_a_tolerance_is_given():
    write(lambda op, x: op("SIN", op("MUL", convolve(op, x), 1e4)), SHAPE)
    report = verified()
    assert report["outputs"][0]["error"]["relative"] > 1e-3
    assert report["passed"] and report["finding"] == "amplifies rounding"
    assert not verified("--tolerance", 1e-3)["passed"]


def test_an_overflow_is_named_and_its_setting_cures_it():
    def overflowing(op, x):
        return convolve(op, convolve(op, convolve(op, op("TANH", x), 1e3), 1e3), 1e-3)

    subject = write(overflowing, SHAPE)
    report = verified("--precision", "f16")
    assert report["finding"] == "half precision" and with_verdict(report, "overflows") == [2]
    setting = report["cure"]["options"]
    assert setting["float32_nodes"] in ([2], [2, 3])  # Matrix units round a layer's input too.
    (result,), (right,) = (
        cld.load(subject.model, precision="f16", **setting).run(*subject.inputs),
        subject.oracle(),
    )
    assert np.abs(result - right).max() < 3e-3 * np.abs(right).max()
    text = invoke("verify", "model.tflite", "inputs.npz", "--precision", "f16").stdout
    flag = re.search(r"--float32-nodes \S+", text)[0].split()
    assert verified("--precision", "f16", *flag)["passed"]


def test_only_the_node_whose_rounding_matters_is_kept():
    def offset(op, x):
        raised = op("ADD", convolve(op, op("TANH", x), 0.1), 200.0)
        return convolve(op, op("SUB", op("TRANSPOSE", raised, [0, 2, 1, 3]), 200.0), seed=2)

    write(offset, SHAPE)
    report = verified("--precision", "f16")
    assert report["cure"]["options"] == {"float32_nodes": [2]}
    assert report["cure"]["outputs"][0]["error"]["relative"] < 3e-3


@pytest.mark.parametrize("needed", [{7}, {0, 99}, {3, 4, 5, 60}])
def test_the_search_keeps_just_what_is_needed(needed):
    trials = []

    def effect(in_half):
        trials.append(in_half)
        return sum(100 if node in needed else 1e-3 for node in in_half) ** 0.5

    assert find_float32_nodes(range(100), effect, needed.issubset) == sorted(needed)
    assert len(trials) <= 15 * len(needed)


def test_the_search_drops_what_it_kept_blindly():
    """Neither node has an effect alone."""

    def effect(in_half):
        return 9.0 * ({5, 12} <= set(in_half))

    assert find_float32_nodes(range(16), effect, lambda kept: 12 in kept) == [12]


def test_detections_are_compared_up_to_their_count(shared):
    """The model's anchors are quantized, but they are not weights."""
    network = read_network(accuracy.model_path("ssd_mobilenet_v1_uint8"))
    node = network.graphs[0].nodes[-1]
    node.options = dataclasses.replace(node.options, nms_score_threshold=0.5)
    graph = Graph([node], node.operands[:2], node.outputs)
    Path("model.tflite").write_bytes(write_network(Network([graph])))
    boxes, scores = (np.full(value.shape, 100, np.uint8) for value in graph.inputs)
    scores[0, 7, 3] = 200
    np.savez("inputs.npz", boxes, scores)
    assert verified()["finding"] == "agrees"


def pose_mask_error(**options):
    name = "pose_landmark_full"
    content = accuracy.model_path(name).read_bytes()
    x = accuracy.photo_input(name, "grace_hopper.bmp", (1, 256, 256, 3))
    right = accuracy.run_litert(content, [x])[2]
    assert right.shape == (1, 256, 256, 1)
    mask = cld.load(content, precision="f16", **options).run(x)[2]
    return np.abs(mask - right).max() / np.abs(right).max()


def test_the_documented_setting_mends_the_pose_mask(shared, environment):
    if not environment.device.is_cpu:
        pytest.skip("the manual's setting is the CPU driver's; --full finds this device's")
    manual = (ROOT / "docs/troubleshooting.md").read_text()
    nodes = json.loads(re.search(r"POSE_NODES = (\[.*?\])", manual, re.DOTALL)[1])
    assert pose_mask_error() > 0.3 and pose_mask_error(float32_nodes=nodes) < 0.03


@pytest.mark.full  # It loads the model a hundred times.
def test_the_setting_for_the_pose_mask_is_found(shared):
    files = accuracy.model_path("pose_landmark_full"), shared / "models/inputs/grace_hopper.bmp"
    report = verified("--precision", "f16", "--mean", 0, "--std", 255, files=files)
    setting = report["cure"]["options"]
    assert len(setting["float32_nodes"]) < len(report["nodes"]) / 2
    assert pose_mask_error(**setting) < 0.03


def test_operators_without_a_reference_kernel_use_the_default_resolver():
    def pool_and_back(op, x):
        window = {
            "filter_width": 2,
            "filter_height": 2,
            "stride_w": 2,
            "stride_h": 2,
            "padding": "VALID",
        }
        pooled, indices = op("MaxPoolingWithArgmax2D", x, **window)
        return op("MaxUnpooling2D", op("TANH", pooled), indices, **window)

    write(pool_and_back, SHAPE)
    report = verified()
    assert report["passed"] and with_verdict(report, "right") == [0, 1, 2]
    assert report["oracle"]["resolver"] == "default"
    assert "TANH" not in report["oracle"]["operators_without_reference"]


def test_quantized_weights_are_dequantized_for_the_oracle(shared):
    report = verified(files=[shared / "cases/int8_dense_residual.tflite"])
    assert report["oracle"]["weights_dequantized"] and report["finding"] == "agrees"


def test_a_quantized_model_is_measured_in_steps_and_must_be_exact(monkeypatch):
    model, given, _ = problems.quantized_layers([problems.DEPTHWISE, problems.POINTWISE])
    Path("model.tflite").write_bytes(model)
    np.savez("inputs.npz", given)
    error = verified()["outputs"][0]["error"]
    assert error == {"absolute": 0, "relative": 0, "in_steps": True}
    bias_of = problem.bias_of
    monkeypatch.setattr(problem, "bias_of", lambda *arguments: bias_of(*arguments) + 3)
    result = invoke("verify", "model.tflite", "--save-node", "bug.tflite")
    assert result.exit_code == 3 and "It fails alone too" in result.stdout
    assert "node 1 (CONV_2D): its own error is 1 step, and it inherits 0 steps" in result.stdout


def save(builder, outputs, *inputs):
    Path("model.tflite").write_bytes(builder.build(outputs))
    np.savez("inputs.npz", *inputs)


def test_state_is_compared_over_several_calls(monkeypatch):
    builder = cld.ModelBuilder()
    start = builder.subgraph()
    start.op("ASSIGN_VARIABLE", start.op("VAR_HANDLE", shared_name="sum"), np.zeros(4, "f4"))
    builder.op("CALL_ONCE", init_subgraph_index=start.finish([]))
    handle = builder.op("VAR_HANDLE", shared_name="sum")
    before = builder.op("READ_VARIABLE", handle, result_dtype="float32", result_shape=(4,))
    total = builder.op("ADD", builder.op("TANH", before), builder.input((4,)))
    builder.op("ASSIGN_VARIABLE", handle, total)
    save(builder, total, noise((4,)))
    report = verified()
    assert report["passed"] and with_verdict(report, "right") == [3, 4]
    plant(monkeypatch, "TANH", "{0}")  # Right for the zeros of the first call.
    report = verified()
    assert report["finding"] == "unlocated" and "call 2" in " ".join(report["explanation"])


def loop(step):
    """Node 0 applies `step` three times, and node 1 negates."""
    builder = cld.ModelBuilder()
    condition, body = builder.subgraph(), builder.subgraph()
    (count, _), (iteration, x) = ((b.input((), "int32"), b.input((8,))) for b in (condition, body))
    results = builder.op(
        "WHILE",
        0,
        builder.input((8,)),
        cond_subgraph_index=condition.finish(condition.op("LESS", count, 3)),
        body_subgraph_index=body.finish([body.op("ADD", iteration, 1), step(body.op, x)]),
    )
    save(builder, builder.op("NEG", results[1]), noise((8,)))


def test_a_loop_is_checked_as_one_node(monkeypatch):
    loop(lambda op, x: op("TANH", x))
    assert with_verdict(verified(), "right") == [0, 1]
    plant(monkeypatch, "TANH", "{0}")
    report = verified("--save-node", "bug.tflite")
    assert report["culprit"]["operator"] == "WHILE" and report["saved"]["fails_alone"]
    assert not verified("--precision", "f16")["passed"]


def test_a_loop_that_half_spoils_needs_float32_throughout():
    loop(lambda op, x: op("SUB", op("REVERSE_V2", op("ADD", x, 250.0), [0]), 250.0))
    report = verified("--precision", "f16", "--tolerance", 1e-3)
    assert report["cure"]["options"] == {"precision": "f32"}
    assert "only calls" in invoke("verify", "model.tflite", "--float32-nodes", 0).output


def test_a_model_without_nodes():
    write(lambda op, x: x, SHAPE)
    assert verified()["passed"]


def test_a_changed_input_shape_and_its_arithmetic():
    builder = cld.ModelBuilder()
    x = builder.input((None, 4))
    save(builder, [builder.op("SHAPE", x), builder.op("EXP", x)], noise((5, 4)))
    assert with_verdict(verified(), "right") == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--tolerance", "0"], "above 0"),
        (["--mean", "0", "--std", "1"], "no input is given"),
        (["--save-node", "model.tflite"], "would overwrite"),
        (["inputs.npz", "--save-node", "inputs.tflite"], "would overwrite"),
        (["--save-node", "bug.npz"], "ends in .tflite"),
        (["--float32-nodes", "4-2"], "such as 3,7,10-14"),
        (["--float32-nodes", "6-8"], "names 7, 8, which the model lacks"),
    ],
)
def test_an_error_is_no_fault(arguments, message):
    result = invoke("verify", "model.tflite", *arguments)
    assert result.exit_code == 1 and message in result.output


def test_without_an_oracle_it_says_why(monkeypatch):
    cld.register_operator("Mine", source="args.dst.Write(args.src0.Read(x, y, s, b), x, y, s, b);")
    write(lambda op, x: op("Mine", x), SHAPE)
    assert "LiteRT, the oracle, cannot run" in invoke("verify", "model.tflite").output
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    assert "pip install ai-edge-litert" in invoke("verify", "model.tflite").output


def test_a_child_that_crashes_hangs_or_raises_is_reported_and_replaced():
    with ChildProcess() as child:
        with pytest.raises(CallFailed, match="crashed"):
            child.call(os.abort)
        with pytest.raises(CallFailed, match="did not finish"):
            child.call(time.sleep, 1000, seconds=0.1)
        with pytest.raises(CallFailed, match="invalid literal"):
            child.call(int, "x")
        assert child.call(os.getpid) != os.getpid()
