"""`python -m cl_delegate.patch` and `patch_litert`, in processes of their own."""

import importlib.util
import os

import pytest
from click.testing import CliRunner

from cl_delegate.patch import launcher
from tests.patch.programs import ON_THE_DEVICE, launch, lines_of, python, write
from tests.processes import ROOT

lacks_tensorflow = pytest.mark.skipif(
    importlib.util.find_spec("tensorflow") is not None, reason="TensorFlow is installed"
)

REPORT = """
import sys
print(__name__, sys.argv, sys.path[0], __spec__ and __spec__.name, "numpy" in sys.modules)
sys.exit(3)
"""


@pytest.mark.parametrize("start", [["app.py"], ["-m", "app"], ["-c", REPORT]])
def test_a_program_sees_what_it_would_without_the_launcher(tmp_path, start):
    write(tmp_path, app=REPORT)
    arguments = [*start, "-v", "a b", "--precision", "-m", "--", "-h"]
    plain, patched = python(tmp_path, *arguments), launch(tmp_path, "--device", "0", *arguments)
    assert (patched.returncode, patched.stdout, patched.stderr) == (3, plain.stdout, "")


@pytest.mark.parametrize(
    ("arguments", "variable", "cause"),
    [
        ([], "", "name a script"),
        (["absent.py"], "", "there is no script or command 'absent.py'"),
        (["--precision", "f8", "-c", ""], "", "'f8' is not one of"),
        (["-o", "fusion", "-c", ""], "", "NAME=VALUE"),
        (["-o", "threads=2", "-c", ""], "", "unknown option 'threads'"),
        (["-o", "storage=disk", "-c", ""], "", "unknown storage"),
        (["-o", "min_partition_size=0", "-c", ""], "", "at least 1"),
        (["-c", ""], "chaining=2", "CL_DELEGATE_OPTIONS: chaining takes true or false"),
    ],
)
def test_a_mistake_stops_it_before_the_program_starts(monkeypatch, arguments, variable, cause):
    monkeypatch.setattr(os, "environ", os.environ | {"CL_DELEGATE_OPTIONS": variable})
    monkeypatch.delattr(os, "execv")
    result = CliRunner().invoke(launcher.launch, arguments)
    assert result.exit_code == 2 and cause in result.output


@lacks_tensorflow
def test_each_package_whether_it_is_installed_or_not(tmp_path):
    probe = """
        import importlib.util, sys
        try:
            import tensorflow
        except ImportError:
            print("absent", importlib.util.find_spec("tensorflow"), "tensorflow" in sys.modules)
        """
    app = """
        import tensorflow as tf
        import tensorflow.lite as lite
        import tflite_runtime.interpreter as tflite
        from ai_edge_litert.interpreter import Interpreter, InterpreterWithCustomOps
        from tensorflow.lite.python import interpreter
        import probe

        assert tf.lite is lite and lite.experimental.OpResolverType is tflite.OpResolverType
        assert interpreter.Interpreter is lite.Interpreter
        for kind in (lite.Interpreter, tflite.Interpreter, Interpreter, InterpreterWithCustomOps):
            print(negate(kind))
        tf.keras
        """
    write(tmp_path, app=app, probe=probe)
    result = launch(tmp_path, "-v", "app.py")
    assert result.stdout.splitlines() == ["absent None False", *[ON_THE_DEVICE] * 4], result.stderr
    assert result.stderr.count("cl-delegate: model.tflite runs on") == 4
    assert "tensorflow is not installed, and cl-delegate's stand-in" in result.stderr


def test_nothing_is_patched_unless_asked(tmp_path):
    code = """
import builtins, os, sys
before = dict(os.environ), list(sys.meta_path), builtins.__import__
import cl_delegate as cld
import cl_delegate.patch
cld.patch_litert
assert (dict(os.environ), sys.meta_path, builtins.__import__) == before
import ai_edge_litert.interpreter as litert
print(litert.Interpreter.__module__)
cld.patch_litert()
print(litert.Interpreter.__module__)
"""
    result = python(tmp_path, "-c", code)
    assert lines_of(result) == ["ai_edge_litert.interpreter", "cl_delegate.patch.interpreter"]
    assert "was imported before patch_litert()" in result.stderr


WORKERS = """
import multiprocessing, os, subprocess, sys
from tflite_runtime.interpreter import Interpreter

def describe(label):
    from cl_delegate.patch import settings
    return label, Interpreter.__module__, dict(sorted(settings.options.items())), sys.customized

if __name__ == "__main__" and sys.argv[1:]:
    print(describe(sys.argv[1]))
elif __name__ == "__main__":
    for method in {"spawn", "forkserver"} & set(multiprocessing.get_all_start_methods()):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply(describe, ["parent"]) == describe("parent")
    subprocess.run([sys.executable, __file__, "child"], check=True)
"""


@pytest.mark.parametrize("by_call", [False, True])
def test_options_reach_workers_and_another_sitecustomize_still_runs(tmp_path, by_call):
    call = "import cl_delegate\ncl_delegate.patch_litert(precision='f16', float32_nodes={2})\n"
    write(tmp_path, app=call * by_call + WORKERS, sitecustomize="import sys\nsys.customized = 1")
    flags = ["-m", "cl_delegate.patch", "--precision=f16", "-o", "float32_nodes=2"] * (not by_call)
    variables = {"CL_DELEGATE_OPTIONS": "precision=f32_f16 fusion=false"}
    result = python(tmp_path, *flags, "app.py", path=(ROOT, tmp_path), **variables)
    options = {"float32_nodes": (2,), "fusion": False, "precision": "f16"}
    assert lines_of(result) == [str(("child", "cl_delegate.patch.interpreter", options, 1))]


@pytest.mark.slow
def test_litert_2_without_litert(tmp_path):
    app = """
        import sys
        sys.modules["ai_edge_litert"] = None  # As if it were not installed.
        import cl_delegate
        cl_delegate.patch_litert()
        del sys.modules["ai_edge_litert"]

        import numpy as np
        from ai_edge_litert.compiled_model import CompiledModel, HardwareAccelerator, Options
        from ai_edge_litert.environment import Environment
        from ai_edge_litert.interpreter import Interpreter
        from ai_edge_litert.tensor_buffer import TensorBuffer

        options = Options(HardwareAccelerator.GPU | HardwareAccelerator.CPU)
        model = CompiledModel.from_file("model.tflite", None, Environment.create(), options)
        outputs = model.create_output_buffers(0)
        model.run_by_index(0, [TensorBuffer.create_from_host_memory(np.float32([1, -2]))], outputs)
        print(outputs[0].read(2, np.float32).tolist(), negate(Interpreter))
        assert not any("pywrap" in name for name in sys.modules)
        """
    write(tmp_path, app=app)
    assert lines_of(python(tmp_path, "app.py")) == [f"[-1.0, 2.0] {ON_THE_DEVICE}"]


def test_another_python_without_this_package_goes_on_and_says_so(tmp_path):
    (tmp_path / "cl_delegate.py").write_text("raise ImportError")
    startup, record = ROOT / "cl_delegate/patch/startup", '{"prefix": "another"}'
    result = python(tmp_path, "-c", "print(1)", path=(startup, tmp_path), _CL_DELEGATE_PATCH=record)
    assert lines_of(result) == ["1"] and "stay on the CPU" in result.stderr
