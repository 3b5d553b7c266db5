"""Builds and runs host.c, a C program that loads the plug-in."""

import os
import shutil
import subprocess
from pathlib import Path

from cl_delegate.delegate.plugin.library import python_library
from tests.processes import TIMEOUT, require

RESULTS = "-1.0001\n-2.0001\n-3.0001\n"


def require_compiler():
    require(shutil.which("cc"), "there is no C compiler")


def build_host(folder):
    require_compiler()
    require(os.path.exists(python_library()), "this Python has no shared library")
    source, program = Path(__file__).with_name("host.c"), folder / "host"
    subprocess.run(["cc", source, "-o", program, "-pthread", "-ldl"], check=True)

    def run(*arguments, **variables):
        return subprocess.run(
            [program, *arguments],
            cwd=folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )

    return run
