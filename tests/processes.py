"""Runs code in a Python process of its own, and asks for what must be installed."""

import contextlib
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest

# Only a hang takes this long.
PATIENCE = 600


@contextlib.contextmanager
def python(code, **variables):
    """The process, with pipes for its input and output. It does not outlive the block."""
    with subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=Path(__file__).parents[1],
        env=os.environ | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        watchdog = threading.Timer(PATIENCE, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def run_python(code, **variables):
    """What it prints. It must succeed."""
    with python(code, **variables) as process:
        output = process.stdout.read()
        assert process.wait() == 0, output
    return output


def require(present, missing):
    """Skips a test that lacks something, but CI must run them all."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(missing)
