"""Results that stay on the device reuse memory, but never that of a result that is in use."""

import numpy as np
import pyopencl

import cl_delegate as cld
from cl_delegate.cl.internals import resource_of
from cl_delegate.runtime.executor import output_pool
from cl_delegate.runtime.tensor import dense_buffer_of
from tests.support import case

NEGATION = case(lambda op, x: op("NEG", x), (300,)).model


def negated(model, number):
    (result,) = model.run(np.full(300, number, np.float32), keep_on_gpu=True)
    cld.synchronize()
    return result


def test_a_loop_stops_allocating(monkeypatch):
    allocate, sizes = output_pool.allocate, []
    monkeypatch.setattr(output_pool, "allocate", lambda *a: sizes.append(a[1]) or allocate(*a))
    model = cld.load(NEGATION)
    for number in range(6):
        result = negated(model, number)
        assert result.numpy().tolist() == [-number] * 300
    assert len(sizes) == 2


def test_kept_results_and_handles_keep_their_data(queue):
    model = cld.load(NEGATION)
    kept = [negated(model, number) for number in range(4)]
    handle = dense_buffer_of(negated(model, 4)).handle
    allocation = resource_of(dense_buffer_of(negated(model, 5))).handle
    for number in range(6, 10):
        negated(model, number)
    assert [result.numpy()[0] for result in kept] == [0, -1, -2, -3]
    for buffer, expected in ((handle, -4), (allocation, -5)):
        pyopencl.enqueue_copy(queue.handle, first := np.zeros(1, np.float32), buffer)
        assert first == expected
