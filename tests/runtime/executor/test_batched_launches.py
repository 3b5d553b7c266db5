"""Command buffers, and launches without events. CI runs this on drivers that have the first."""

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate import cl
from cl_delegate.driver import command_buffers, health
from cl_delegate.driver.command_buffers import CommandBuffer
from cl_delegate.driver.quirks import Quirks
from cl_delegate.runtime.executor import batched_launches
from cl_delegate.runtime.model import cached_contexts
from tests.support import assert_close, case, noise


def swaps(op, x):
    for _ in range(4):
        x = op("TRANSPOSE", op("SOFTMAX", x), [1, 0])
    return x


SUBJECT = case(swaps, (8, 8))


def check_runs(model):
    """Each run has other buffers, and some begin before the one before has ended."""
    subjects = [case(swaps, 9 * noise((8, 8), seed=seed)) for seed in range(4)]
    kept = [model.run(cld.tensor(s.inputs[0]), keep_on_gpu=True) for s in subjects]
    streamed = list(model.stream(s.inputs[0] for s in subjects))
    for subject, (tensor,), arrays in zip(subjects, kept, streamed, strict=True):
        for found in ([tensor.numpy()], arrays, model.run(*subject.inputs)):
            assert_close(found, subject.oracle())


@pytest.fixture
def replays(environment, monkeypatch):
    if command_buffers.EXTENSION not in environment.device.extensions:
        pytest.skip("the driver has no command buffers")
    assert batched_launches.may_record(environment)
    found, enqueue = [], CommandBuffer.enqueue

    def noting(self):
        found.append(enqueue(self))
        return found[-1]

    monkeypatch.setattr(CommandBuffer, "enqueue", noting)
    return found


def test_the_inner_launches_are_replayed(replays):
    check_runs(cld.load(SUBJECT.model, chaining=False))
    assert len(replays) == 12 and replays[0] and replays[-1]


def test_command_buffers_that_lose_their_order_are_not_used(environment, replays, monkeypatch):
    record = CommandBuffer.__init__
    monkeypatch.setattr(CommandBuffer, "__init__", lambda s, q, own: record(s, q, own[::-1]))
    other = cl.Environment(environment.device.handle)
    assert_close(cld.load(SUBJECT.model, other).run(*SUBJECT.inputs), SUBJECT.oracle())
    assert len(replays) == 1  # That of the test.


def test_command_buffers_that_doctor_saw_fail_are_not_used(replays, pretend):
    pretend(_failed_features=frozenset({health.COMMAND_BUFFERS}))
    cld.load(SUBJECT.model).run(*SUBJECT.inputs)
    assert not replays


@pytest.mark.parametrize(("every", "batches"), [(None, 1), (3, 6)])
def test_launches_without_events(pretend, monkeypatch, every, batches):
    pretend(extensions=frozenset(), platform_name="any", _quirks=Quirks(launches_per_flush=every))
    monkeypatch.setattr(batched_launches, "is_pocl_cpu", lambda handle: False)
    model = cld.load(SUBJECT.model, chaining=False, fusion=False, vendor_kernels=False)
    executable = cached_contexts(model)[0].executable
    assert (len(executable.kernels), len(executable._batches)) == (8, batches)
    check_runs(model)


def test_a_launch_that_fails_is_reported(environment):
    kernel = environment.program_cache.get_kernel("kernel void k(int a) {}", "k")
    kernel.set_argument(0, np.int32(0))
    launch = batched_launches.loader.launcher(
        environment.queue.handle, [(kernel.handle, (1 << 20,), (1 << 20,))]
    )
    with pytest.raises(Exception, match="INVALID_WORK"):
        launch()
