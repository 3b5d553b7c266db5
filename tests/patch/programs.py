"""Runs small applications through the launcher."""

import os
import subprocess
import sys
import textwrap

from tests.processes import ROOT, TIMEOUT
from tests.support import case

NEGATION = case(lambda op, x: op("NEG", x), (2,)).model

# For a program that has `Interpreter`. `where` tells whose interpreter ran the model.
HELPERS = """
def negate(kind, path="model.tflite"):
    import numpy as np
    interpreter = kind(model_path=path, num_threads=1)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, np.float32([1, -2]))
    interpreter.invoke()
    result = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    return result.tolist(), type(interpreter._backend).__module__.partition(".")[0]
"""
ON_THE_DEVICE = "([-1.0, 2.0], 'cl_delegate')"


def write(folder, **modules):
    (folder / "model.tflite").write_bytes(NEGATION)
    for name, code in modules.items():
        (folder / f"{name}.py").write_text(HELPERS + textwrap.dedent(code))


def python(folder, *arguments, path=(ROOT,), **variables):
    paths = os.pathsep.join([*map(str, path), os.environ.get("PYTHONPATH", "")]).rstrip(os.pathsep)
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": paths} | variables,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )


def launch(folder, *arguments, **keywords):
    return python(folder, "-m", "cl_delegate.patch", *arguments, **keywords)


def lines_of(result):
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()
