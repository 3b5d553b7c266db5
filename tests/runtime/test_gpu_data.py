import gc
import threading

import numpy as np
import pyopencl
import pyopencl.array
import pytest

import cl_delegate as cld
from cl_delegate.runtime.executor import host_memory
from tests.runtime.samples import X, Y, expected, two_by_two
from tests.support import STORAGES, assert_close, noise


def content_of(data):
    raw = np.empty(data.buf_size, np.uint8)
    if raw.size:
        assert data.buffer.size == data.buf_size
        pyopencl.enqueue_copy(data.queue, raw, data.buffer)
    return raw.tobytes()


@pytest.mark.parametrize("threshold", [0, 1000])
@pytest.mark.parametrize("storage", STORAGES)
def test_the_buffer_is_exactly_the_content(storage, threshold):
    cld.set_host_threshold(threshold)
    for shape, dtype in [
        ((2, 3, 5, 1), "f4"),
        ((3, 7), "i4"),
        ((2, 1, 3, 2, 5), "f2"),
        ((), "u1"),
        ((4, 0), "f4"),
    ]:
        array = noise(shape, dtype)
        original = array.copy()
        tensor = cld.tensor(array, storage)
        array[...] = 0
        data = tensor.data_to_gpu()
        assert isinstance(data.buffer, pyopencl.Buffer) and content_of(data) == original.tobytes()


def test_it_is_valid_until_released_and_then_gives_its_memory_back():
    model = cld.load(two_by_two())
    results = model.run(X, Y, keep_on_gpu=True)
    data, watcher = (
        results[1].data_to_gpu(),
        pyopencl.Buffer.from_int_ptr(results[0]._dense_buffer()._resource().handle.int_ptr),
    )
    results[1].release()
    with pytest.raises(cld.InputError, match="released"):
        results[1].numpy()
    for number in range(5):
        model.run(X, Y + number, keep_on_gpu=True)
    del results
    model.close()
    assert content_of(data) == (-Y).tobytes()
    data.tensor_ref.release()
    data.tensor_ref.release()
    with pytest.raises(cld.InputError, match="released"):
        _ = data.buffer
    gc.collect()
    data.queue.finish()
    assert watcher.reference_count == 1


def test_a_users_memory_is_used_in_place(environment):
    context = pyopencl.Context([environment.device.handle])  # Intel's queues do not keep it.
    queue = pyopencl.CommandQueue(context)
    model = cld.load(two_by_two(), device=queue)
    x, y = (pyopencl.array.to_device(queue, array) for array in (X, Y))
    over_buffer = cld.tensor(y.data, shape=Y.shape, dtype="float32", device=queue)
    assert cld.tensor(x).data_to_gpu().buffer == x.data
    y.set(2 * Y)
    assert_close(model.run(x, over_buffer), expected(X, 2 * Y))
    for mistake, cause in [
        (lambda: cld.tensor(x.T), "C-contiguous"),
        (lambda: cld.tensor(x[1:]), "sub_buffer_alignment"),
        (lambda: cld.tensor(y.data, device=queue), "both shape and dtype"),
        (lambda: cld.tensor(y.data, shape=(99,), dtype="f4", device=queue), "do not fit"),
        (lambda: cld.load(two_by_two()).run(x, y), "another OpenCL context"),
    ]:
        with pytest.raises(cld.InputError, match=cause):
            mistake()


def test_a_chain_of_models_makes_no_trip_through_the_host(monkeypatch):
    model, x, y = cld.load(two_by_two()), cld.tensor(X, "TEXTURE_2D"), cld.tensor(Y)
    (model.run(x, y, keep_on_gpu=True)[0] * y).numpy()
    with monkeypatch.context() as patch:
        patch.delattr(pyopencl, "enqueue_copy")
        patch.delattr(pyopencl, "enqueue_map_buffer")
        result = model.run(x, model.run(x, y, keep_on_gpu=True)[1] * y, keep_on_gpu=True)[0]
    assert_close([result.numpy()], expected(X, -Y * Y)[:1])


def test_out_fills_the_callers_arrays():
    model, out = cld.load(two_by_two()), [np.empty((3, 6), "f4"), np.empty((6, 3), "f4").T]
    assert all(a is b for a, b in zip(model.run(X, Y, out=out), out, strict=True))
    assert_close(out, expected(X, Y))
    for wrong in (out[:1], [out[0], out[1].T], [out[0], out[1].astype(float)]):
        with pytest.raises(cld.InputError, match="out"):
            model.run(2 * X, Y, out=wrong)
    assert_close(out, expected(X, Y))


def test_a_device_that_shares_memory_maps_instead_of_copying(environment, monkeypatch):
    monkeypatch.setattr(environment.device, "shares_host_memory", True)
    rows = host_memory.MAP_FROM // 16
    model, inputs = cld.load(two_by_two(rows)), []
    for array in (noise((rows, 5)), noise((rows, 6))):
        memory = np.empty(array.nbytes + 64, np.uint8)
        inputs.append(
            memory[-memory.ctypes.data % 64 :][: array.nbytes].view("f4").reshape(array.shape)
        )
        inputs[-1][...] = array
        inputs[-1].flags.writeable = False
    monkeypatch.delattr(pyopencl, "enqueue_copy")
    assert_close(model.run(*inputs), expected(*inputs))


@pytest.mark.parametrize("wait", ["run", "numpy", "synchronize"])
def test_waits_release_the_gil(environment, wait):
    """The queue is held up until another thread gets to run."""
    model, x = cld.load(two_by_two()), cld.tensor(X)
    model.run(X, Y)
    gate = pyopencl.UserEvent(environment.context.handle)
    pyopencl.enqueue_barrier(environment.queue.handle, wait_for=[gate])
    opener = threading.Timer(0.05, gate.set_status, [pyopencl.command_execution_status.COMPLETE])
    opener.start()
    {"run": lambda: model.run(X, Y), "numpy": x.numpy, "synchronize": cld.synchronize}[wait]()
    assert gate.command_execution_status == pyopencl.command_execution_status.COMPLETE
    opener.join()
