"""Runs code in a Python process of its own, and asks for what must be installed."""

import contextlib
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals and /proc")


ROOT = Path(__file__).parents[1]
# Only a hang takes this long.
TIMEOUT = 600


@contextlib.contextmanager
def python(code, **variables):
    """Starts Python with pipes for its input and output, and kills it when the block ends."""
    with subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=ROOT,
        env=os.environ | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        watchdog = threading.Timer(TIMEOUT, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def run_python(code, **variables):
    """Runs code that must succeed, and returns what it prints."""
    with python(code, **variables) as process:
        output = process.stdout.read()
        assert process.wait() == 0, output
    return output


def require(present, missing):
    """Skips a test that lacks something, but CI must run them all."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(missing)
