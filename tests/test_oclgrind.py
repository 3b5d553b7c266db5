"""Oclgrind simulates a GPU, and reports accesses out of bounds, races and divergent barriers."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests import simulation
from tests.processes import require
from tools.simulator import OCLGRIND


def test_every_portable_variant_is_clean_and_planted_faults_are_not(request):
    require(shutil.which("oclgrind"), "Oclgrind is not installed (apt install oclgrind)")
    command = [*OCLGRIND, sys.executable, "-m", simulation.__name__]
    command += ["--full"] * request.config.option.full
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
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
