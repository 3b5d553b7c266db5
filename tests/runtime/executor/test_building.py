"""The programs of a plan are built in several threads, where the driver is known to allow it."""

import dataclasses
import os
import threading
import warnings

import pytest

import cl_delegate as cld
from cl_delegate import cl
from cl_delegate.diagnostics import dump
from cl_delegate.driver import builds
from cl_delegate.tflite.reader import read_network
from tests.support import assert_close, case


def describe(op, x):
    pooled = op("MAX_POOL_2D", op("SOFTMAX", x), filter_width=2, filter_height=2)
    return op("MEAN", op("SOFTMAX", pooled), [1])


SUBJECT = case(describe, (1, 4, 4, 8))


def environment_that(environment, monkeypatch, *, builds_in_parallel):
    device = cl.CLDevice(environment.device.handle)
    device._quirks = dataclasses.replace(device._quirks, builds_in_parallel=builds_in_parallel)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    return cl.Environment(device)


def watch_builds(monkeypatch, before):
    """The driver itself still gets one at a time."""
    build, lock = cl.CLProgram.from_source, threading.Lock()

    def watched(context, source, options):
        source = before(source)
        with lock:
            return build(context, source, options)

    monkeypatch.setattr(cl.CLProgram, "from_source", watched)


def test_builds_overlap_and_none_is_repeated(environment, monkeypatch, tmp_path):
    own = environment_that(environment, monkeypatch, builds_in_parallel=True)
    all_three, sources, progress = threading.Barrier(3, timeout=60), [], []

    def meet(source):
        sources.append(source)
        all_three.wait()
        return source

    watch_builds(monkeypatch, meet)
    model = cld.load(
        SUBJECT.model,
        own,
        chaining=False,
        bake_sizes=False,
        cache_dir=tmp_path,
        on_progress=lambda done, total: progress.append((done, threading.current_thread())),
    )
    assert_close(model.run(*SUBJECT.inputs), SUBJECT.oracle())
    assert (model.plan.launches, len(sources)) == (4, 3)
    assert progress == [(done, threading.current_thread()) for done in range(5)]


def test_other_drivers_build_in_the_callers_thread(environment, monkeypatch, tmp_path):
    own, threads = environment_that(environment, monkeypatch, builds_in_parallel=False), set()
    watch_builds(monkeypatch, lambda source: threads.add(threading.current_thread()) or source)
    cld.load(SUBJECT.model, own, chaining=False, cache_dir=tmp_path)
    assert threads == {threading.current_thread()}


def test_a_failure_names_its_own_program_and_leaves_no_thread(environment, monkeypatch, tmp_path):
    own = environment_that(environment, monkeypatch, builds_in_parallel=True)
    watch_builds(monkeypatch, lambda source: source + "}" * ("pool_kernel" in source))
    with pytest.raises(cld.DeviceError, match="failed to build"):
        cld.load(SUBJECT.model, own, chaining=False, cache_dir=tmp_path)
    assert not [t for t in threading.enumerate() if t.name.startswith("cl-delegate-build")]
    graph = read_network(SUBJECT.model).graphs[0]
    (failed,) = dump.collect(graph, own, cld.Options(chaining=False))
    assert "pool_kernel" in failed.source and failed.program is None


def test_a_build_keeps_the_warning_filters_that_are_added_meanwhile():
    before = list(warnings.filters)
    with builds._without_compiler_warnings():
        assert warnings.filters != before
        warnings.filterwarnings("ignore", "from the application")
    assert warnings.filters.pop(0)[1].pattern == "from the application"
    assert warnings.filters == before
