import json

import pytest

import cl_delegate as cld
from cl_delegate.compiler.pipeline import compile_graph
from cl_delegate.diagnostics import dump, stateful_samples
from cl_delegate.diagnostics.samples import sample_graph
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.matmul.attention import ATTENTION
from cl_delegate.tflite.reader import read_network
from cl_delegate.tflite.writer import write_network
from tests.cli.commands import document, invoke
from tests.layers import TWO_LAYERS
from tests.support import case

HOSTILE = "../../escape */ #error \x1b[2J\n[red]"


@pytest.fixture(autouse=True)
def _model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = read_network(TWO_LAYERS.model)
    for value in network.graphs[0].tensors:
        value.name = HOSTILE
    (tmp_path / "model").write_bytes(write_network(network))


@pytest.mark.parametrize(
    "flags", [["--no-chaining", "--storage", "TEXTURE_2D", "--precision", "f16"], ["--chaining"]]
)
def test_files_are_what_a_load_builds(tmp_path, flags):
    index = document("dump-kernels", "model", "-o", "dump", "--binary", "--check", *flags)
    assert index == json.loads((tmp_path / "dump/index.json").read_text())
    options = (
        {"chaining": True}
        if len(flags) == 1
        else {"chaining": False, "storage": "TEXTURE_2D", "precision": "f16"}
    )
    (context,) = (p.context for p in cld.load("model", **options)._session.plans.segments.values())
    for entry, bound in zip(index["kernels"], context.executable.kernels, strict=True):
        launch = bound.launch
        source = (tmp_path / "dump" / entry["file"]).read_text()
        assert source == launch.program.source and "escape" not in source
        assert (entry["groups"], entry["group_size"]) == (launch.groups, launch.group_size)
        assert (tmp_path / "dump" / entry["binary"]).stat().st_size
        assert entry["binary"].endswith(".ptx") == bound.kernel.program.context.device.supports_ptx
    fused = next(o for k in index["kernels"] for o in k["operations"] if len(o["nodes"]) == 2)
    assert [node["operator"] for node in fused["nodes"]] == ["CONV_2D", "RELU"]
    assert (fused["tensors"]["dst"]["name"], fused["tensors"]["dst"]["storage"]) == (
        HOSTILE,
        options.get("storage", "BUFFER"),
    )
    assert {"name": "args_dst_width", "type": "int", "value": "29"}.items() <= next(
        a for a in fused["arguments"] if a["name"] == "args_dst_width"
    ).items()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dump", "model"]


def test_names_reach_no_terminal_unescaped():
    assert (
        "\x1b"
        not in invoke("dump-kernels", "model", "-o", "dump").output
        + invoke("inspect", "model").output
    )


def test_every_operator_has_a_sample(environment):
    for name in REGISTRY.keys() - stateful_samples.GRAPHS.keys():
        graph = sample_graph(name)
        if not REGISTRY[name].expand:
            compile_graph(graph, [v.shape for v in graph.inputs], environment, cld.Options())


@pytest.mark.slow
def test_the_whole_registry(request, environment, monkeypatch):
    """Without --full, one operator stands for each variant: the others build the same kernels."""
    if not request.config.option.full:
        first = {v.name: o for o in reversed(REGISTRY.values()) for v in o.variants}
        enough = {o.name: o for o in (REGISTRY["ADD"], *first.values())}
        monkeypatch.setattr("cl_delegate.cli.dump_kernels.REGISTRY", enough)
    index = document("dump-kernels", "--all", "-o", "dump", "--check")
    kernels = index["kernels"]
    if environment.device.supports_ptx:  # Its pipelined attention is for half alone.
        kernels += document("dump-kernels", "--op", ATTENTION, "-o", "half", "--precision", "f16")[
            "kernels"
        ]
    dumped = {operation["variant"] for kernel in kernels for operation in kernel["operations"]}
    variants = [variant for operator in REGISTRY.values() for variant in operator.variants]
    assert dumped == {"elementwise"} | {
        v.name for v in variants if environment.device.supports_ptx or not v.needs
    }


def test_a_variant_that_chains_leave_out_is_dumped_too(h100, monkeypatch):
    monkeypatch.setattr(dump, "PlanningEnvironment", cld.cl.Environment)  # So nothing is built.
    kernels = document("dump-kernels", "--op", ATTENTION, "-o", "dump")["kernels"]
    assert "attention_tiled" in {o["variant"] for kernel in kernels for o in kernel["operations"]}


def test_an_earlier_dump_is_replaced_and_other_files_never(tmp_path):
    document("dump-kernels", "--op", "DEPTHWISE_CONV_2D", "-o", "dump")
    assert len(list(tmp_path.glob("dump/*.cl"))) == 2
    document("dump-kernels", "--op", "TANH", "-o", "dump")
    assert [path.name for path in tmp_path.glob("dump/*.cl")] == ["000_elementwise.cl"]
    for arguments, cause in [
        ("model -o .", "holds other files"),
        ("--op NONE -o x", "no operator"),
        ("model --all -o x", "give one of"),
    ]:
        result = invoke("dump-kernels", *arguments.split())
        assert result.exit_code == 1 and cause in result.output


def test_a_kernel_that_fails_to_build_is_written(tmp_path):
    cld.register_operator("Typo", source="args.dst.WriteRow(valeu, row, s);")
    (tmp_path / "typo").write_bytes(case(lambda op, x: op("Typo", x), (4,)).model)
    result = invoke("dump-kernels", "typo", "-o", "dump", "--check")
    assert result.exit_code == 1 and "valeu" in result.output
    assert "valeu" in (tmp_path / "dump/000_failed.cl").read_text()
