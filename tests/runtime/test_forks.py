"""Workers that fork after their parent has used the driver."""

import pytest

from tests.processes import needs_linux, run_python

pytestmark = [needs_linux, pytest.mark.slow]

PRELUDE = """
import multiprocessing, os, signal, sys
import numpy as np
import cl_delegate as cld
from tests.delegate.samples import LARGE
from tests.entrances import interpreter_of, run
from tests.runtime.variables import SHAPE, assign, initialized, read

# So that tensors move to pinned memory, as on a discrete GPU.
cld.cl.Environment.shared().device.shares_host_memory = False

def in_worker(action):
    worker = multiprocessing.get_context("fork").Process(target=action, daemon=True)
    worker.start()
    worker.join(300)
    assert worker.exitcode == 0, worker.exitcode

def full(number, size=40_000):
    return np.full(size, number, np.float32)
"""


def test_every_entrance_runs_in_a_fork_and_leaves_the_parent_alone(tmp_path):
    code = f"""
path = {str(tmp_path / "model.tflite")!r}
open(path, "wb").write(LARGE.model)
models = [cld.load(path), cld.load(path)]  # The second comes from a stored plan.
interpreters = [cld.Interpreter(path), interpreter_of(LARGE.model, cld.GpuDelegate())]
for interpreter in interpreters:
    for number in range(3):
        run(interpreter, [full(number)])
    interpreter.set_tensor(0, full(3))
    interpreter.invoke()

(held,) = models[0].run(full(8))

def check_the_inherited_tensors():
    assert (held == -8).all()
    for interpreter in interpreters:
        assert (interpreter.get_tensor(0) == 3).all() and (interpreter.get_tensor(1) == -3).all()

def work():
    check_the_inherited_tensors()
    for model in models:
        with model:
            out = [full(0)]
            assert model.run(full(5), out=out)[0] is out[0] and (out[0] == -5).all()
    for interpreter in (*interpreters, cld.Interpreter(path)):
        for size in (40_000, 7):
            assert run(interpreter, [full(6, size)])[0].tolist() == [-6] * size

in_worker(work)
check_the_inherited_tensors()
assert (models[0].run(full(1))[0] == -1).all()
"""
    run_python(PRELUDE + code)


def test_state_in_a_fork_and_an_ordinary_exit():
    code = """
b = initialized()
assign(b, b.op("ADD", read(b), b.input(SHAPE)))
content = b.build(b.op("NEG", read(b)))
fresh, used = cld.load(content), cld.load(content)
used.run(full(2, SHAPE))
if not (child := os.fork()):
    signal.alarm(300)
    totals = [fresh.run(full(2, SHAPE))[0][0, 0] for _ in range(2)]
    fresh.reset_state()
    print(*totals, fresh.run(full(4, SHAPE))[0][0, 0])
    try:
        used.run(full(2, SHAPE))
    except cld.DeviceError as error:
        print("is lost" in str(error) and "'spawn'" in str(error))
    sys.exit(7)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), used.run(full(2, SHAPE))[0][0, 0])
"""
    assert run_python(PRELUDE + code).split() == ["-3.0", "-5.0", "-5.0", "True", "7", "-5.0"]


def test_a_child_releases_nothing_and_the_parent_overwrites_nothing():
    """A GPU's pinned memory may be shared with the child, and releasing it is a driver call."""
    code = """
import gc, weakref
from cl_delegate.driver import forks
model, interpreter = cld.load(LARGE.model), cld.Interpreter(model_content=LARGE.model)
for number in range(2):
    run(interpreter, [full(number)])
(result,) = model.run(full(1))
address, kept = result.ctypes.data, list(map(weakref.ref, forks._kept.values()))

def work():
    assert interpreter._main._arrays[0].flags.owndata
    globals().update(model=None, interpreter=None, result=None)
    gc.collect()
    assert len(kept) > 4 and all(item() is not None for item in kept)

assert not interpreter._main._arrays[0].flags.owndata
in_worker(work)
(block,) = model._latest[2].home.downloader._blocks
del result
assert block.ctypes.data == address != model.run(full(2))[0].ctypes.data
"""
    run_python(PRELUDE + code)
