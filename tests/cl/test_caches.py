"""Whatever happens to a cache costs a rebuild at most."""

import copy
import errno
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import cl_delegate as cld
from cl_delegate import cl, files
from cl_delegate.cl import program_cache
from cl_delegate.compiler.select import tuning_results
from cl_delegate.compiler.select.tuning_results import TuningResults
from tests.cl.samples import FILL, filled
from tests.processes import python, run_python

OTHER = FILL.replace("= n;", "= 2 * n;")
RELU = """
import numpy as np
import cl_delegate as cld

def run_relu(**options):
    builder = cld.ModelBuilder()
    model = cld.load(builder.build(builder.op("RELU", builder.input([2]))), **options)
    print(model.run(np.array([-1, 2], np.float32))[0].tolist())
"""


@pytest.fixture
def builds(monkeypatch):
    sources, build = [], cl.CLProgram.from_source
    monkeypatch.setattr(cl.CLProgram, "from_source", lambda *a: sources.append(a[1]) or build(*a))
    return sources


@pytest.fixture
def works(context, queue, tmp_path):
    """As a new process would find the folder."""

    def with_new_cache(folder=tmp_path, context=context):
        return filled(queue, cl.ProgramCache(context, folder).get_kernel(FILL, "fill")) == [5] * 8

    return with_new_cache


def test_a_program_is_built_once(context, tmp_path, builds, works):
    cache = cl.ProgramCache(context, tmp_path)
    first, second = cache.get_kernel(FILL, "fill"), cache.get_kernel(FILL, "fill")
    assert first.program is second.program and first is not second
    assert works() and len(builds) == 1
    cache.get_program(FILL, ["-DOTHER"])
    assert (len(builds), len(cache)) == (2, 2)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-9],
        lambda content: content[:-99] + bytes([content[-99] ^ 1]) + content[-98:],
        lambda content: content.replace(b"program 2", b"program 3", 1),
    ],
    ids=["empty", "truncated", "one bit", "another format"],
)
def test_a_damaged_file_is_replaced(tmp_path, builds, works, damage):
    assert works()
    (stored,) = tmp_path.iterdir()
    stored.write_bytes(damage(stored.read_bytes()))
    assert works() and works() and len(builds) == 2


def test_a_file_under_another_programs_name_is_not_run(context, tmp_path, works):
    cl.ProgramCache(context, tmp_path / "other").get_program(OTHER)
    assert works(tmp_path / "own")
    (other,), (own,) = (tmp_path.glob(f"{name}/*") for name in ("other", "own"))
    other.replace(own)
    assert works(tmp_path / "own")


def test_another_driver_builds_again(context, builds, works):
    updated = copy.copy(context)
    updated.device = copy.copy(context.device)
    updated.device.driver_version += ".1"
    assert works() and works(context=updated) and works() and len(builds) == 2


def test_a_folder_that_cannot_be_made(tmp_path, works):
    (tmp_path / "file").touch()
    assert works(tmp_path / "file/programs")


@pytest.mark.parametrize(
    ("call", "code"), [("pathlib.Path.mkdir", errno.EROFS), ("os.fsync", errno.ENOSPC)]
)
def test_a_read_only_or_full_disk(context, tmp_path, monkeypatch, builds, works, call, code):
    def refuse(*arguments, **options):
        raise OSError(code, os.strerror(code))

    assert works()
    before = list(tmp_path.iterdir())
    for name in (call, "os.utime"):
        monkeypatch.setattr(name, refuse)
    cl.ProgramCache(context, tmp_path).get_program(OTHER)
    assert works() and builds == [FILL, OTHER] and list(tmp_path.iterdir()) == before


def test_one_long_process_stays_within_the_bound(context, tmp_path, monkeypatch):
    """What is in use stays, and so do files that are not the cache's."""
    program = cl.CLProgram.from_source(context, FILL)
    monkeypatch.setattr(cl.CLProgram, "from_source", lambda *arguments: program)
    monkeypatch.setattr(cl.CLProgram, "from_binary", lambda *arguments: program)
    monkeypatch.setattr(cl.CLProgram, "binary", bytes(1000))
    monkeypatch.setattr(program_cache, "_MAX_BYTES_ON_DISK", 50_000)
    monkeypatch.setattr(program_cache, "_MAX_PROGRAMS_IN_MEMORY", 10)
    cache = cl.ProgramCache(context, tmp_path)
    cache.get_program("in use")
    (in_use,) = tmp_path.iterdir()
    notes, dead, live = (tmp_path / files.DRAFT_PATTERN.replace("*", n) for n in "abc")
    notes = notes.with_name("notes.bin")
    for path in (notes, dead, live):
        path.touch()
    for number in range(150):
        for path in {*tmp_path.iterdir()} - {live}:  # A minute passes.
            os.utime(path, (path.stat().st_mtime - 60,) * 2)
        cl.ProgramCache(context, tmp_path).get_program("in use")
        cache.get_program(str(number))
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 50_000
        assert in_use.exists()
    assert len(cache) == 10 and len(list(tmp_path.iterdir())) > 40
    assert (notes.exists(), dead.exists(), live.exists()) == (True, False, True)


def test_two_processes_fill_one_folder(tmp_path):
    code = f"{RELU}\nprint(flush=True)\ninput()\nrun_relu(cache_dir={str(tmp_path)!r})"
    with python(code) as first, python(code) as second:
        for process in (first, second):
            process.stdout.readline()
        for process in (first, second):
            print(file=process.stdin, flush=True)
        assert first.stdout.read() == second.stdout.read() == "[0.0, 2.0]\n"
    assert {path.suffix for path in (tmp_path / "programs").iterdir()} == {".bin"}


def test_no_cache_is_needed_and_nothing_is_unpickled(tmp_path):
    """This goes for pyopencl's and PoCL's caches too."""
    (home := tmp_path / "a file").touch()
    watch = "import sys; sys.addaudithook(lambda name, _: 'pickle' in name and print(name))"
    names = "HOME", "XDG_CACHE_HOME", "CL_DELEGATE_CACHE_DIR"
    variables = dict.fromkeys(names, str(home)) | {"POCL_CACHE_DIR": "", "TMPDIR": str(tmp_path)}
    assert run_python(f"{watch}{RELU}\nrun_relu()\nrun_relu()", **variables) == "[0.0, 2.0]\n" * 2
    assert not list(tmp_path.glob("cl-delegate*"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL and links")
def test_a_writer_that_dies_leaves_the_old_file(tmp_path):
    (target := tmp_path / "target").write_text("old")
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to(target)
    code = f"""
        import os, pathlib
        from cl_delegate import files
        with files.replacing(pathlib.Path({str(link)!r})) as file:
            file.write(b"half")
            file.flush()
            os.kill(os.getpid(), 9)"""
    with python(code) as writer:
        assert writer.wait() == -signal.SIGKILL
    assert target.read_text() == "old"
    with files.replacing(link) as file:
        file.write(b"new")
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o640)
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"), files.replacing(pipe):
        pass


def tuned(*keys):
    return TuningResults({str(key): {"variant": "naive", "tiling": {}} for key in keys})


@pytest.mark.skipif(sys.platform == "win32", reason="folders cannot be locked")
def test_tuners_that_finish_together_lose_nothing(tmp_path):
    path = tmp_path / "tuning.json"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: tuned(key).merge_into(path), range(40)))
    assert len(TuningResults.read(path).kernels) == 40


def test_tuning_results_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning_results, "_MAX_ENTRIES", 3)
    for keys in ("abc", "a", "d"):
        tuned(*keys).merge_into(tmp_path / "tuning.json")
    assert list(TuningResults.read(tmp_path / "tuning.json").kernels) == ["c", "a", "d"]


@pytest.mark.parametrize(
    "content",
    ["[" * 100_000, json.dumps({"format": 1, "kernels": {}, "models": {"m": {"chaining": "no"}}})],
    ids=["nested", "wrong type"],
)
def test_damaged_tuning_results_are_refused(tmp_path, content):
    (path := tmp_path / "tuning.json").write_text(content)
    with pytest.raises(cld.InputError, match="cannot use the tuning results"):
        TuningResults.read(path)
