"""One fuzzing trial, which loads a model as a user would and reports any fault."""

import dataclasses
import random
import resource
import signal
import traceback
import warnings
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

import cl_delegate as cld
from cl_delegate import cl
from cl_delegate.compiler.control_flow.shape_inference import static_segments
from cl_delegate.compiler.pipeline import compile_graph
from cl_delegate.tflite.reader import read_network
from tools.fuzz.mutations import MARK
from tools.simulator import run_apart

# The limit is on this process's CPU time, so that a busy machine changes nothing.
MAX_SECONDS = 20
MAX_BYTES = 2 << 30
_MAX_SIMULATED_ELEMENTS = 4096
_PACKAGE = str(Path(cld.__file__).parent)


class Hang(BaseException):
    pass


def limit_this_process(device_bytes: int = MAX_BYTES // 4) -> None:
    """Limit this process's memory, and install the handler for timeouts. This needs Linux."""

    def give_up(*_):
        raise Hang(f"it took over {MAX_SECONDS} s")

    environment = cl.Environment.shared()
    assert environment.supported_storages and environment.device.supports_int64  # Probe now.
    # A CPU device's buffers count as this process's memory, and a model may fill its device.
    limits = environment.device.limits
    environment.device.limits = dataclasses.replace(limits, global_memory_size=device_bytes)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + MAX_BYTES,) * 2)
    signal.signal(signal.SIGPROF, give_up)


def verdict(action, *arguments) -> tuple[str, str]:
    """Run an action. Return "loaded", "refused" or a fault's type and place, and the message."""
    signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
    signal.setitimer(signal.ITIMER_VIRTUAL, 3 * MAX_SECONDS)  # Ends a hang outside Python.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)  # numpy warns of overflows and NaN.
            try:
                action(*arguments)
            except cld.Error as error:
                if isinstance(error.__context__, MemoryError):
                    raise error.__context__ from None
                assert str(error).replace("\n  ", "").isprintable(), "control codes in a message"
                return "refused", str(error)
    except (Exception, Hang) as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = next((f for f in reversed(frames) if f.filename.startswith(_PACKAGE)), frames[-1])
        place = f"{last.filename.removeprefix(_PACKAGE + '/')}:{last.lineno}"
        return f"{type(error).__name__} at {place}", ascii(str(error))[:300]
    finally:
        for timer in (signal.ITIMER_PROF, signal.ITIMER_VIRTUAL):
            signal.setitimer(timer, 0)
    return "loaded", ""


def _unbuilt_kernel(cache, source, name, options=()):
    assert MARK not in source, "a model's text in a kernel's source"
    return SimpleNamespace(handle=None, max_work_group_size=1 << 30, set_argument=lambda *_: None)


def _options(chance: random.Random) -> dict:
    return {
        "precision": chance.choice(("f32", "f32", "f32_f16")),
        "storage": chance.choice((None,) * 12 + tuple(cld.TensorStorageType)),
        "bake_sizes": chance.random() < 0.5,
        "chaining": False,
        "use_tuning": False,
    }


def load_unbuilt(model: bytes, chance: random.Random) -> None:
    """Do all of `load` except the driver's builds, for a CPU, a GPU or an NVIDIA GPU."""
    device, kind = cl.Environment.shared().device, chance.randrange(3)
    with (
        mock.patch.object(cl.ProgramCache, "get_kernel", _unbuilt_kernel),
        mock.patch.dict(vars(device), is_gpu=kind > 0, supports_ptx=kind > 1),
        mock.patch("cl_delegate.runtime.executor.inference_context.Channel"),
        mock.patch("cl_delegate.runtime.executor.executable.batches_of", return_value=[]),
        cld.load(model, **_options(chance)) as loaded,
    ):
        assert str(loaded.plan).replace("\n", "").isprintable(), "control codes in a plan"


def simulate(model: bytes, chance: random.Random) -> None:
    """Run the model's small graphs on extreme data, for Oclgrind to check their accesses."""
    options = cld.Options(**_options(chance) | {"bake_sizes": False})
    for graph in static_segments(read_network(model).graphs[0]):
        shapes = [value.shape for value in graph.inputs]
        compiled = compile_graph(graph, shapes, cl.Environment.shared(), options)
        values = [*graph.inputs, *(value for step in compiled.steps for value in step.values)]
        if max((value.size for value in values), default=0) <= _MAX_SIMULATED_ELEMENTS:
            run_apart(compiled, [_hostile_data(value, chance) for value in graph.inputs])


def _hostile_data(value, chance: random.Random):
    generator = np.random.default_rng(chance.getrandbits(32))
    if value.dtype.kind == "f":
        numbers = [0, 1, -1, 0.5, 7, -3, 1e30, -1e30, np.inf, -np.inf, np.nan]
    else:
        numbers = [0, 1, 2, 3, -1, -2, 7, 8, 9, 127, -128, 2**31 - 1, -(2**31), 2**32, -(2**63)]
    with np.errstate(all="ignore"):
        return np.asarray(generator.choice(numbers, value.shape)).astype(value.dtype)
