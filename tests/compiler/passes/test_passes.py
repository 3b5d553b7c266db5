"""The list of passes, the verifier between them, and what `inspect` shows of both."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import cl_delegate as cld
from cl_delegate.cli.inspect import inspect
from cl_delegate.compiler import pipeline
from cl_delegate.compiler.compilation import Pass
from cl_delegate.compiler.fusion.groups import Group
from cl_delegate.graph.editing import GraphEditor, UseLists
from cl_delegate.tflite.reader import read_network
from tests.layers import shares_are_an_output
from tests.support import case, compile_case


def three_kernels(op, x):
    return op("SOFTMAX", op("SOFTMAX", op("RELU", op("SOFTMAX", x))))


def drop_a_node(state):
    del state.graph.nodes[0]


def drop_the_last_node(state):
    state.graph.nodes.pop()


def repeat_a_node(state):
    state.graph.nodes.append(state.graph.nodes[0])


def rename_an_operator(state):
    state.graph.nodes[1].op = "UNHEARD_OF"


def drop_a_group(state):
    del state.groups[1]


def repeat_a_group(state):
    state.groups.append(state.groups[0])


def reverse_the_groups(state):
    state.groups.reverse()


def hide_a_result(state):
    first, second, third = state.groups
    state.groups = [Group(third.anchor, fused_nodes=[*first.nodes, *third.nodes]), second]


def hide_the_output(state):
    nodes = state.graph.nodes
    state.groups = [Group(nodes[0], fused_nodes=nodes[::-1])]


@pytest.mark.parametrize(
    ("after", "damage", "fault"),
    [
        ("decompose", drop_a_node, r"node 1 \(RELU\) reads .* before anything computes it"),
        ("decompose", drop_the_last_node, "nothing computes the output"),
        ("decompose", repeat_a_node, r"node 0 \(SOFTMAX\) computes .* a second time"),
        ("decompose", rename_an_operator, "node 1 .* has the unknown operator"),
        ("form_groups", drop_a_group, r"node 2 \(SOFTMAX\) is in no group"),
        ("form_groups", repeat_a_group, "node 0 .* is in two groups"),
        ("form_groups", reverse_the_groups, "node 2 .* runs before the group that computes"),
        ("form_groups", hide_a_result, "node 2 .* which its group does not write"),
        ("form_groups", hide_the_output, "no group writes the output"),
    ],
)
def test_the_verifier_names_a_faulty_pass(monkeypatch, after, damage, fault):
    passes = list(pipeline.PASSES)
    passes.insert([each.name for each in passes].index(after) + 1, Pass("faulty", damage))
    monkeypatch.setattr(pipeline, "PASSES", passes)
    with pytest.raises(AssertionError, match=f"after the pass faulty, {fault}"):
        compile_case(case(three_kernels, (3, 4)))


def test_the_editor_keeps_the_use_lists_current():
    def describe(op, x):
        y = op("NEG", x)
        return [op("TANH", op("MUL", y, y)), y]

    graph = read_network(case(describe, (4,)).model).graphs[0]
    (x,), (negation, product, tanh) = graph.inputs, graph.nodes
    square = product.derive("SQUARE", [x], product.output)
    with GraphEditor(graph) as editor:
        assert editor.is_private(x, [negation])
        assert not editor.is_private(negation.output, [product])
        editor.replace_value(negation.output, x)
        editor.replace(negation, [])
        assert list(editor.readers(x)) == [product, product]
        editor.replace(product, [square])
    assert (graph.nodes, graph.outputs) == ([square, tanh], [tanh.output, x])
    for uses in (editor, UseLists(graph)):
        assert list(uses.readers(x)) == [square] and not uses.is_private(x, [square])
        assert (uses.producer(product.output), uses.producer(negation.output)) == (square, None)


def inspected(tmp_path, subject, *flags):
    (path := tmp_path / "model.tflite").write_bytes(subject.model)
    result = CliRunner().invoke(inspect, [str(path), *flags], catch_exceptions=False)
    return json.loads(result.stdout) if "--json" in flags else result.stdout


def test_inspect_shows_the_graph_after_each_pass(tmp_path):
    subject = case(lambda op, x: op("RELU", op("SOFTMAX", op("SUM", x, np.zeros(0, "i4")))), (3, 4))
    shown = inspected(tmp_path, subject, "--passes", "--json", "--precision", "f16")["passes"]
    graphs = {each["name"]: each["graph"] for each in shown}
    optional = {"update_in_place", "fuse_decoder", "round_operands"} - graphs.keys()
    assert list(graphs) == [each.name for each in pipeline.PASSES if each.name not in optional]
    assert graphs["specialize"][1] == "%1: float32[3,4] = SUM(%0, [])  # node 0 (SUM)"
    assert graphs["fold_padding"] is None
    assert graphs["remove_no_ops"][1] == "%1: float32[3,4] = SOFTMAX(%0)  # node 1 (SOFTMAX)"

    text = inspected(tmp_path, subject, "--passes")
    assert "keep_in_float" not in text
    assert re.search(r"^Pass fold_padding, [\d.]+ ms: same graph$", text, re.MULTILINE)
    assert text.split("Pass select_kernels")[1].splitlines()[1:6] == [
        "  input %0: float32[3,4]",
        "  group 0: SOFTMAX, by softmax",
        "    %1: float32[3,4] = SOFTMAX(%0)  # node 1 (SOFTMAX)",
        "    %2: float32[3,4] = RELU(%1)  # node 2 (RELU)",
        "  output %2",
    ]


def test_inspect_explains_a_near_miss_only_on_request(tmp_path):
    subject = case(shares_are_an_output, (5, 5, 5))
    message = "At node 2 (BATCH_MATMUL): the result of node 1 (SOFTMAX) is also an output."
    assert f"fuse_attention: {message}" in inspected(tmp_path, subject, "--explain")
    report = inspected(tmp_path, subject, "--explain", "--json")
    expected = {"pass": "fuse_attention", "subgraph": 0, "node": 2, "message": message}
    assert report.pop("declined") == [expected]
    assert report == inspected(tmp_path, subject, "--json")
    assert "Nothing was declined" in inspected(tmp_path, case(three_kernels, (3, 4)), "--explain")


def test_the_manual_lists_the_passes_in_order():
    page = (Path(cld.__file__).parents[1] / "docs/adding-a-fusion.md").read_text()
    listed = re.findall(r"^\| `(\w+)` \|", page.split("## The passes")[1], re.MULTILINE)
    assert listed == [each.name for each in pipeline.PASSES]
