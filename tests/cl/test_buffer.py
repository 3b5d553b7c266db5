import copy
import pickle

import numpy as np
import pyopencl
import pytest

import cl_delegate as cld
from cl_delegate import cl
from tests.support import noise


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "uint8"])
def test_round_trip(context, queue, dtype):
    first, second = noise((6, 4), dtype), noise((4, 6), dtype)
    buffer = cl.Buffer.from_data(context, first)
    assert (buffer.owns_memory, buffer.size_in_bytes) == (True, first.nbytes)
    np.testing.assert_array_equal(buffer.read_data(queue), first.ravel())
    buffer.write_data(queue, second.T)
    np.testing.assert_array_equal(buffer.read_data(queue, np.empty((6, 4), dtype)), second.T)


def test_made_empty_or_from_a_descriptor(context, queue):
    data = noise((8,))
    untyped = cl.Buffer(context, 32)
    untyped.write_data(queue, data)
    assert untyped.read_data(queue).tobytes() == data.tobytes()
    described = cl.Buffer.from_descriptor(context, cl.BufferDescriptor("float32", data=data))
    np.testing.assert_array_equal(described.read_data(queue), data)
    assert cl.Buffer(context, 0, "int32").read_data(queue).shape == (0,)


def test_wrong_size_or_type_is_refused_and_loses_nothing(context, queue):
    data = noise((8,))
    buffer = cl.Buffer.from_data(context, data)
    for wrong, cause in [(noise((7,)), "32 bytes"), (noise((8,), "int32"), "float32, not int32")]:
        with pytest.raises(cld.InputError, match=cause):
            buffer.write_data(queue, wrong)
        with pytest.raises(cld.InputError, match=cause):
            buffer.read_data(queue, wrong)
    np.testing.assert_array_equal(buffer.read_data(queue), data)


def test_sub_buffer_shares_its_parents_memory(context, queue):
    alignment = context.device.limits.sub_buffer_alignment
    parent = cl.Buffer.from_data(context, np.zeros(3 * alignment, np.uint8))
    part = parent.sub_buffer(alignment, 16)
    pyopencl.enqueue_copy(queue.handle, part.handle, np.full(16, 7, np.uint8))
    assert np.flatnonzero(parent.read_data(queue)).tolist() == [*range(alignment, alignment + 16)]
    resource = part.get_gpu_resources(cl.BufferDescriptor("uint8")).buffers["buffer"]
    assert (resource, part.owns_memory) == ((parent.handle, alignment), False)
    with pytest.raises(cld.InputError, match="sub_buffer_alignment"):
        parent.sub_buffer(alignment // 2, 16)
    with pytest.raises(cld.InputError, match="do not fit"):
        parent.sub_buffer(2 * alignment, alignment + 1)
    parent.release()
    assert part.read_data(queue).tolist() == [7] * 16


def test_releasing_a_borrowed_buffer_leaves_the_callers(context, queue):
    handle = pyopencl.Buffer(context.handle, pyopencl.mem_flags.READ_WRITE, 16)
    with cl.Buffer.borrow(context, handle, "int32") as buffer:
        assert buffer.handle is handle
        buffer.write_data(queue, np.arange(4, dtype=np.int32))
    assert cl.Buffer.borrow(context, handle, "int32").read_data(queue).tolist() == [0, 1, 2, 3]
    with pytest.raises(cld.InputError, match="type BUFFER"):
        cl.Buffer.borrow(context, cl.Texture2D(context, 1, 1).handle)


def test_too_large_names_the_limit(context):
    with pytest.raises(cld.DeviceError, match="max_allocation_size"):
        cl.Buffer(context, context.device.limits.max_allocation_size + 1)


@pytest.mark.parametrize(
    ("make", "descriptor"),
    [
        (lambda context: cl.Buffer(context, 16, "float32"), cl.BufferDescriptor("float32")),
        (lambda context: cl.Texture2D(context, 1, 1), cl.Texture2DDescriptor("float32")),
        (
            lambda context: cl.Tensor(context, cl.TensorDescriptor("f4", "BUFFER", (1, 1, 4))),
            cl.BufferDescriptor("float32"),
        ),
    ],
    ids=["Buffer", "Texture2D", "Tensor"],
)
def test_no_copies_and_no_use_after_release(context, queue, make, descriptor):
    memory = make(context)
    assert memory.get_gpu_resources(descriptor).names == descriptor.get_gpu_resources().names
    for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
        with pytest.raises(cld.InputError, match="cannot be copied"):
            duplicate(memory)
    memory.release()
    memory.release()
    for use in (
        lambda: memory.handle,
        lambda: memory.read_data(queue),
        lambda: memory.write_data(queue, noise((4,))),
        lambda: memory.get_gpu_resources(descriptor),
    ):
        with pytest.raises(cld.InputError, match="released"):
            use()
