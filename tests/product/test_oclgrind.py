"""Oclgrind simulates a GPU, and reports accesses out of bounds, races and divergent barriers."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests import simulation
from tests.processes import ROOT, require
from tools.simulator import OCLGRIND

pytestmark = pytest.mark.slow


def under_oclgrind(*arguments):
    require(shutil.which("oclgrind"), "Oclgrind is not installed (apt install oclgrind)")
    return subprocess.run(
        [*OCLGRIND, sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | {"CL_DELEGATE_DEVICE": "oclgrind"},
        capture_output=True,
        text=True,
    )


def test_every_portable_variant_is_clean_and_planted_faults_are_not(request):
    result = under_oclgrind("-m", simulation.__name__, *["--full"] * request.config.option.full)
    assert result.returncode == 0, result.stderr[-3000:]
    log = re.sub(r"(?m)^INFO: .*\n", "", result.stderr)  # LiteRT's.
    sections = (text.partition("\n") for text in log.split(simulation.HEADING)[1:])
    reports = {heading: report for heading, _, report in sections}

    overrun = reports.pop("planted overrun")
    assert "Invalid read" in overrun and "Invalid write" in overrun
    assert "Write-write data race" in reports.pop("planted race")
    assert {heading.split()[0] for heading in reports} == set(simulation.PORTABLE)
    faults = [f"{heading}: {report[:1500]}" for heading, report in reports.items() if report]
    assert not faults, "\n".join(faults)


@pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer needs Linux")
def test_the_fuzzer_sees_a_planted_overrun():
    code = """
from cl_delegate.compiler.schedule import lowering
from tools.fuzz.__main__ import main
read = lowering.read_kernel_file
lowering.read_kernel_file = lambda name: read(name).replace("value, row, s", "value, row + 1, s")
raise SystemExit(main())"""
    result = under_oclgrind("-c", code, "--simulate", "--cases", "8", "RELU")
    assert result.returncode == 1 and "Invalid read in elementwise" in result.stdout


def test_frames_are_read_within_their_bounds():
    code = """
import numpy as np, cl_delegate as cld
builder = cld.ModelBuilder()
model = cld.load(builder.build(builder.input((1, 3, 5, 3))))
prepare, frame = cld.ImagePreprocessor(model, mean=0, std=1), np.full((4, 160, 3), 9, "u1")
regions = [(0, 0, 1, 1, 0), (160, 4, 1, 1, 0), (80, 2, 170, 9, 3), (1e30, 2, 1e30, 4, 0)]
for pixels in (frame, cld.tensor(frame)):
    for region in (None, regions, cld.tensor([*regions, [np.nan] * 5])):
        print(prepare(pixels, region).numpy().max())"""
    result = under_oclgrind("-c", code)
    assert (result.stdout.split(), result.stderr) == (["9.0"] * 6, "")
