"""Queued commands keep what they use, and no host memory backs two zero-copy buffers."""

import contextlib
import threading
import weakref

import numpy as np
import pyopencl
import pytest

import cl_delegate as cld
from cl_delegate import cl
from cl_delegate.driver import lifetime
from cl_delegate.runtime.eager import dispatch
from cl_delegate.runtime.executor import host_memory
from cl_delegate.runtime.tensor_copies import convert_storage
from tests.support import STORAGES, case, noise

SHAPE = (2, 5, 3, 4)
OVER_HOST_ARRAY = pyopencl.mem_flags.READ_WRITE | pyopencl.mem_flags.USE_HOST_PTR


@contextlib.contextmanager
def held_up(environment):
    """Nothing that the block enqueues starts before memory that it freed has been used again."""
    environment.queue.finish()
    gate = pyopencl.UserEvent(environment.context.handle)
    pyopencl.enqueue_barrier(environment.queue.handle, wait_for=[gate])
    try:
        yield
        _others = [
            cl.Buffer.from_data(environment.context, noise(SHAPE, seed=9)) for _ in range(16)
        ]
    finally:
        gate.set_status(pyopencl.command_execution_status.COMPLETE)
    environment.queue.finish()


def aligned(array):
    memory = np.empty(array.nbytes + 4096, np.uint8)
    copy = memory[-memory.ctypes.data % 4096 :][: array.nbytes].view(array.dtype)
    copy[...] = array.ravel()
    return copy.reshape(array.shape)


@pytest.mark.parametrize("storage", STORAGES)
def test_an_operand_may_be_dropped_while_its_kernel_waits(environment, storage):
    x = noise(SHAPE)
    cld.negative(cld.tensor(x, storage)).numpy()
    for _ in range(5):
        operands = [cld.tensor(x, storage)]
        with held_up(environment):
            result = cld.negative(operands.pop())
        np.testing.assert_array_equal(result.numpy(), -x)


@pytest.mark.parametrize("storage", STORAGES)
def test_a_model_may_be_closed_while_its_run_waits(environment, storage):
    subject = case(lambda op, x: op("ABS", op("NEG", op("NEG", x))), SHAPE)
    for _ in range(5):
        model, x = cld.load(subject.model, storage=storage, fusion=False), cld.tensor(noise(SHAPE))
        executable = weakref.ref(model._latest[2].executable)
        with held_up(environment):
            (result,) = model.run(x, keep_on_gpu=True)
            model.close()
            assert executable() is not None
        assert executable() is None
        np.testing.assert_array_equal(result.numpy(), np.abs(x.numpy()))


def test_an_eager_plan_may_be_evicted_while_its_run_waits(environment, monkeypatch):
    monkeypatch.setattr(dispatch, "_plans", type(dispatch._plans)())
    x = cld.tensor(noise(SHAPE))
    cld.abs(x), cld.negative(x)  # Making a plan waits for the queue.
    executable = weakref.ref(list(dispatch._plans.values())[1].executable)
    with held_up(environment):
        result = cld.negative(x)
        monkeypatch.setattr(dispatch, "_MAX_PLANS", 1)
        cld.abs(x)
        assert executable() is not None
    assert executable() is None
    np.testing.assert_array_equal(result.numpy(), -noise(SHAPE))


def test_an_image_may_be_released_after_its_dispatch(environment):
    context, x = environment.context, noise(SHAPE)
    result = cl.Tensor(context, cl.TensorDescriptor("float32", "BUFFER", SHAPE))
    for _ in range(10):
        source = cl.Tensor(context, cl.TensorDescriptor("float32", "IMAGE_BUFFER", SHAPE, data=x))
        with held_up(environment):
            convert_storage(environment, source, result)
            source.release()
        np.testing.assert_array_equal(result.read_data(environment.queue), x)


@pytest.mark.parametrize("size", [256, 1024], ids=["a part", "all of it"])
@pytest.mark.parametrize("reader", ["an operator", "the user's kernel"])
def test_a_host_array_outlives_the_work_that_reads_it(environment, size, reader):
    array = aligned(np.arange(1024, dtype=np.float32))
    buffer = pyopencl.Buffer(environment.context.handle, OVER_HOST_ARRAY, hostbuf=array)
    x, watched = cld.tensor(buffer, shape=(size,), dtype="f4"), weakref.ref(array)
    result = cld.abs(np.zeros(size, np.float32))  # Making a plan waits for the queue.
    del array, buffer
    with held_up(environment):
        if reader == "an operator":
            result = cld.abs(x)
        else:
            data = x.data_to_gpu()
            pyopencl.enqueue_copy(data.queue, result.data_to_gpu().buffer, data.buffer)
            data.tensor_ref.release()
        x.release()
        assert watched() is not None
    assert watched() is None
    np.testing.assert_array_equal(result.numpy(), np.arange(size))


def test_finished_work_holds_nothing_even_if_nobody_waits(environment):
    x = cld.tensor(noise(SHAPE))
    for _ in range(50):
        cld.negative(x)
        environment.queue.handle.finish()  # Behind the package's back.
    assert len(lifetime._held[environment.queue.handle]) == 1


def test_a_part_of_a_part_of_a_buffer(environment):
    step = environment.device.limits.sub_buffer_alignment // 4
    data = np.arange(8 * step, dtype=np.float32)
    handle = cl.Buffer.from_data(environment.context, data).handle
    for depth in range(1, 4):
        outer = cl.Buffer.borrow(environment.context, handle)
        handle = outer.sub_buffer(4 * step, outer.size_in_bytes - 8 * step).handle
        first = cld.tensor(handle, shape=(5,), dtype="f4")
        again = cld.tensor(first.data_to_gpu().buffer, shape=(3,), dtype="f4")
        np.testing.assert_array_equal(cld.negative(again).numpy(), -data[depth * step :][:3])


def test_an_image_buffer_over_a_part_of_a_buffer(environment):
    context, step = environment.context, environment.device.limits.sub_buffer_alignment
    data = np.arange(step, dtype=np.float32)
    whole = cl.Buffer.from_data(context, data)
    descriptor = cl.TensorDescriptor("float32", "IMAGE_BUFFER", (1, 1, 2, 4))

    def read_through_image(memory):
        result = cl.Tensor(context, cl.TensorDescriptor("float32", "BUFFER", descriptor.shape))
        convert_storage(environment, cl.Tensor(context, descriptor, memory), result)
        return result.read_data(environment.queue).ravel()

    start = cl.Buffer.borrow(context, whole.sub_buffer(0, 3 * step).handle)
    np.testing.assert_array_equal(read_through_image(start), data[:8])
    try:
        found = read_through_image(start.sub_buffer(step, step))
    except cld.DeviceError as error:
        assert "an image over a sub-buffer" in str(error)
    else:
        np.testing.assert_array_equal(found, data[step // 4 :][:8])


class TestZeroCopyInputs:
    SIZE = host_memory.MAP_FROM // 4

    @pytest.fixture
    def model(self, environment, monkeypatch):
        monkeypatch.setattr(environment.device, "shares_host_memory", True)
        return cld.load(case(lambda op, x, y: op("SUB", x, y), (self.SIZE,), (self.SIZE,)).model)

    @pytest.fixture
    def memory(self):
        return aligned(noise((2 * self.SIZE,)))

    @pytest.fixture
    def wrapped_memory(self, monkeypatch, memory):
        """The parts of `memory` that buffers are laid over."""
        arrays, real = [], pyopencl.Buffer

        def allocate(context, flags, *size, hostbuf=None):
            if flags & pyopencl.mem_flags.USE_HOST_PTR and np.shares_memory(hostbuf, memory):
                arrays.append(hostbuf)
            return real(context, flags, *size, hostbuf=hostbuf)

        monkeypatch.setattr(pyopencl, "Buffer", allocate)
        return arrays

    @pytest.mark.parametrize(("shift", "buffers"), [(0, 1), (64, 1), (SIZE, 2)])
    def test_inputs_that_overlap_share_one_zero_copy_buffer(
        self, model, memory, wrapped_memory, shift, buffers
    ):
        x, y = memory[: self.SIZE], memory[shift:][: self.SIZE]
        for runs in (1, 2):
            np.testing.assert_array_equal(model.run(x, y)[0], x - y)
            assert len(wrapped_memory) == runs * buffers

    def test_an_input_under_out_is_copied(self, model, memory, wrapped_memory):
        x, y, out = memory[: self.SIZE], noise((self.SIZE,), seed=5), memory[64:][: self.SIZE]
        wanted = x - y
        model.run(x, y, out=[out])
        np.testing.assert_array_equal(out, wanted)
        assert not wrapped_memory

    def test_an_array_under_a_tensor_is_copied(self, environment, model, memory, wrapped_memory):
        buffer = pyopencl.Buffer(environment.context.handle, OVER_HOST_ARRAY, hostbuf=memory)
        y = cld.tensor(buffer, shape=(self.SIZE,), dtype="f4")
        assert not model.run(memory[: self.SIZE], y)[0].any()
        assert len(wrapped_memory) == 1

    def test_an_array_that_another_thread_has_wrapped_is_copied(
        self, context, model, memory, wrapped_memory
    ):
        other_run, x = host_memory.ZeroCopyInputs(context, ()), memory[: self.SIZE]
        thread = threading.Thread(target=other_run.buffer_over, args=[memory])
        thread.start()
        thread.join()
        try:
            assert not model.run(x, x)[0].any()
        finally:
            other_run.release()
        assert len(wrapped_memory) == 1
