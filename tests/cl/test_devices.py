import os
import subprocess
import sys
import types

import pyopencl
import pytest

import cl_delegate as cld
from cl_delegate import cl
from cl_delegate.codegen.operation import register_limit
from cl_delegate.driver import discovery, health, pocl
from tests.processes import run_python
from tests.runtime.samples import two_by_two


def fake_device(name, kind, units, unified):
    return types.SimpleNamespace(
        name=name,
        type=getattr(pyopencl.device_type, kind),
        max_compute_units=units,
        max_clock_frequency=1000,
        host_unified_memory=unified,
        version="OpenCL 3.0",
        driver_version="1",
        platform=types.SimpleNamespace(name="Platform", version="OpenCL 3.0"),
    )


@pytest.fixture
def three_devices(monkeypatch):
    monkeypatch.delenv("CL_DELEGATE_DEVICE", raising=False)
    devices = [
        fake_device("Big CPU", "CPU", 256, True),
        fake_device("Integrated", "GPU", 96, True),
        fake_device("Card 4090", "GPU", 24, False),
    ]
    monkeypatch.setattr(discovery, "all_devices", lambda: devices)
    return devices


@pytest.mark.parametrize(
    ("choice", "index"),
    [(None, 2), ("gpu", 2), ("CPU", 0), (1, 1), ("1", 1), ("integ", 1), ("4090", 2)],
)
def test_choice_of_device(three_devices, choice, index):
    assert discovery.select_device(choice) is three_devices[index]


def test_a_device_that_failed_the_doctor_is_passed_over(three_devices, monkeypatch, tmp_path):
    monkeypatch.setenv("CL_DELEGATE_CACHE_DIR", str(tmp_path))
    health.remember(health.record_path(three_devices[2]), {health.BASICS: "it crashed"})
    assert discovery.select_device(None) is three_devices[1]
    three_devices[2].driver_version = "2"
    assert discovery.select_device(None) is three_devices[2]


def test_variable_sets_the_default_and_a_miss_lists_the_devices(three_devices, monkeypatch):
    monkeypatch.setenv("CL_DELEGATE_DEVICE", "cpu")
    assert discovery.select_device(None) is three_devices[0]
    for choice in (4, -1, "tpu"):
        with pytest.raises(cld.DeviceError, match="0: Big CPU; 1: Integrated"):
            discovery.select_device(choice)


@pytest.mark.parametrize(
    ("system", "machine", "cure"),
    [
        ("linux", "x86_64", r"pyopencl\[pocl\]"),
        ("linux", "aarch64", "pocl-opencl-icd"),
        ("win32", "AMD64", "Intel CPU Runtime"),
        ("darwin", "arm64", "conda-forge"),
    ],
)
def test_no_device_names_the_driver_to_get(monkeypatch, system, machine, cure):
    monkeypatch.setattr(discovery, "all_devices", list)
    monkeypatch.setattr(discovery, "sys", types.SimpleNamespace(platform=system))
    monkeypatch.setattr(discovery.platform, "machine", lambda: machine)
    with pytest.raises(cld.DeviceError, match=cure):
        discovery.select_device(None)


def test_one_context_for_each_device(environment):
    assert cl.Environment.shared(environment.device.handle) is environment
    assert cl.Environment(environment.device).context.handle == environment.context.handle


def test_a_callers_queue_is_used_as_it_is(environment):
    context = pyopencl.Context([environment.device.handle])
    queue = pyopencl.CommandQueue(context)
    borrowed = cl.Environment.shared(queue)
    assert (borrowed.queue.handle, borrowed.context.handle) == (queue, context)
    with pytest.raises(cld.InputError, match="another OpenCL context"):
        cl.Buffer.borrow(environment.context, cl.Buffer(borrowed.context, 16).handle)
    unordered = pyopencl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    with pytest.raises(cld.InputError, match="in-order"):
        cl.Environment(pyopencl.CommandQueue(context, properties=unordered))


def test_probes_agree_with_what_the_driver_lists(environment):
    device = environment.device
    assert device.supports_half_arithmetic or "cl_khr_fp16" not in device.extensions
    assert device.supports_3d_image_writes or "cl_khr_3d_image_writes" not in device.extensions
    is_recent_nvidia = (
        "NVIDIA" in device.platform_name and device.handle.compute_capability_major_nv >= 8
    )
    assert device.supports_ptx == is_recent_nvidia
    assert not device._passes_probe("OF_NOTHING")


def test_without_a_linker_there_is_a_cure_and_no_abort(environment, tmp_path):
    program = "import cl_delegate as c; print(c.cl.Environment().device.supports_3d_image_writes)"
    variables = os.environ | {"PATH": str(tmp_path), "POCL_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", program], env=variables, capture_output=True, text=True
    )
    device = environment.device
    if pocl.is_pocl_cpu(device.handle) and device.driver_version.startswith("3.0"):
        assert result.returncode == 1 and "apt install gcc" in result.stderr
    else:  # Another driver may not need one.
        assert result.returncode == 0 or "apt install gcc" in result.stderr


@pytest.mark.parametrize(
    ("setting", "opened_before_the_import", "opened_in_a_thread"),
    [
        ("", True, True),
        ("os.environ['CL_DELEGATE_DEVICE'] = '0'", False, True),
        ("(folders.doctor_folder() / 'some device').mkdir(parents=True)", False, True),
        ("process.linked_loader = lambda: None", False, False),
    ],
)
@pytest.mark.skipif(sys.platform == "win32", reason="pyopencl opens the device there")
def test_load_opens_the_device_while_it_imports(
    environment, tmp_path, setting, opened_before_the_import, opened_in_a_thread
):
    """Without a GPU, the CPU stands in for one."""
    (path := tmp_path / "model").write_bytes(two_by_two())
    code = f"""
        import os, sys, cl_delegate as cld
        from cl_delegate import folders
        from cl_delegate.driver import process
        process._GPU = {int(environment.device.handle.type) & 6}
        {setting}
        begin = process.begin_start
        def begin_and_wait(*arguments):
            begin(*arguments)
            process.context_of(0)
            print("pyopencl" in sys.modules, bool(process._contexts))
        process.begin_start = begin_and_wait
        cld.load({str(path)!r})
        used = cld.cl.Environment.shared().context.handle.int_ptr
        print(list(process._contexts.values()) == [used])
    """
    output = run_python(code, CL_DELEGATE_CACHE_DIR=str(tmp_path), CL_DELEGATE_DEVICE="")
    assert output == f"False {opened_before_the_import}\n{opened_in_a_thread}\n"


def test_no_thread_lists_the_devices_while_the_start_does():
    code = """
        import threading, pyopencl
        from cl_delegate import cl
        from cl_delegate.driver import process
        asked, get_platforms = threading.Event(), pyopencl.get_platforms
        pyopencl.get_platforms = lambda: asked.set() or get_platforms()
        process._gpus_if_alike = lambda library: print(asked.wait(1)) or []
        process.begin_start(lambda: True)
        cl.CLDevice.all()
        print(asked.is_set())"""
    assert run_python(code) == "False\n" * (sys.platform != "win32") + "True\n"


@pytest.mark.parametrize("has_option", [False, True], ids=["PoCL's CUDA back end", "NVIDIA"])
def test_the_register_limit_goes_only_to_a_driver_that_accepts_it(environment, has_option):
    device, probes = cl.CLDevice(environment.device.handle), []
    device.extensions |= {"cl_nv_device_attribute_query"}

    def passes_probe(capability, options=()):
        probes.append(capability)
        return has_option or not options

    device._passes_probe = passes_probe
    assert device.supports_ptx
    assert register_limit(device, 512) == ["-cl-nv-maxrregcount=128"] * has_option
    assert len(probes) == (1 if has_option else 2)


def test_sub_group_sizes_are_known_on_intels_drivers(environment):
    if "Intel" not in environment.device.platform_name:
        pytest.skip("the driver is not Intel's")
    assert 16 in environment.device._sub_group_sizes
