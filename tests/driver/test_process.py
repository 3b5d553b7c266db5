"""The process's exit, signals, memory limit and terminal, and calls that interrupt other calls."""

import itertools
import os
import signal
import subprocess
import sys
import textwrap
import threading
import weakref

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate import cl
from cl_delegate.driver import process
from cl_delegate.driver.pocl import is_pocl_cpu
from tests.processes import needs_linux
from tests.runtime.samples import SMALL, assert_same
from tools.fuzz.corpus import own_models

pytestmark = pytest.mark.slow  # Most of these tests start a process.

PRELUDE = """
import atexit, itertools, logging, os, signal, threading, time, warnings
import numpy as np
import cl_delegate as cld
logging.getLogger("cl_delegate").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", "cl-delegate runs on the CPU")
def negation(*shape):
    builder = cld.ModelBuilder()
    return builder.build(builder.op("NEG", builder.input(shape)))
x = np.ones((512, 512), np.float32)
"""


def output_of(code, **variables):
    """The process must end with 0, and write nothing to its terminal's stderr."""
    result = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=100,
        start_new_session=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.fixture
def cold(tmp_path):
    return {"POCL_CACHE_DIR": str(tmp_path), "CL_DELEGATE_CACHE_DIR": str(tmp_path)}


DELEGATED = """from ai_edge_litert.interpreter import Interpreter
delegates = [cld.GpuDelegate()]
interpreter = Interpreter(model_content=negation(512, 512), experimental_delegates=delegates)
interpreter.allocate_tensors()"""
LOADED = "model = cld.load(negation(512, 512))"
ACTIVITIES = {
    "run": (LOADED, "model.run(x)"),
    "resident run": (LOADED, "model.run(x, keep_on_gpu=True); cld.synchronize()"),
    "stream": (f"{LOADED}; results = model.stream(itertools.repeat(x))", "next(results)"),
    "load": ("", "cld.load(negation(n + 5), bake_sizes=True)"),
    "first run": ("", "cld.load(negation(n + 5), bake_sizes=True).run(x.ravel()[: n + 5])"),
    "eager": ("t = cld.tensor(x)", "t + t"),
    "numpy": ("t = cld.tensor(x)", "t.numpy()"),
    "delegate": (DELEGATED, "interpreter.invoke()"),
}


def in_daemon_thread(activity):
    setup, step = ACTIVITIES[activity]
    return f"""{setup}
stop, is_busy = threading.Event(), threading.Event()
def work():
    for n in itertools.count():
        {step}
        is_busy.set()
        if stop.is_set():
            break
thread = threading.Thread(target=work, daemon=True)
thread.start()
is_busy.wait()
time.sleep(0.05)
"""


@pytest.mark.parametrize("activity", ACTIVITIES)
def test_exit_while_a_daemon_thread_works(activity, cold):
    output_of(in_daemon_thread(activity), **cold)


def test_exit_while_the_driver_compiles_for_a_queued_run(cold):
    output_of(f"{LOADED}; model.run(cld.tensor(x), keep_on_gpu=True)", **cold)


def test_an_early_exit_handler_can_still_join_a_daemon_thread_and_run():
    handler = "atexit.register(lambda: (stop.set(), thread.join(), print(model.run(x)[0][0, 0])))\n"
    assert output_of(handler + in_daemon_thread("run")) == "-1.0\n"


def test_exit_gives_up_on_a_queue_that_never_moves():
    code = """
        import pyopencl
        from cl_delegate.driver import shutdown
        shutdown._EXIT_TIMEOUT_SECONDS = 0.2
        t = cld.add(x, x)  # Making its plan waits for the queue.
        queue = t.data_to_gpu().queue
        pyopencl.enqueue_barrier(queue, wait_for=[gate := pyopencl.UserEvent(queue.context)])
        t + t
        threading.Thread(target=cld.synchronize, daemon=True).start()"""
    output_of(code)


def test_a_thread_that_outlives_the_main_one_needs_no_pool():
    code = """
        from cl_delegate.runtime.executor import transfers
        from cl_delegate.runtime.plans import building
        import dataclasses
        device = cld.cl.Environment.shared().device
        device.shares_host_memory, transfers._PARALLEL_FROM = False, 1
        device._quirks = dataclasses.replace(device._quirks, builds_in_parallel=True)
        builder = cld.ModelBuilder()
        content = builder.build(builder.op("ABS", builder.op("NEG", builder.input(x.shape))))
        def work():
            threading.main_thread().join()
            print(cld.load(content, fusion=False, chaining=False).run(2 * x)[0].min())
        threading.Thread(target=work).start()"""
    assert output_of(code) == "2.0\n"


def interrupted_by(handler, action, moment):
    """Calls `handler` where Python would look for a signal for the `moment`-th time."""
    moments, package = itertools.count(), os.path.dirname(cld.__file__)

    def watch(frame, event, argument):
        is_moment = event in ("call", "c_return") and frame.f_code.co_filename.startswith(package)
        if is_moment and next(moments) == moment:
            handler()

    sys.setprofile(watch)
    try:
        result = action()
    finally:
        sys.setprofile(None)
    return result, next(moments) > moment


@pytest.mark.parametrize("name", ["network", "WHILE"])
def test_a_handler_may_close_the_model_at_any_moment_of_a_run(name):
    content, finished, moment = own_models()[name], 0, 0
    inputs = [np.ones(info.shape, info.dtype) for info in cld.load(content).inputs]
    wanted, was_reached = cld.load(content).run(*inputs), True
    while was_reached:
        model = cld.load(content)
        plan = weakref.ref(next(iter(model._session.plans.segments.values())).context)
        try:
            found, was_reached = interrupted_by(model.close, lambda m=model: m.run(*inputs), moment)
        except cld.InputError as error:
            assert "closed" in str(error)
        else:
            assert_same(found, wanted)
            finished += was_reached
        assert (plan() is None) == was_reached
        moment += 1 + moment // 4
    assert finished > 3


def test_a_handler_may_do_anything_else_or_is_refused():
    model, other, (x,) = cld.load(SMALL.model), cld.load(SMALL.model), SMALL.inputs
    wanted, refusals = model.run(x), []

    def handler():
        assert_same(other.run(x), wanted)
        assert_same([cld.negative(2 * x)], [-2 * x])
        for call in (model.reset_state, lambda: model.run(-x), lambda: list(model.stream([-x]))):
            try:
                call()
            except cld.InputError as error:
                refusals.append(str(error))

    def action():
        return [*model.run(x), cld.negative(x), *cld.load(SMALL.model).run(x)]

    moment, was_reached = 0, True
    while was_reached:
        found, was_reached = interrupted_by(handler, action, moment)
        assert_same(found, [*wanted, -x, *wanted])
        moment += 1 + moment // 30
    assert refusals and all("signal handler" in refusal for refusal in refusals)


def test_a_load_may_interrupt_a_build(environment, monkeypatch):
    own, build, inner = cl.Environment(environment.device), cl.CLProgram.from_source, []
    own.program_cache = cl.ProgramCache(own.context)

    def interrupted(*arguments):
        monkeypatch.undo()
        inner.extend(cld.load(SMALL.model, own).run(*SMALL.inputs))
        return build(*arguments)

    monkeypatch.setattr(cl.CLProgram, "from_source", interrupted)
    assert_same(cld.load(SMALL.model, own).run(*SMALL.inputs), inner)


def test_close_leaves_the_freeing_to_a_run_in_another_thread():
    builder, models = cld.ModelBuilder(), []

    def close_from_another_thread(done, total):
        for model in models:
            thread = threading.Thread(target=model.close)
            thread.start()
            thread.join()

    content = builder.build(builder.op("NEG", builder.input((None,))))
    models.append(cld.load(content, on_progress=close_from_another_thread))
    assert models[0].run(np.ones(3, np.float32))[0].tolist() == [-1] * 3
    assert not models[0]._session.plans.segments


@needs_linux
def test_what_exceeds_a_memory_limit_is_a_device_error(environment):
    if not is_pocl_cpu(environment.device.handle):
        pytest.skip("another driver's memory need not count against the process's limit")
    code = """
        import resource
        def outer_sum(reduced=False, **options):
            builder = cld.ModelBuilder()
            y = builder.op("ADD", builder.input((None, 1)), builder.input((1, None)))
            y = builder.op("SUM", y, [1]) if reduced else y
            return cld.load(builder.build(y), fusion=False, **options)
        def sides(n):
            return np.ones((n, 1), np.float32), np.ones((1, n), np.float32)
        plain, reducing, negating = outer_sum(), outer_sum(True), cld.load(negation(None))
        builder = cld.ModelBuilder()
        weights = np.ones(3 << 22, np.float32)
        heavy = builder.build(builder.op("ADD", builder.input((1,)), weights))
        large = np.ones(1 << 26, np.float32)
        resident, context = cld.tensor(large), cld.cl.Environment.shared().context
        def still_works():
            assert (plain.run(*sides(64))[0] == 2).all()
            assert (reducing.run(*sides(64))[0] == 128).all()
            assert negating.run(large[:5])[0].sum() == -5 and cld.add(*sides(64)).numpy().all()
        still_works()
        plain.run(*sides(4000))  # Its plan fits, and a further result will not.
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (40 << 20),) * 2)
        for name, action in {
            "outputs": lambda: plain.run(*sides(8000)),
            "result": lambda: plain.run(*sides(4000)),
            "resident": lambda: plain.run(*sides(4000), keep_on_gpu=True),
            "stream": lambda: list(plain.stream([sides(4000)])),
            "arena": lambda: reducing.run(*sides(8000)),
            "input": lambda: negating.run(large),
            "strided": lambda: negating.run(large[::2]),
            "constants": lambda: cld.load(heavy),
            "eager": lambda: cld.add(*sides(8000)),
            "tensor": lambda: cld.tensor(large),
            "numpy": resident.numpy,
            "image": lambda: cld.cl.Texture2D(context, 4096, 4096),
            "buffer": lambda: cld.cl.Buffer(context, 1 << 28),
        }.items():
            try:
                action()
                print(name, "fits")
            except cld.DeviceError:
                still_works()"""
    # Without a single arena, malloc has reserved room that the limit does not see.
    assert output_of(code, MALLOC_ARENA_MAX="1") == ""


@needs_linux
@pytest.mark.parametrize("start", ["cld.load(negation(5)).run(x[0, :5])", "cld.abs(x).numpy()"])
def test_the_process_keeps_its_signal_handlers(start, cold):
    code = f"""
        from cl_delegate.driver import process
        numbers = signal.valid_signals() & set(range(32)) - {{signal.SIGFPE}}
        def state():
            handlers = [process._signal_action(number)[0] for number in numbers]
            return handlers, signal.pthread_sigmask(signal.SIG_BLOCK, [])
        signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
        before = state()
        {start}
        signal.raise_signal(signal.SIGUSR1)
        print(state() == before)"""
    assert output_of(code, **cold) == "handled\nTrue\n"


@needs_linux
def test_a_handler_that_the_program_sets_during_a_build_stays():
    seen, before = [], signal.getsignal(signal.SIGUSR2)
    try:
        process.keeping_signal_handlers(
            lambda: signal.signal(signal.SIGUSR2, lambda *_: seen.append(True))
        )
        signal.raise_signal(signal.SIGUSR2)
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert seen


@needs_linux
@pytest.mark.parametrize("stores_binaries", [False, True])
def test_signals_to_the_process_group_spare_the_linker(cold, tmp_path, stores_binaries):
    code = f"""
        numbers = [signal.SIGINT, signal.SIGHUP, signal.SIGTERM]
        for number in numbers:
            signal.signal(number, lambda *_: None)
        cld.cl.Environment.shared()
        done = threading.Event()
        def send():
            for number in itertools.cycle(numbers):
                if done.wait(0.002):
                    break
                os.killpg(os.getpid(), number)
        (sender := threading.Thread(target=send, daemon=True)).start()
        model = cld.load(negation(7), cache_dir={str(tmp_path) if stores_binaries else None!r})
        print(model.run(x[0, :7])[0].sum())
        done.set(), sender.join()"""
    assert output_of(code, **cold) == "-7.0\n"


def test_no_compiler_warning_reaches_the_terminal(cold):
    code = """
        source = '''
        #warning of the preprocessor
        x == y;
        float4 value = args.src0.Read(x, y, s, b);
        #pragma unroll
        for (int i = 1; i < value.x; i *= 3) value.y += 1;
        args.dst.Write(value, x, y, s, b);'''
        cld.register_operator("Noisy", source=source, shape_rule=lambda shapes, _: shapes[0])
        builder = cld.ModelBuilder()
        model = cld.load(builder.build(builder.op("Noisy", builder.input((1, 4)))))
        print(model.run(x[:1, :4])[0].sum())"""
    assert output_of(code, **cold) == "4.0\n"
