"""The selectors that give a slice as the bits of four halves."""

import numpy as np
import pytest

from cl_delegate import cl

EDGES = [
    0,
    -0.0,
    1,
    -2.5,
    65504,
    65519,
    65520,
    -1e9,
    np.inf,
    6e-8,
    2.9e-8,
    3e-8,
    6.1e-5,
    1 + 2**-11,
]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.filterwarnings("ignore:overflow")
def test_they_round_as_numpy_does(environment, dtype):
    generator = np.random.default_rng(0)
    spread = generator.standard_normal(386) * 10.0 ** generator.uniform(-9, 5, 386)
    numbers = np.concatenate([EDGES, spread]).astype(dtype).reshape(-1, 4)
    source = cl.TensorDescriptor(dtype, "BUFFER", numbers.shape, "DENSE", data=numbers)
    result = cl.Buffer(environment.context, 2 * numbers.size, np.uint32)
    arguments = cl.Arguments()
    arguments.add_object("src", source)
    arguments.set_object("src", cl.Tensor(environment.context, source))
    arguments.add_object("dst", cl.BufferDescriptor(np.uint32, 1), cl.AccessType.WRITE)
    arguments.set_object("dst", result)
    body = "const int i = get_global_id(0);"
    body += "vstore2(args.src.ReadRowHalves(i, 0), i, args.dst.GetPtr());"
    kernel = environment.program_cache.get_kernel(arguments.kernel_source("pack", body), "pack")
    arguments.bind(kernel, body)
    environment.queue.dispatch(kernel, [len(numbers)], [1])
    assert result.read_data(environment.queue).tobytes() == numbers.astype(np.float16).tobytes()


@pytest.mark.filterwarnings("ignore:overflow")
def test_rounding_to_half_in_every_lane(environment):
    generator = np.random.default_rng(0)
    spread = generator.standard_normal(400) * 10.0 ** generator.uniform(-9, 5, 400)
    numbers = np.concatenate([np.repeat([*EDGES, np.nan, 1 + 3 * 2**-11], 4), spread]).astype("f4")
    buffer, arguments = cl.Buffer.from_data(environment.context, numbers), cl.Arguments()
    arguments.add_object("io", cl.BufferDescriptor(np.float32, 4), cl.AccessType.READ_WRITE)
    arguments.set_object("io", buffer)
    body = "const int i = get_global_id(0); args.io.Write(round_to_half(args.io.Read(i)), i);"
    kernel = environment.program_cache.get_kernel(arguments.kernel_source("trim", body), "trim")
    arguments.bind(kernel, body)
    environment.queue.dispatch(kernel, [len(numbers) // 4], [1])
    found = buffer.read_data(environment.queue)
    wanted = numbers.astype(np.float16).astype(np.float32)
    np.testing.assert_array_equal(found, wanted)  # A NaN may have any payload.
    np.testing.assert_array_equal(np.signbit(found), np.signbit(wanted))
