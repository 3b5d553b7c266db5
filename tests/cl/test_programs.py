import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate import cl
from tests.cl.samples import FILL, filled
from tests.support import noise


def test_from_source_and_from_its_binary(context, queue):
    program = cl.CLProgram.from_source(context, FILL)
    for built in (program, cl.CLProgram.from_binary(context, program.binary)):
        assert filled(queue, cl.CLKernel(built, "fill")) == [5] * 8


def test_errors_name_their_cause(context):
    with pytest.raises(cld.DeviceError, match=r"(?s)undeclared.*line 2: int x = missing;"):
        cl.CLProgram.from_source(context, "__kernel void f() {\n  int x = missing;\n}")
    program = cl.CLProgram.from_source(context, FILL)
    with pytest.raises(cld.DeviceError, match="'absent'"):
        cl.CLKernel(program, "absent")
    with pytest.raises(cld.InputError, match="numpy scalar"):
        cl.CLKernel(program, "fill").set_argument(1, 5)


def test_profiling_queue_keeps_labelled_events(environment):
    queue, kernel = (
        cl.ProfilingCommandQueue(environment.context),
        environment.program_cache.get_kernel(FILL, "fill"),
    )
    filled(queue, kernel)
    queue.label = "again"
    filled(queue, kernel)
    assert queue.best_work_group_index(kernel, [((2,), (4,)), ((1,), (8,))]) in (0, 1)
    assert [label for label, _ in queue.timings()] == ["fill", "again"]
    assert queue.events[0].start_ns <= queue.events[0].end_ns <= queue.events[1].end_ns
    with pytest.raises(cld.DeviceError, match="ProfilingCommandQueue"):
        _ = environment.queue.dispatch(kernel, (1,), (1,)).duration_ms


def test_arguments_make_a_kernel_of_a_users_source(environment):
    context, pixels, offsets = environment.context, noise((2, 3, 4)), noise((3, 4))
    result = cl.Tensor(context, cl.TensorDescriptor("float32", "TEXTURE_2D", (2, 3, 4)))
    arguments = cl.Arguments()
    arguments.add_float("gain", 2.0)
    arguments.add_int("unused", 1)
    for name, memory, descriptor, access in [
        ("photo", cl.Texture2D.from_data(context, pixels), cl.Texture2DDescriptor("f4"), "READ"),
        ("offsets", cl.Buffer.from_data(context, offsets), cl.BufferDescriptor("f4"), "READ"),
        ("dst", result, result.descriptor, "WRITE"),
    ]:
        arguments.add_object(name, descriptor, cl.AccessType[access])
        arguments.set_object(name, memory)
    body = """
      const int x = get_global_id(0), y = get_global_id(1);  // args.absent.Read( stays a comment
      args.dst.Write(args.photo.Read(x, y) * args.gain + args.offsets.Read(x), x, y, 0);"""
    for bake_sizes in (False, True):
        source = arguments.kernel_source("blend", body, bake_sizes=bake_sizes)
        assert "unused" not in source
        kernel = environment.program_cache.get_kernel(source, "blend")
        arguments.bind(kernel, body, bake_sizes=bake_sizes)
        result.write_data(environment.queue, np.zeros_like(pixels))
        environment.queue.dispatch(kernel, (3, 2), (1, 1))
        np.testing.assert_array_equal(result.read_data(environment.queue), 2 * pixels + offsets)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("args.absent", "no scalar"),
        ("args.src.Fetch(0)", "no selector Fetch"),
        ("args.src.Read(x, y)", r"takes \(x, y, s\)"),
        ("args.src.Write(v, x, y, s)", "not allowed"),
        ("args.src.Read(x, y, s", "never closed"),
    ],
)
def test_bad_selectors(source, cause):
    arguments = cl.Arguments()
    arguments.add_object("src", cl.TensorDescriptor("float32", "BUFFER", (1, 1, 4)))
    with pytest.raises(cld.InputError, match=cause):
        arguments.expand(source)
