import numpy as np
import pyopencl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cl_delegate as cld
from cl_delegate import cl
from cl_delegate.cl.bound_kernel import BoundKernel
from cl_delegate.codegen.operation import GPUOperation
from cl_delegate.codegen.standalone import standalone_launch
from cl_delegate.driver.kernel_files import read_kernel_file
from cl_delegate.dtypes import ALL_TYPES, dtype_named
from tests.support import noise

STORAGES = list(cl.TensorStorageType.__members__)
TYPES = ["float32", "float16", "int32"]


@st.composite
def sliced(draw, storage):
    layout = draw(st.sampled_from(["BHWDC", "BHWC", "HWDC", "HWC"]))
    channels = st.integers(1, 5 if storage == "SINGLE_TEXTURE_2D" else 13)
    shape = [draw(channels if axis == "C" else st.integers(1, 4)) for axis in layout]
    return cl.TensorDescriptor(draw(st.sampled_from(TYPES)), storage, shape, layout)


def driver_has_format(context, descriptor):
    """Asked of the driver here, so that a wrong refusal by the product shows."""
    if descriptor.storage.name != "SINGLE_TEXTURE_2D":
        return True
    kinds = {"float32": "FLOAT", "float16": "HALF_FLOAT", "int32": "SIGNED_INT32"}
    order = {1: "R", 2: "RG", 3: "RGB", 4: "RGBA"}.get(descriptor.channels)
    formats = pyopencl.get_supported_image_formats(
        context.handle, pyopencl.mem_flags.READ_WRITE, pyopencl.mem_object_type.IMAGE2D
    )
    return f"ImageFormat({order}, {kinds[descriptor.dtype.name]})" in map(repr, formats)


def by_the_formulas(descriptor, data):
    """The memory that the documented addresses give, as [layer][line][column][lane]."""
    B, H, W, D, C = (
        getattr(descriptor, n) for n in ("batch", "height", "width", "depth", "channels")
    )
    S, storage = -(-C // 4), descriptor.storage.name
    lanes = C if storage == "SINGLE_TEXTURE_2D" else 4
    memory = np.zeros((*reversed(descriptor.full_region), lanes), data.dtype)
    for (b, y, x, d, c), element in np.ndenumerate(data.reshape(B, H, W, D, C)):
        s = c // 4
        address = {
            "BUFFER": (0, 0, (((d * S + s) * H + y) * W + x) * B + b),
            "TEXTURE_2D": (0, y * S + s, (x * B + b) * D + d),
            "SINGLE_TEXTURE_2D": (0, y, (x * B + b) * D + d),
            "TEXTURE_3D": (d * S + s, y, x * B + b),
        }[{"IMAGE_BUFFER": "BUFFER", "TEXTURE_ARRAY": "TEXTURE_3D"}.get(storage, storage)]
        memory[(*address, c % 4)] = element
    return memory


@pytest.mark.parametrize("storage", STORAGES)
@settings(max_examples=60)
@given(data=st.data())
def test_round_trip_at_the_documented_addresses(context, queue, storage, data):
    descriptor = data.draw(sliced(storage))
    # PoCL lists these, and its kernels misread them; the test of selectors would show that.
    suspect = descriptor.dtype == np.float16 and descriptor.aligned_channels < 4
    if not driver_has_format(context, descriptor) or (suspect and descriptor.obstacle(context)):
        with pytest.raises(cld.DeviceError, match="channels"):
            cl.Tensor(context, descriptor)
        return
    array = noise(descriptor.shape, descriptor.dtype)
    tensor = cl.Tensor(context, descriptor)
    tensor.write_data(queue, array)
    np.testing.assert_array_equal(tensor.read_data(queue), array, strict=True)

    expected = by_the_formulas(descriptor, array)
    assert (tensor.size_in_bytes, expected.nbytes) == (expected.nbytes, tensor.size_in_bytes)
    memory, handle = np.empty_like(expected), tensor.handle_for_writing
    is_image = isinstance(handle, pyopencl.Image)
    where = {"origin": (0, 0, 0), "region": tensor.full_region} if is_image else {}
    pyopencl.enqueue_copy(queue.handle, memory, handle, **where)
    np.testing.assert_array_equal(memory, expected)


@settings(max_examples=100)
@given(shape=st.lists(st.integers(0, 4), max_size=6), dtype=st.sampled_from(ALL_TYPES))
def test_dense_is_row_major(context, queue, shape, dtype):
    array = noise(shape, "float32" if dtype == "bfloat16" else dtype).astype(dtype_named(dtype))
    tensor = cl.Tensor(context, cl.TensorDescriptor(dtype, "BUFFER", shape, "DENSE", data=array))
    np.testing.assert_array_equal(tensor.read_data(queue), array, strict=True)
    memory = cl.Buffer.borrow(context, tensor.handle, size_in_bytes=tensor.size_in_bytes)
    assert memory.read_data(queue).tobytes() == array.tobytes()


BY_COORDINATES = """
INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  for (int b = 0; b < args.src.Batch(); ++b)
  for (int y = 0; y < args.src.Height(); ++y)
  for (int x = 0; x < args.src.Width(); ++x)
  for (int z = 0; z < args.src.Depth(); ++z)
  for (int s = 0; s < args.src.Slices(); ++s) args.dst.Write(args.src.Read(AT), AT);
}"""


def copy_by_kernel(environment, source, destination, code, link):
    shape = source.descriptor
    tiles = shape.batch * shape.height * shape.width * shape.depth * shape.slices
    operation = GPUOperation(
        source=code, tiles=1 if "Depth" in code else tiles, group_size=1, links=link
    )
    for name, tensor, access in (("src", source, "READ"), ("dst", destination, "WRITE")):
        operation.arguments.add_object(name, tensor.descriptor, cl.AccessType[access])
        operation.arguments.set_object(name, tensor)
    launch = standalone_launch(environment.device, operation)
    BoundKernel(environment, launch).enqueue(environment.queue)
    return destination.read_data(environment.queue)


@pytest.mark.parametrize("storage", STORAGES)
@given(data=st.data())
def test_selectors_address_what_the_host_packs(environment, storage, data):
    context = environment.context
    descriptor = data.draw(sliced(storage).filter(lambda d: d.obstacle(context) is None))
    array, layout = noise(descriptor.shape, descriptor.dtype), descriptor.layout
    stored = cl.Tensor(context, descriptor)
    stored.write_data(environment.queue, array)
    plain = cl.Tensor(context, cl.TensorDescriptor(array.dtype, "BUFFER", array.shape, layout))
    by_rows = {"dst": "out_value = args.src.ReadRow(out_row, out_slice);"}
    found = copy_by_kernel(
        environment, stored, plain, read_kernel_file("elementwise/elementwise.cl"), by_rows
    )
    np.testing.assert_array_equal(found, array)

    stored.write_data(environment.queue, np.zeros_like(array))
    at = "x, y, " + "z, " * ("D" in layout.name) + "s" + ", b" * ("B" in layout.name)
    found = copy_by_kernel(environment, plain, stored, BY_COORDINATES.replace("AT", at), {})
    np.testing.assert_array_equal(found, array)


@pytest.mark.parametrize("storage", STORAGES)
def test_made_with_data_and_laid_over_other_memory(context, queue, storage):
    array = noise((2, 3, 5, 4))
    owner = cl.Tensor(context, cl.TensorDescriptor("float32", storage, array.shape, data=array))
    descriptor = cl.TensorDescriptor("float32", storage, array.shape)
    with cl.Tensor(context, descriptor, owner.handle_for_writing) as view:
        assert (owner.owns_memory, view.owns_memory) == (True, False)
        np.testing.assert_array_equal(view.read_data(queue), array)
        view.write_data(queue, -array)
    np.testing.assert_array_equal(owner.read_data(queue), -array)
    with pytest.raises(cld.InputError, match="needs"):
        cl.Tensor(
            context, cl.TensorDescriptor("f4", storage, (2, 4, 5, 4)), owner.handle_for_writing
        )


def test_another_buffer_rebuilds_the_image_view(environment, context):
    descriptor = cl.TensorDescriptor("float32", "IMAGE_BUFFER", (1, 1, 2, 4))
    first, second = (cl.Buffer.from_data(context, np.full(8, n, np.float32)) for n in (1, 2))
    tensor = cl.Tensor(context, descriptor, first)
    tensor.set_buffer_handle(second.handle)
    copy = cl.Tensor(context, descriptor)
    pixels = copy_by_kernel(
        environment, tensor, copy, BY_COORDINATES.replace("AT", "x, y, s, b"), {}
    )
    assert pixels.ravel().tolist() == [2] * 8
    with pytest.raises(cld.InputError, match="owns its memory"):
        cl.Tensor(context, descriptor).set_buffer_handle(second)


@pytest.mark.parametrize("shape", [(1, 2, 3, 5), (2, 3, 5), (1, 2, 3, 1, 5), (30,)])
def test_written_from_each_form(context, queue, shape):
    array = noise((1, 2, 3, 5))
    tensor = cl.Tensor(context, cl.TensorDescriptor("float16", "TEXTURE_2D", array.shape))
    assert (tensor.aligned_channels, tensor.shape_mismatch(shape)) == (8, None)
    tensor.write_data(queue, array.reshape(shape))
    np.testing.assert_array_equal(tensor.read_data(queue), array)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((2, 2, 3, 5), "batch"),
        ((3, 2, 5), "height"),
        ((1, 2, 4, 5), "width"),
        ((1, 2, 3, 2, 5), "depth"),
        ((1, 2, 3, 8), "channels"),
        ((29,), "length"),
        ((6, 5), "rank"),
    ],
)
def test_a_shape_that_does_not_fit_names_the_axis(context, queue, shape, axis):
    tensor = cl.Tensor(context, cl.TensorDescriptor("float32", "BUFFER", (1, 2, 3, 5)))
    assert axis in tensor.shape_mismatch(shape)
    with pytest.raises(cld.InputError, match=axis):
        tensor.write_data(queue, noise(shape))


def test_resources(context):
    tensor = cl.Tensor(context, cl.TensorDescriptor("float32", "IMAGE_BUFFER", (3, 2, 7, 4, 9)))
    read = tensor.get_gpu_resources(tensor.descriptor)
    assert read.ints == {
        "slice_stride": 42,
        "width": 7,
        "width_div2": 3,
        "width_div4": 1,
        "width_batched": 21,
        "width_batched_div2": 10,
        "width_batched_div4": 5,
        "height": 2,
        "slices": 3,
        "channels": 9,
        "batch": 3,
        "depth": 4,
    }
    assert (read.images, read.buffers) == ({"image_buffer": tensor.handle}, {})
    written = tensor.get_gpu_resources(tensor.descriptor, cl.AccessType.WRITE)
    assert (written.images, written.buffers) == ({}, {"buffer": (tensor.handle_for_writing, 0)})
    plain = cl.TensorDescriptor("float32", "BUFFER", (2, 7, 9)).get_gpu_resources()
    assert read.ints.keys() - set(plain.ints) == {"batch", "depth"}


@pytest.mark.parametrize("storage", STORAGES)
def test_pairings_with_other_descriptors(context, storage):
    tensor = cl.Tensor(context, cl.TensorDescriptor("float32", storage, (1, 2, 2, 4)))
    for descriptor, answers in [
        (cl.BufferDescriptor("float32"), storage == "BUFFER"),
        (cl.Texture2DDescriptor("float32"), storage == "TEXTURE_2D"),
        (cl.TensorDescriptor("float32", "TEXTURE_3D", (5, 5, 5, 8)), storage == "TEXTURE_3D"),
        (cl.TensorDescriptor("float16", storage, (1, 2, 2, 4)), False),
        (cl.BufferDescriptor("int32"), False),
    ]:
        if answers:
            assert (
                tensor.get_gpu_resources(descriptor).names == descriptor.get_gpu_resources().names
            )
        else:
            with pytest.raises(cld.InputError, match="does not answer"):
                tensor.get_gpu_resources(descriptor)


@pytest.mark.parametrize(
    ("storage", "axis", "limit"),
    [
        ("TEXTURE_2D", 2, "image2d_max_width"),
        ("SINGLE_TEXTURE_2D", 1, "image2d_max_height"),
        ("TEXTURE_3D", 1, "image3d_max_height"),
        ("TEXTURE_3D", 3, "image3d_max_depth"),
        ("TEXTURE_ARRAY", 3, "image_array_max_layers"),
        ("IMAGE_BUFFER", 0, "image_buffer_max_size"),
        ("BUFFER", 0, "max_allocation_size"),
    ],
)
def test_past_a_limit_names_it(context, storage, axis, limit):
    shape = [1, 1, 1, 1, 4]
    shape[axis] = getattr(context.device.limits, limit) + 1
    with pytest.raises(cld.DeviceError, match=limit):
        cl.Tensor(context, cl.TensorDescriptor("float32", storage, shape))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("int8", "BUFFER", (1, 1, 1, 4)), "not int8"),
        (("complex128", "BUFFER", (4,), "DENSE"), "not complex128"),
        (("float32", "TEXTURE_2D", (4,), "DENSE"), "needs BUFFER"),
        (("float32", "BUFFER", (1, 0, 1, 4)), "empty"),
        (("float32", "BUFFER", (1,) * 9, "DENSE"), "up to 8"),
        (("float32", "BUFFER", (1, 1, 4), "BHWC"), "axes of BHWC"),
        (("float32", "TEXTURE", (1, 1, 4)), "unknown storage"),
    ],
)
def test_impossible_descriptors(arguments, cause):
    with pytest.raises(cld.InputError, match=cause):
        cl.TensorDescriptor(*arguments)
