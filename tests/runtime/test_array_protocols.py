"""Tensors behave like arrays, and arrays of other libraries are taken as inputs."""

import numpy as np
import pytest
from ai_edge_litert.tensor_buffer import TensorBuffer

import cl_delegate as cld
from tests.runtime.samples import X, Y, expected, two_by_two
from tests.support import assert_close, noise

CUDA = (2, 0)


class Foreign:
    """An array that offers nothing but DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **keywords):
        return self._array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class OnAnotherDevice(Foreign):
    """Like a CUDA tensor of PyTorch, it leaves its device only when DLPack asks for the host."""

    def __array__(self, dtype=None, copy=None):
        raise TypeError("can't convert a device tensor to numpy")

    def __dlpack__(self, *, dl_device=None, **keywords):
        assert dl_device == (1, 0)
        return super().__dlpack__(**keywords)

    def __dlpack_device__(self):
        return CUDA


class OldAndOnAnotherDevice(OnAnotherDevice):
    def __dlpack__(self, stream=None):
        raise AssertionError("it would hand over device memory")


@pytest.fixture(scope="module")
def model():
    return cld.load(two_by_two())


@pytest.mark.parametrize(("storage", "dtype"), [("TEXTURE_2D", "f4"), (None, "u1"), (None, "?")])
def test_export(storage, dtype):
    array = noise((2, 3, 5), dtype)
    tensor = cld.tensor(array, storage)
    exported = np.from_dlpack(tensor)
    tensor.release()
    assert exported.dtype == dtype and np.array_equal(exported, array)


def test_an_export_cannot_share_memory():
    with pytest.raises(BufferError, match="needs a copy"):
        cld.tensor(X).__dlpack__(copy=False)
    with pytest.raises(BufferError):
        cld.tensor(X).__dlpack__(dl_device=CUDA)


@pytest.mark.parametrize(
    "foreign",
    [
        Foreign,
        OnAnotherDevice,
        lambda x: Foreign(np.asfortranarray(x)),
    ],
)
def test_import(model, foreign):
    assert_close(model.run(foreign(X), foreign(Y)), expected(X, Y))
    assert np.array_equal(cld.tensor(foreign(X)).numpy(), X)
    assert np.array_equal(cld.add(foreign(X), 1).numpy(), X + 1)


def test_a_tensor_buffer_of_litert():
    array = noise((15,), "int32")
    assert_close([cld.tensor(TensorBuffer.create_from_host_memory(array)).numpy()], [array])


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (OldAndOnAnotherDevice(X), "Move it to the host first"),
        (None, "must be an array or a Tensor, not NoneType"),
        ({"x": X}, "not dict"),
    ],
)
def test_what_is_no_array(model, given, cause):
    for call in (lambda x: model.run(x, Y), cld.tensor, cld.abs):
        with pytest.raises(cld.InputError, match=cause):
            call(given)


def test_inputs_by_name(model):
    assert_close(model.run({"y": Y, "x": cld.tensor(X)}), expected(X, Y))
    assert_close(next(model.stream([{"y": Y, "x": X}])), expected(X, Y))
    with pytest.raises(cld.InputError, match="takes 'x', 'y', and the dict has 'x', 'z'"):
        model.run({"x": X, "z": Y})


def test_numbers_and_sizes():
    tensor = cld.tensor(np.float32([[2.5, -7.75, 1]]))
    assert (tensor.ndim, tensor.size, float(cld.max(tensor)), int(tensor[:, 1])) == (2, 3, 2.5, -7)
    assert tensor.astype("int32").numpy().tolist() == [[2, -7, 1]]
    with pytest.raises(TypeError, match=r"shape \(1, 3\) is not one number"):
        float(tensor)


def test_numpys_default_types_follow_the_tensor():
    array, mean = noise((2, 3)), np.array([0.485, 0.456, 0.406])
    tensor, wanted = cld.tensor(array), array - np.float32(mean)
    results = [tensor - mean, -(mean - tensor), tensor * np.arange(3), tensor / np.float64(2)]
    assert_close(
        [y.numpy() for y in results], [wanted, wanted, array * np.float32([0, 1, 2]), array / 2]
    )
    for operand in (mean, np.array([2**40])):
        with pytest.raises(cld.InputError, match="not a value of int32"):
            cld.tensor([1, 2, 3]) + operand


@pytest.mark.parametrize(("storage", "threshold"), [(None, 0), (None, 1000), ("TEXTURE_2D", 0)])
def test_tensors_as_destinations(model, storage, threshold):
    cld.set_host_threshold(threshold)
    wanted = expected(X, Y)
    tensors = [cld.tensor(np.zeros_like(y), storage) for y in wanted]
    assert model.run(X, Y, out=tensors, keep_on_gpu=True)[0] is tensors[0]
    assert_close([tensor.numpy() for tensor in tensors], wanted)
    y, array = cld.tensor(Y, storage), np.zeros_like(wanted[0])
    model.run(X, y, out=[array, y])
    assert_close([array, y.numpy()], wanted)


def test_a_bad_destination_leaves_the_state_alone():
    builder = cld.ModelBuilder()
    counter = cld.load(builder.build(builder.op("RANDOM_UNIFORM", [3], seed=1)))
    (first,), released = counter.run(), cld.tensor(noise((3,)))
    counter.reset_state()
    released.release()
    for out, cause in [
        ([cld.tensor(noise((4,)))], r"float32 array or Tensor of the shape \(3,\)"),
        ([cld.tensor(noise((3,), "i4"))], "float32"),
        ([released], "released"),
        ([cld.tensor(first)] * 2, "list of 1"),
    ]:
        with pytest.raises(cld.InputError, match=cause):
            counter.run(out=out)
    assert np.array_equal(counter.run(out=[cld.tensor(0 * first)])[0].numpy(), first)
