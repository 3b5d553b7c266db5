"""Threads, forks, leaks, and what a failure leaves behind."""

import contextlib
import ctypes
import gc
import itertools
import math
import os
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyopencl
import pytest
from ai_edge_litert.interpreter import Interpreter

import cl_delegate as cld
from cl_delegate import cl
from cl_delegate.runtime.executor import transfers
from tests.processes import needs_linux, python, run_python
from tests.runtime.samples import LARGE, SMALL, assert_same
from tests.support import assert_close, compile_case, load_compiled, noise
from tools.fuzz.corpus import own_models

pytestmark = pytest.mark.slow


def assert_the_next_model_runs():
    with cld.load(SMALL.model) as model:
        assert_close(model.run(*SMALL.inputs), SMALL.oracle())


def in_each_way(model, x):
    """Yields the outputs three times."""
    yield model.run(x)
    yield [tensor.numpy() for tensor in model.run(cld.tensor(x), keep_on_gpu=True)]
    yield list(model.stream([x, x]))[1]


@pytest.fixture(params=[False, True], ids=["copied", "shared memory"])
def _each_kind_of_transfer(request, environment, monkeypatch):
    monkeypatch.setattr(environment.device, "shares_host_memory", request.param)
    monkeypatch.setattr(transfers, "_PARALLEL_FROM", transfers._ZERO_COPY_FROM)


@pytest.fixture
def _no_collector():
    """Device memory must go with its last reference: the collector does not know its size."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("_each_kind_of_transfer")
@pytest.mark.parametrize("one_model", [True, False], ids=["one model", "a model each"])
@pytest.mark.parametrize("chaining", [False, True], ids=["alone", "chained"])
def test_eight_threads(one_model, chaining):
    shared = cld.load(LARGE.model, chaining=chaining)
    inputs = [noise(LARGE.inputs[0].shape, seed=seed) for seed in range(8)]
    wanted = [shared.run(x) for x in inputs]
    together = threading.Barrier(8)

    def work(x):
        together.wait()
        model = shared if one_model else cld.load(LARGE.model, chaining=chaining)
        results = [outputs for _ in range(5) for outputs in in_each_way(model, x)]
        assert_same([cld.negative(x)], [-x])
        cld.synchronize()
        return results

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(work, inputs))
    finally:
        sys.setswitchinterval(interval)
    for results, outputs in zip(found, wanted, strict=True):
        for result in results:
            assert_same(result, outputs)


FORKING = """
import os, signal
import cl_delegate as cld

def in_child(action):
    if not (child := os.fork()):
        signal.alarm(120)  # A hang then prints nothing.
        try:
            action()
            print("ran", flush=True)
        except cld.DeviceError as error:
            print("refused" if "'spawn'" in str(error) else error, flush=True)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
"""


@needs_linux
def test_use_of_the_device_after_a_fork_is_an_error():
    """The error also comes while another thread of the parent holds the locks."""
    code = """
from cl_delegate.runtime.eager import dispatch
from tests.runtime.test_long_service import SMALL, assert_the_next_model_runs
in_child(assert_the_next_model_runs)  # Importing does not open the driver.
model, (x,) = cld.load(SMALL.model), SMALL.inputs
tensor, environment = cld.tensor(x), cld.cl.Environment.shared()
with model._session.lock, dispatch._lock, environment.program_cache._lock:
    in_child(lambda: model.run(x))  # In a helper process.
    in_child(lambda: model.run(tensor, keep_on_gpu=True))
    in_child(lambda: next(model.stream([x])))
    in_child(lambda: cld.load(SMALL.model))
    in_child(lambda: tensor + tensor)
    in_child(lambda: environment.program_cache.get_program(""))
    in_child(tensor.numpy)
    in_child(cld.synchronize)
assert_the_next_model_runs()"""
    assert run_python(FORKING + code).split() == ["ran", "ran", *["refused"] * 7]


@needs_linux
def test_listing_the_devices_opens_the_driver_too():
    code = "cld.cl.CLDevice.all()\nin_child(lambda: cld.tensor([0.0] * 999).numpy())"
    assert run_python(FORKING + code) == "refused\n"


def handles(environment, expected=math.inf):
    """Each buffer, image, queue, program and event holds the context, on PoCL at least."""
    environment.queue.finish()
    for _ in range(100):
        time.sleep(0.02)  # The driver's threads let go late.
        if (count := environment.context.handle.reference_count) <= expected:
            break
    return count


def footprint(environment, expected_handles=math.inf):
    held = handles(environment, expected_handles)
    gc.collect()
    # Python keeps up to 4,096 names that were looked up, which looks like a slow leak.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    # Freed pages that malloc has kept would hide a leak of their size.
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "handles": held,
        "files": len(os.listdir("/proc/self/fd")),
        "Python objects": sys.getallocatedblocks(),
        "resident bytes": pages * os.sysconf("SC_PAGE_SIZE"),  # The CPU driver's memory too.
    }


def growth(environment, action, times):
    """What grew by more than the allocators' noise, after a warm-up."""
    noise = {"handles": 0, "files": 0, "Python objects": 40, "resident bytes": 8 << 20}
    for _ in range(max(20, times // 10)):
        action()
    before = footprint(environment)
    for _ in range(times):
        action()
    after = footprint(environment, before["handles"])
    return {k: after[k] - before[k] for k in noise if after[k] - before[k] > noise[k]}


@needs_linux
@pytest.mark.usefixtures("_no_collector")
class TestNothingLeaks:
    @pytest.mark.usefixtures("_each_kind_of_transfer")
    def test_ten_thousand_runs(self, environment):
        small, large = cld.load(SMALL.model), cld.load(LARGE.model)

        def twenty_runs():
            for _ in range(4):
                list(in_each_way(small, *SMALL.inputs))
            list(in_each_way(large, *LARGE.inputs))

        assert growth(environment, twenty_runs, 500) == {}

    @pytest.mark.usefixtures("_each_kind_of_transfer")
    def test_two_hundred_loads(self, environment):
        closes = itertools.cycle([True, False])

        def load_and_run():
            model = cld.load(LARGE.model)
            model.run(*LARGE.inputs)
            if next(closes):
                model.close()

        assert growth(environment, load_and_run, 200) == {}

    @pytest.mark.parametrize("name", ["WHILE", "CALL_ONCE", "UNIDIRECTIONAL_SEQUENCE_LSTM"])
    def test_state_and_control_flow(self, environment, name):
        content = own_models()[name]
        kept = cld.load(content)
        inputs = [np.ones(info.shape, info.dtype) for info in kept.inputs]

        def run_and_load():
            kept.run(*inputs)
            cld.load(content).run(*inputs)

        assert growth(environment, run_and_load, 50) == {}

    def test_delegates_and_eager_operators(self, environment):
        def delegate_and_run():
            delegates = [cld.GpuDelegate()]
            interpreter = Interpreter(model_content=SMALL.model, experimental_delegates=delegates)
            interpreter.allocate_tensors()
            interpreter.invoke()
            cld.negative(*SMALL.inputs).numpy()

        assert growth(environment, delegate_and_run, 50) == {}

    def test_a_planted_leak_is_seen(self, environment):
        if environment.device.is_gpu:
            pytest.skip("a GPU's memory does not show in the process")
        kept, data = [], np.ones(1 << 16, np.float32)
        grown = growth(environment, lambda: kept.append(cld.tensor(data)), 200)
        assert grown.keys() == {"handles", "Python objects", "resident bytes"}

    def test_a_plan_keeps_no_weights_on_the_host(self, environment):
        compiled = compile_case(SMALL)
        packed = [weakref.ref(array) for step in compiled.steps for array in step.packed.values()]
        context = load_compiled(compiled)
        del compiled
        assert packed and not any(array() is not None for array in packed)
        assert_close(context.run(SMALL.inputs), SMALL.oracle())

    def test_closing_frees_at_once(self, environment):
        assert_the_next_model_runs()
        before = handles(environment)
        with cld.load(SMALL.model) as model:
            list(in_each_way(model, *SMALL.inputs))
        assert handles(environment, before) <= before


@contextlib.contextmanager
def failing_allocation(monkeypatch, number):
    """The driver refuses its allocation of that number, as one that has no memory left."""
    real, calls = pyopencl.Buffer, itertools.count()

    def allocate(*arguments, **options):
        if next(calls) == number:
            code = pyopencl.status_code.MEM_OBJECT_ALLOCATION_FAILURE
            raise pyopencl.MemoryError(pyopencl._cl._ErrorRecord("clCreateBuffer", code, ""))
        return real(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(pyopencl, "Buffer", allocate)
        yield


@needs_linux
@pytest.mark.usefixtures("_no_collector")
@pytest.mark.parametrize("name", ["network", "WHILE"])
def test_a_load_without_memory_holds_none_while_its_error_is_handled(
    environment, monkeypatch, name
):
    cld.load(own_models()[name])  # Its programs stay, and count as handles.
    assert_the_next_model_runs()
    before = handles(environment)
    for number in itertools.count():
        try:
            with failing_allocation(monkeypatch, number):
                cld.load(own_models()[name])
            break
        except cld.DeviceError as error:
            assert "MEM_OBJECT_ALLOCATION_FAILURE" in str(error)
            assert handles(environment, before) <= before
            assert_the_next_model_runs()
    assert number >= 4  # The input, the outputs, the arena and the weights.


@pytest.mark.usefixtures("_each_kind_of_transfer")
def test_a_run_without_memory_spoils_no_later_one(monkeypatch):
    (x,), wanted = LARGE.inputs, cld.load(LARGE.model).run(*LARGE.inputs)
    for number in itertools.count():
        model = cld.load(LARGE.model)
        try:
            with failing_allocation(monkeypatch, number):
                list(in_each_way(model, -x))
            break
        except cld.DeviceError:
            for outputs in in_each_way(model, x):
                assert_same(outputs, wanted)
    assert number >= 6


def test_a_model_larger_than_the_device(pretend):
    pretend(global_memory_size=300_000)
    with pytest.raises(cld.DeviceError, match="has 300,000"):
        cld.load(LARGE.model)
    assert_the_next_model_runs()


def test_a_failed_build_is_not_remembered(environment, monkeypatch):
    monkeypatch.setattr(environment, "program_cache", cl.ProgramCache(environment.context))
    build = cl.CLProgram.from_source
    with monkeypatch.context() as patch, pytest.raises(cld.DeviceError, match="failed to build"):
        patch.setattr(cl.CLProgram, "from_source", lambda c, source, o: build(c, source + "}", o))
        cld.load(SMALL.model)
    assert_the_next_model_runs()


def is_interrupted(action, moment):
    """Raises KeyboardInterrupt where Python would look for a signal for the `moment`-th time."""
    moments, package = itertools.count(), os.path.dirname(cld.__file__)

    def watch(frame, event, argument):
        is_moment = event in ("call", "c_return") and frame.f_code.co_filename.startswith(package)
        if is_moment and next(moments) == moment:
            raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        action()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(moments) > moment


# An interrupt that meets the end of a discarded generator is reported, and lost.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
class TestCtrlC:
    @pytest.mark.usefixtures("_each_kind_of_transfer")
    def test_at_every_moment_of_a_run(self):
        model, (x,) = cld.load(LARGE.model, chaining=True), LARGE.inputs
        wanted, moment = model.run(x), 0
        while is_interrupted(lambda: list(in_each_way(model, -x)), moment):
            assert_same(model.run(x), wanted)
            moment += 1
        assert moment > 100
        for outputs in in_each_way(model, x):
            assert_same(outputs, wanted)

    def test_throughout_a_load(self):
        assert_the_next_model_runs()
        moment = 0
        while is_interrupted(lambda: cld.load(SMALL.model), moment):
            assert_the_next_model_runs()
            moment += 1 + moment // 25
        assert moment > 1000

    @needs_linux
    def test_from_the_keyboard(self):
        """The driver's compiler installs signal handlers of its own."""
        code = """
            import signal
            signal.signal(signal.SIGINT, signal.default_int_handler)
            from tests.runtime.test_long_service import *
            for _ in range(3):
                model = cld.load(LARGE.model)
                model.run(*LARGE.inputs)
                try:
                    print("running", flush=True)
                    while True:
                        model.run(*LARGE.inputs)
                except KeyboardInterrupt:
                    assert_close(model.run(*LARGE.inputs), LARGE.oracle())
                    assert_the_next_model_runs()"""
        with python(code) as process:
            for _ in range(3):
                assert process.stdout.readline() == "running\n"
                process.send_signal(signal.SIGINT)
            assert process.wait() == 0
