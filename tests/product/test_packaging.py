"""Each kind of distribution installs with its kernels, and runs from another folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.delegate.c_host import RESULTS, build_host
from tests.patch import programs
from tests.processes import ROOT

pytestmark = pytest.mark.slow

PROGRAM = """
import sys
import cl_delegate as cld
assert "pyopencl" not in sys.modules
sys.modules.update(dict.fromkeys(["ai_edge_litert", "tensorflow", "tflite"]))  # Cannot be imported.
import numpy as np
from cl_delegate import kernels
from cl_delegate.cli import main
builder = cld.ModelBuilder()
model = cld.load(builder.build(builder.op("RELU", builder.input([2]))))
(result,) = model.run(np.array([-1, 2], np.float32))
print(result.tolist(), cld.__file__, kernels.__file__, sep="\\n")
"""


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    source = tmp_path_factory.mktemp("packaging") / "source"
    shutil.copytree(
        ROOT,
        source,
        ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist"),
    )
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-C", source]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        call(*git, *arguments)
    call(sys.executable, "-m", "build", "--no-isolation", source)
    (wheel,), (sdist,) = (source.glob(f"dist/*{suffix}") for suffix in (".whl", ".tar.gz"))
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{source.as_uri()}"}


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_installed(distributions, tmp_path, kind):
    site = tmp_path / "site"
    offline = "--no-index", "--no-deps", "--no-build-isolation"
    call(sys.executable, "-m", "pip", "install", *offline, "--target", site, distributions[kind])
    package = site / "cl_delegate"
    for folder, installed, pattern in (
        (ROOT / "cl_delegate", package, "**/*.py"),
        (ROOT / "kernels", package / "kernels", "*.cl"),
    ):
        assert all((installed / path.relative_to(folder)).exists() for path in folder.glob(pattern))
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")])
    }
    result, *origins = call(sys.executable, "-c", PROGRAM, cwd=tmp_path, env=variables).splitlines()
    assert result == "[0.0, 2.0]" and all(Path(origin).is_relative_to(site) for origin in origins)
    assert "cl-delegate = " in next(site.glob("*.dist-info/entry_points.txt")).read_text()
    if kind != "sdist":
        check_the_launcher_and_the_plugin(site, tmp_path)


def check_the_launcher_and_the_plugin(site, folder):
    app = """
        import cl_delegate, tflite_runtime.interpreter
        print(negate(tflite_runtime.interpreter.Interpreter), cl_delegate.__file__, sep="\\n")
        print(cl_delegate.plugin_path())
        """
    programs.write(folder, app=app)
    result, origin, library = programs.lines_of(programs.launch(folder, "app.py", path=[site]))
    assert result == programs.ON_THE_DEVICE and Path(origin).is_relative_to(site)
    paths = os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")])
    assert build_host(folder)(library, PYTHONPATH=paths).stdout == RESULTS
