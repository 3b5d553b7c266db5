import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate import cl
from tests.support import noise


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_round_trip_from_each_origin(context, queue, dtype):
    data = noise((3, 5, 4), dtype)
    empty = cl.Texture2D(context, 5, 3, dtype)
    empty.write_data(queue, data)
    described = cl.Texture2D.from_descriptor(
        context, cl.Texture2DDescriptor(dtype, 5, 3, data=data)
    )
    for texture in (empty, described, cl.Texture2D.from_data(context, data)):
        assert texture.handle.shape == (5, 3)
        np.testing.assert_array_equal(texture.read_data(queue), data, strict=True)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [(noise((3, 4, 4)), "240 bytes"), (noise((3, 5, 4), "float16"), "float32, not float16")],
)
def test_wrong_size_or_type_is_refused(context, queue, wrong, cause):
    texture = cl.Texture2D(context, 5, 3)
    for transfer in (texture.write_data, texture.read_data):
        with pytest.raises(cld.InputError, match=cause):
            transfer(queue, wrong)


def test_impossible_textures_are_refused(context, queue):
    with pytest.raises(cld.InputError, match="shape"):
        cl.Texture2D(context, 5, 3).write_data(queue, noise((5, 3, 4)))
    with pytest.raises(cld.InputError, match="not int32"):
        cl.Texture2D(context, 1, 1, "int32")
    with pytest.raises(cld.DeviceError, match="image2d_max_height"):
        cl.Texture2D(context, 1, context.device.limits.image2d_max_height + 1)
    with pytest.raises(cld.InputError, match="BufferDescriptor"):
        cl.Texture2D(context, 1, 1).get_gpu_resources(cl.BufferDescriptor("float32"))
