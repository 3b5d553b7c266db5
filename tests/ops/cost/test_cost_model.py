"""The cost model's files, and the script that fits them."""

import json
from typing import NamedTuple

import numpy as np
import pytest

from cl_delegate.ops.cost.model import CostModel, Work, cost_model_for
from tests.support import case, weights
from tools.fit_costs import fitting
from tools.fit_costs.sampling import Job, take_samples


class Terms(NamedTuple):
    launch: float
    reads: float


def test_the_device_goes_before_its_vendor_and_the_default(tmp_path):
    files = {"default.json": "abc", "vendor-acme.json": "ab", "device-acme-g-100.json": "a"}
    for launch, (name, kernels) in enumerate(files.items(), 1):
        fitting.store(tmp_path / name, {(k, "alone"): {"launch": launch} for k in kernels}, 16)

    def launches(vendor, device):
        model = cost_model_for(vendor, device, tmp_path)
        return [model.cycles(Work(kernel, Terms(1, 5)), chained=False) for kernel in "abc"]

    assert launches("ACME Corporation", "Acme G-100") == [3, 2, 1]
    assert launches("ACME Corporation", "Acme G-200") == [2, 2, 1]
    assert launches("Other", "../G") == [1, 1, 1]


def test_a_fit_finds_the_coefficients_behind_the_times(tmp_path):
    samples = [
        {"kernel": "k", "mode": "chained", "terms": Terms(1, n)._asdict(), "cycles": 2000 + 3 * n}
        for n in range(0, 5000, 500)
    ]
    failed = samples[0] | {"cycles": None}
    fitted = {key: fitting.fit(own) for key, own in fitting.grouped([failed, *samples]).items()}
    fitting.store(tmp_path / "file.json", fitted, 32)
    model = CostModel([json.loads((tmp_path / "file.json").read_text())])
    assert model.cycles(Work("k", Terms(1, 10)), chained=True) == pytest.approx(2030)


def test_sampling_times_the_kernels_that_were_asked_for(pretend, tmp_path):
    pretend(is_gpu=True)
    subject = case(lambda op, x: op("FULLY_CONNECTED", x, weights(8, 8), None), (4, 8))
    (tmp_path / "model.tflite").write_bytes(subject.model)
    samples = take_samples(Job(str(tmp_path / "model.tflite"), "f32", False, ["direct"], 2))
    assert [sample["kernel"] for sample in samples] == ["direct"] * 2
    assert np.all([sample["cycles"] > 0 and sample["terms"]["code"] > 0 for sample in samples])
