import itertools
import json

import pytest

from tests.cli.commands import document, invoke
from tests.layers import TWO_LAYERS, self_attention

pytestmark = pytest.mark.slow


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("CL_DELEGATE_CACHE_DIR", str(tmp_path))
    (tmp_path / "model").write_bytes(TWO_LAYERS.model)
    return tmp_path / "model"


def test_bench(model):
    report = document("bench", model, "--seconds", 0.05)
    latencies = list(report["latency_ms"].values())
    assert latencies == sorted(latencies) and len(latencies) == 5 and report["runs"] >= 3
    assert report["memory_bytes"]["device_arena"] == 2 * 33 * 29 * 12 * 4
    assert "latency, p99" in invoke("bench", model, "--seconds", 0).stdout


def test_profile_and_its_trace(model, tmp_path):
    report = document("profile", model, "--trace", tmp_path / "trace.json")
    first, second = report["kernels"]
    assert (first["operators"], first["flops"]) == (
        ["CONV_2D", "RELU"],
        2 * 33 * 29 * 12 * (2 * 9 * 7 + 1),
    )
    assert first["bytes"] > 2 * 33 * 29 * (7 + 12) * 4
    assert first["start_us"] == 0 < first["duration_us"] and second["start_us"] > 0
    assert min(report["limits"].values()) > 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(event["name"], event["ph"]) for event in events] == [
        ("CONV_2D+RELU", "X"),
        ("CONV_2D", "X"),
    ]
    for a, b in itertools.pairwise(events):
        assert a["tid"] != b["tid"] or a["ts"] + a["dur"] <= b["ts"]
    assert "GFLOP/s" in invoke("profile", model, "--no-chaining").stdout
    assert "--no-chaining" in invoke("profile", model, "--chaining", "--no-vendor-kernels").output


def test_tune_reports_and_leaves_a_working_model(model):
    report = document("tune", model, "--seconds", 3)
    assert report["rejected"] == 0 and report["after_ms"] <= report["before_ms"]
    assert (report["stored_in"] is None) == (report["after_ms"] == report["before_ms"])
    assert invoke("bench", model, "--seconds", 0).exit_code == 0


def test_shape_sizes_the_inputs_of_every_command(tmp_path):
    (path := tmp_path / "model").write_bytes(self_attention())
    given = (path, "--shape", "1x5x8", "--no-fusion")
    assert document("inspect", *given)["plan"]["operations"][1]["shape"] == [1, 5, 5]
    assert document("profile", *given)["kernels"][1]["flops"] == 2 * 5 * 5 * 8
    dumped = document("dump-kernels", *given, "-o", tmp_path / "dump")["kernels"]
    assert [operation for k in dumped for operation in k["operations"]][1]["tensors"]["dst"][
        "shape"
    ] == [1, 5, 5]
    small, large = (
        document("bench", *a, "--seconds", 0)["memory_bytes"]
        for a in ([path, "--no-fusion"], given)
    )
    assert large["device_inputs_and_outputs"] - small["device_inputs_and_outputs"] == 4 * 4 * 8
    for wrong, cause in (("2x5x8", "(1, any, 8)"), ("1x-5x8", "such as")):
        assert cause in invoke("tune", path, "--shape", wrong).output
    assert "once for each input" in invoke("bench", *given, "--shape", "1").output
