import numpy as np
import pytest

from tools.benchmark import engines
from tools.benchmark.measurement import Job, measure
from tools.benchmark.report import Measurements, report
from tools.benchmark.workloads import Workload

pytestmark = pytest.mark.slow


def test_it_checks_the_outputs_that_it_times(tmp_path, monkeypatch):
    workload = Workload("mobilenet_v2@2@32", tmp_path)
    workload.prepare()
    stale = engines.Runner(lambda x: workload.cases()[0][1])
    monkeypatch.setitem(engines.ENGINES, "stale", lambda *arguments: stale)
    monkeypatch.setitem(engines.ENGINES, "broken", lambda *arguments: np.load("absent"))
    names = ["cl-delegate", "delegate", "xnnpack", "stale", "broken"]
    results = [measure(Job(name, workload, False, False), 0) for name in names]
    assert [bool(result.faults) for result in results] == [False, False, False, True, True]
    text = report(Measurements("A machine", results, {}, {}, {}))
    assert f"({results[2].median_ms / results[0].median_ms:.2f}x) |" in text
    assert " * | failed |" in text
