"""The plug-in library, in LiteRT's interpreter and in a C program."""

import dataclasses
import gc
import inspect
import os

import numpy as np
import pytest
from click.testing import CliRunner

import cl_delegate as cld
from cl_delegate.cli.main import main
from cl_delegate.delegate import bridge, text_options
from cl_delegate.delegate.plugin import entry
from tests.delegate.c_host import RESULTS, build_host, require_compiler
from tests.delegate.samples import SUBJECT
from tests.entrances import assert_identical, interpreter_of, litert, reference_of, run
from tests.processes import needs_linux
from tests.runtime.variables import SHAPE, assign, initialized, read
from tests.support import assert_close, case, noise

pytestmark = needs_linux


@pytest.fixture(scope="module")
def library():
    require_compiler()
    return cld.plugin_path()


def test_the_stock_interpreter_loads_it_with_options(library):
    plugin = litert.load_delegate(library, {"precision": "f32_f16", "exclude_nodes": [3, 6]})
    direct = cld.GpuDelegate(precision="f32_f16", exclude_nodes=[3, 6])
    found, expected = (
        run(interpreter_of(SUBJECT.model, d), SUBJECT.inputs) for d in (plugin, direct)
    )
    assert_identical(found, expected)
    assert entry.gpu_delegate_behind(plugin).report == direct.report


def test_the_command_prints_its_path(library):
    assert CliRunner().invoke(main, ["plugin"]).output == library + "\n"


@pytest.mark.parametrize("load", [litert.load_delegate, cld.load_delegate])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"precision": "f8"}, "unknown precision 'f8'"),
        ({"threads": 2}, "unknown option 'threads'"),
        ({"fusion": "maybe"}, "fusion takes true or false"),
        ({"exclude_nodes": "1;2"}, "exclude_nodes takes integers"),
        ({"exclude_operators": "ADD,SUBTRACT"}, "SUBTRACT"),
        ({"device": "no such thing"}, "matches no OpenCL device"),
    ],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_bad_option_comes_back_through_the_callback(library, load, options, cause):
    with pytest.raises(ValueError, match=cause):
        load(library, options)


def test_every_option_has_a_form_as_text():
    names = {field.name for field in dataclasses.fields(cld.Options)}
    names |= set(inspect.signature(cld.GpuDelegate).parameters)
    assert set(text_options.KINDS) == names - {"on_progress", "options"}


def test_options_come_from_the_environment_too(library, monkeypatch):
    monkeypatch.setenv("CL_DELEGATE_OPTIONS", "precision=f16 fusion=False 'cache_dir=a b'")
    monkeypatch.setattr(entry, "GpuDelegate", lambda **options: seen.update(options) or 1 / 0)
    seen = {}
    with pytest.raises(ValueError, match="division"):
        litert.load_delegate(library, {"precision": "f32"})
    assert seen == {"precision": "f32", "fusion": False, "cache_dir": "a b"}
    monkeypatch.setenv("CL_DELEGATE_OPTIONS", "precision")
    with pytest.raises(ValueError, match="CL_DELEGATE_OPTIONS: an option is written NAME=VALUE"):
        litert.load_delegate(library)


def test_interpreters_that_share_it_share_nothing_else(library):
    b = initialized()
    assign(b, b.op("ADD", read(b), b.input(SHAPE)))
    model, plugin = b.build(b.op("NEG", read(b))), litert.load_delegate(library)
    pairs = [(interpreter_of(model, plugin), reference_of(model)) for _ in range(2)]
    for seed, turn in enumerate([0, 0, 1, 0, 1]):
        assert_close(*(run(each, [noise(SHAPE, seed=seed)]) for each in pairs[turn]))
    assert "ASSIGN_VARIABLE" in {
        n.operator for n in entry.gpu_delegate_behind(plugin).report.claimed
    }


def test_an_interpreter_at_the_address_of_an_earlier_one_gets_its_own_kernels(library):
    gc.collect()
    plugin, before = litert.load_delegate(library), (len(bridge._kernels), len(entry._plugins))
    x = noise((3,))
    for name, function in [("NEG", np.negative), ("ABS", np.abs)] * 3:
        model = case(lambda op, x, name=name: op(name, x), x).model
        assert_identical(run(interpreter_of(model, plugin), [x]), [function(x)])
    gc.collect()
    assert not entry._plugins[plugin._delegate_ptr]._attachments
    del plugin
    assert (len(bridge._kernels), len(entry._plugins) + 1) == before


def test_our_own_interpreter_takes_it(library):
    half = run(cld.Interpreter(model_content=SUBJECT.model, precision="f16"), SUBJECT.inputs)
    for load in (litert.load_delegate, cld.load_delegate):
        interpreter = cld.Interpreter(None, SUBJECT.model, [load(library, {"precision": "f16"})])
        assert_identical(run(interpreter, SUBJECT.inputs), half)
    for other, cause in (("absent.so", "cannot load"), ("libm.so.6", "needs LiteRT")):
        with pytest.raises(OSError, match=cause) as raised:
            cld.load_delegate(other)
        assert isinstance(raised.value, ValueError) and isinstance(raised.value, cld.Error)


@pytest.mark.parametrize(
    ("compiler", "cause"), [("absent", "was not found"), ("false", "could not")]
)
def test_without_a_working_compiler(tmp_path, monkeypatch, compiler, cause):
    monkeypatch.setenv("CL_DELEGATE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(cld.UnsupportedError, match=f"`{compiler}` {cause}.*GpuDelegate"):
        cld.plugin_path()
    assert not os.listdir(tmp_path)


def test_a_built_library_needs_no_compiler(library, monkeypatch):
    monkeypatch.setenv("CC", "absent")
    assert cld.plugin_path() == library


@pytest.mark.slow
def test_a_c_program(library, tmp_path, monkeypatch):
    host = build_host(tmp_path)
    result = host(library, "require_whole_graph", "true", "cache_dir", tmp_path / "é", LC_ALL="C")
    assert (result.returncode, result.stdout) == (0, RESULTS), result.stderr
    refusal = "cl-delegate: unknown precision 'é'"
    assert host(library, "precision", "é", LC_ALL="C").stdout.startswith(f"refused: {refusal}")
    assert refusal in host(library, "precision", "é", NO_CALLBACK="1").stderr
    assert "not the one that cl-delegate knows" in host(library, SHIFTED="1").stdout
    monkeypatch.setattr("cl_delegate.delegate.plugin.library.python_library", lambda: "absent.so")
    assert "needs Python's shared library (absent.so" in host(cld.plugin_path()).stdout
