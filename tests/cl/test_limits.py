"""The paths that other GPUs need, run by shrinking this device's limits or giving it quirks."""

import dataclasses
import types

import numpy as np
import pyopencl
import pytest

import cl_delegate as cld
from cl_delegate import cl
from cl_delegate.compiler.pipeline import compile_graph
from cl_delegate.driver.quirks import Quirks, quirks_of
from cl_delegate.tflite.reader import read_network
from tests.entrances import delegated, run
from tests.support import TOLERANCE, assert_close, case, noise, weights

NO_IMAGES = {f.name: 0 for f in dataclasses.fields(cl.DeviceLimits) if "image" in f.name}


@pytest.fixture(autouse=True)
def _launches_through_pyopencl(monkeypatch):
    """Some tests watch its calls."""
    monkeypatch.setattr("cl_delegate.runtime.executor.executable.batches_of", lambda *given: [])


def small_gpu(environment, quirks=None, **limits):
    """It passes for a GPU, so that it gets a GPU's kernels, but never a vendor's."""
    device = cl.CLDevice(environment.device.handle)
    device.limits = dataclasses.replace(device.limits, **limits)
    device.is_gpu, device.supports_ptx = True, False
    device._quirks = quirks or device._quirks
    return cl.Environment(device)


def network(op, x):
    wide = op("CONV_2D", x, weights(24, 3, 3, 6), weights(24), fused_activation_function="RELU6")
    spread = op("DEPTHWISE_CONV_2D", wide, weights(1, 3, 3, 24), weights(24))
    narrow = op("CONV_2D", spread, weights(10, 1, 1, 24), weights(10))
    joined = op("CONCATENATION", narrow, wide, axis=3)
    return op("SOFTMAX", op("MEAN", joined, [1, 2]))


SUBJECT = case(network, (1, 12, 12, 6))


def run_on(device, subject=SUBJECT, **options):
    """Returns what was compiled."""
    with cld.load(subject.model, device, **options) as model:
        tolerance = TOLERANCE[options.get("precision", "f32")]
        assert_close(model.run(*subject.inputs), subject.oracle(), tolerance)
    graph, shapes = read_network(subject.model).graphs[0], [x.shape for x in subject.inputs]
    return compile_graph(graph, shapes, device, cld.Options(**options))


def storages_of(compiled):
    return {operation.storage.name for operation in compiled.plan().operations}


def test_without_images_every_storage_falls_back_to_buffers(environment):
    device = small_gpu(environment, **NO_IMAGES)
    assert device.supported_storages == [cld.TensorStorageType.BUFFER]
    for storage in cld.TensorStorageType:
        assert storages_of(run_on(device, storage=storage)) == {"BUFFER"}


def test_with_small_images_each_tensor_gets_what_holds_it(environment):
    if not environment.device.supports_images:
        pytest.skip("the device has no images")
    device = small_gpu(environment, image2d_max_height=40, image_buffer_max_size=900)
    inner = run_on(device, storage="TEXTURE_2D").plan().operations[:-1]
    assert {o.storage.name for o in inner} == {"TEXTURE_2D", "IMAGE_BUFFER", "BUFFER"}


@pytest.mark.parametrize(("size", "options"), [(1, {}), (12, {"precision": "f16"})])
def test_small_groups(environment, size, options):
    compiled = run_on(small_gpu(environment, max_work_group_size=size), **options)
    assert max(step.operation.group_size for step in compiled.steps) <= size


def test_a_chain_in_small_groups(environment):
    subject = case(lambda op, x: op("SOFTMAX", op("MEAN", x, [1])), (3, 70, 9))
    compiled = run_on(small_gpu(environment, max_work_group_size=4), subject, chaining=True)
    assert len(compiled.launches) == 1 and compiled.steps[0].operation.group_size == 4


def test_a_kernel_that_allows_smaller_groups_than_its_device(environment, monkeypatch):
    create = cl.CLKernel.__init__

    def create_hungry(kernel, *arguments):
        create(kernel, *arguments)
        kernel.max_work_group_size = 16

    monkeypatch.setattr(cl.CLKernel, "__init__", create_hungry)
    sizes, enqueue = set(), pyopencl.enqueue_nd_range_kernel

    def watch(queue, kernel, items, group, **keywords):
        sizes.add(group)
        return enqueue(queue, kernel, items, group, **keywords)

    monkeypatch.setattr(pyopencl, "enqueue_nd_range_kernel", watch)
    run_on(small_gpu(environment, Quirks()), case(lambda op, x: op("SOFTMAX", x), (5, 70)))
    assert sizes == {(16,)}


def test_little_local_memory(environment):
    def scratch(compiled):
        return max(step.operation.scratch_bytes for step in compiled.steps)

    graph = read_network(SUBJECT.model).graphs[0]
    roomy = compile_graph(graph, [(1, 12, 12, 6)], small_gpu(environment), cld.Options())
    assert scratch(roomy) > 1024  # The least that OpenCL allows.
    assert scratch(run_on(small_gpu(environment, local_memory_size=1024))) <= 1024


def test_small_allocations(environment):
    limit = 20_000  # A little more than the largest tensor.
    compiled = run_on(small_gpu(environment, max_allocation_size=limit), fusion=False)
    assert len(compiled.memory.arena) > 1
    with pytest.raises(cld.DeviceError, match="max_allocation_size"):
        cld.load(SUBJECT.model, small_gpu(environment, max_allocation_size=limit // 2))


def test_without_64_bit_integers(environment):
    device = small_gpu(environment)
    device.device.supports_int64 = False
    wide = case(lambda op, x: op("ADD", x, x), noise((5,), np.int64))
    with pytest.raises(cld.DeviceError, match=r"node 0 \(ADD\) needs 64-bit integers"):
        cld.load(wide.model, device)
    # Sizes never reach the device.
    run_on(device, case(lambda op, x: op("PAD", x, np.array([[1, 2]], np.int64)), (5,)))


def test_the_delegate_leaves_a_node_whose_inner_steps_need_64_bits(environment):
    device = small_gpu(environment)
    device.device.supports_int64 = False
    subject = case(lambda op, x: op("MEAN", op("NEG", x), [0]), noise((5, 3), np.int32))
    delegate = cld.GpuDelegate(device)
    assert_close(run(delegated(subject.model, delegate), subject.inputs), subject.oracle())
    assert [(n.operator, "64-bit" in n.reason) for n in delegate.report.declined] == [
        ("MEAN", True)
    ]


def driver(name, version="OpenCL 2.0", kind="GPU", language="2.0", platform="", extensions=""):
    return types.SimpleNamespace(
        name=name,
        version=version,
        vendor="",
        profile="FULL_PROFILE",
        type=getattr(pyopencl.device_type, kind),
        opencl_c_version=f"OpenCL C {language}",
        platform=types.SimpleNamespace(name=platform),
        extensions=extensions,
    )


ADRENO = "QUALCOMM Adreno(TM)"
NVIDIA_QUERY = "cl_nv_device_attribute_query"


@pytest.mark.parametrize(
    ("device", "quirks"),
    [
        (
            driver(ADRENO, "OpenCL 2.0 Adreno(TM) 540"),
            {"launches_per_flush": 16, "writes_single_layer_arrays": False},
        ),
        (driver(ADRENO, "OpenCL 2.0 Adreno(TM) 618"), {"launches_per_flush": 16}),
        (driver(ADRENO, "OpenCL 3.0 Adreno(TM) 740"), {}),
        (driver("Qualcomm(R) Adreno(TM) X1-85 GPU", "OpenCL 3.0"), {}),
        (
            driver("Mali-T628"),
            {"launches_per_flush": 24, "limits_runs_in_flight": True, "can_time_launches": False},
        ),
        (driver("Mali-G71 r0p0"), {"launches_per_flush": 24, "limits_runs_in_flight": True}),
        (driver("Mali-G710 r0p0"), {"launches_per_flush": 24}),
        (driver("PowerVR Rogue GX6250"), {"launches_per_flush": 4, "has_accurate_half": False}),
        (
            driver("PowerVR Rogue GE8320", extensions="cl_khr_fp16"),
            {"launches_per_flush": 16, "unoptimized_kernels": ("concat_kernel",)},
        ),
        (driver("Intel(R) Arc(TM) A770 Graphics"), {"max_allocation_size": 4294959104}),
        (driver("Intel(R) Core(TM) i7", kind="CPU", platform="Apple"), {"max_work_group_size": 1}),
        (
            driver("NVIDIA H100", platform="NVIDIA CUDA", extensions=NVIDIA_QUERY),
            {"understates_kernel_groups": True, "builds_in_parallel": True},
        ),
        (
            driver("NVIDIA H100", platform="Portable Computing Language", extensions=NVIDIA_QUERY),
            {},
        ),
        (driver("gfx1100"), {}),
    ],
)
def test_drivers_are_recognized(device, quirks):
    assert quirks_of(device) == Quirks(**quirks)


def test_an_old_language_is_refused(environment):
    with pytest.raises(cld.DeviceError, match=r"only OpenCL C 1\.1.*Rusticl"):
        small_gpu(environment, quirks_of(driver("AMD POLARIS10", language="1.1")))


def test_quirks_lower_the_limits(environment, monkeypatch):
    quirks = Quirks(max_work_group_size=1, max_allocation_size=4096, has_accurate_half=False)
    monkeypatch.setattr("cl_delegate.cl.device.quirks_of", lambda handle: quirks)
    device = cl.CLDevice(environment.device.handle)
    assert (device.limits.max_work_group_size, device.limits.max_allocation_size) == (1, 4096)
    assert not device.supports_half_arithmetic


def test_an_array_of_one_layer_is_avoided(environment):
    context = small_gpu(environment, Quirks(writes_single_layer_arrays=False)).context
    one, two = (cl.TensorDescriptor("float32", "TEXTURE_ARRAY", (2, 2, c)) for c in (4, 5))
    assert one.obstacle(context) and two.obstacle(context) == two.obstacle(environment.context)


def watch_queue(monkeypatch):
    """The launches, flushes and waits from now on, as a list of letters."""
    calls = []

    def note(owner, name, letter):
        original = getattr(owner, name)

        def noted(*arguments, **keywords):
            calls.append(letter)
            return original(*arguments, **keywords)

        monkeypatch.setattr(owner, name, noted)

    note(pyopencl, "enqueue_nd_range_kernel", "L")
    note(pyopencl.CommandQueue, "flush", "F")
    note(pyopencl.CommandQueue, "finish", "W")
    return calls


def test_short_queues(environment, monkeypatch):
    subject = case(lambda op, x: op("NEG", op("NEG", op("NEG", x))), (4,))
    device = small_gpu(environment, Quirks(launches_per_flush=2, limits_runs_in_flight=True))
    model = cld.load(subject.model, device, fusion=False)
    calls = watch_queue(monkeypatch)
    (result,) = model.run(*subject.inputs, keep_on_gpu=True)
    assert "".join(calls).startswith("WLLFLF")
    assert_close([result.numpy()], subject.oracle())


@pytest.mark.optimized
def test_a_kernel_is_built_without_optimization(environment, monkeypatch):
    subject = case(lambda op, x: op("CONCATENATION", x, x, axis=1), (2, 3))
    built, build = [], cl.CLProgram.from_source

    def watch(context, source, options=()):
        built.append(list(options))
        return build(context, source, options)

    monkeypatch.setattr(cl.CLProgram, "from_source", watch)
    quirks = quirks_of(driver("PowerVR Rogue GE8320"))
    device = small_gpu(environment, quirks)
    device.program_cache.directory = None
    run_on(device, subject)
    assert built == [["-cl-opt-disable"]]


def test_timing_is_refused_where_it_would_hang(environment):
    with pytest.raises(cld.DeviceError, match="timed"):
        cl.ProfilingCommandQueue(small_gpu(environment, quirks_of(driver("Mali-T628"))).context)
