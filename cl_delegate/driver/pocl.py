"""Works around the crashes and build failures of the pip-installed CPU driver (PoCL 3.0)."""

import ctypes
import functools
import glob
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pyopencl

from cl_delegate.errors import DeviceError

# From the newest down: an LLVM processor name and the features that its code may use.
_PROCESSORS = (
    (b"skylake-avx512", {"avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd"}),
    (b"haswell", {"avx2", "fma", "f16c", "bmi1", "bmi2", "movbe"}),
    (b"x86-64", set[str]()),
)
_DEVICE_RECORD_WORDS = 128

_TRIAL_LAUNCH = """
import sys, pyopencl
from cl_delegate.driver.pocl import name_unknown_processor
device = next(p for p in pyopencl.get_platforms() if p.version == sys.argv[1]).get_devices()[0]
name_unknown_processor(device)
context = pyopencl.Context([device])
queue = pyopencl.CommandQueue(context)
program = pyopencl.Program(context, "kernel void trial(int a) {} // " + sys.argv[2]).build()
pyopencl.Kernel(program, "trial")(queue, (1,), (1,), bytes(4)).wait()
"""


def is_pocl_cpu(device: pyopencl.Device) -> bool:
    on_cpu = bool(device.type & pyopencl.device_type.CPU)
    return on_cpu and device.platform.name == "Portable Computing Language"


def allocation_flags(device: pyopencl.Device) -> int:
    """Return the flags for new memory without content.

    PoCL allocates at the first use, and crashes there if that fails. ALLOC_HOST_PTR makes it
    allocate at once and report a failure.
    """
    flags = pyopencl.mem_flags
    return flags.READ_WRITE | (flags.ALLOC_HOST_PTR if is_pocl_cpu(device) else 0)


def prepare(device: pyopencl.Device) -> None:
    if sys.platform == "linux" and is_pocl_cpu(device):
        name_unknown_processor(device)
        _require_linker(device.platform.version)


@functools.cache
def name_unknown_processor(device: pyopencl.Device) -> None:
    """Let PoCL compile on a processor newer than its LLVM, such as Zen 5.

    LLVM calls such a processor "generic", a name that its own compiler then rejects, and PoCL 3
    has no setting for it. The name follows the target triple in the driver's device record, so
    that one pointer is replaced. If the pair is not found, nothing is touched.
    """
    if not ("x86_64" in device.version and device.version.endswith("-generic")):
        return
    words = _peek(device.int_ptr, 8 * _DEVICE_RECORD_WORDS)
    pointers = struct.unpack(f"{len(words) // 8}Q", words)
    for index in range(1, len(pointers)):
        follows_triple = _peek(pointers[index - 1], 7) == b"x86_64-"
        if follows_triple and _peek(pointers[index], 8) == b"generic\0":
            features = set(Path("/proc/cpuinfo").read_text().split())
            name = next(name for name, needed in _PROCESSORS if needed <= features)
            libc = ctypes.CDLL(None)
            libc.strdup.restype = ctypes.c_void_p
            ctypes.c_void_p.from_address(device.int_ptr + 8 * index).value = libc.strdup(name)
            return


def _peek(address: int, size: int) -> bytes:
    """Read this process's memory; a bad address gives no bytes instead of a crash."""
    try:
        with open("/proc/self/mem", "rb", buffering=0) as memory:
            memory.seek(address)
            return memory.read(size)
    except (OSError, OverflowError, ValueError):
        return b""


@functools.cache
def _require_linker(platform_version: str) -> None:
    """Raise if PoCL cannot link, since it would abort the process at its first launch."""
    has_libgcc = glob.glob("/usr/lib*/gcc/*/*/libgcc.a")
    has_libc = glob.glob("/usr/lib*/libc.so") or glob.glob("/usr/lib/*/libc.so")
    if shutil.which("ld") and has_libgcc and has_libc:
        return
    # Some builds bring their own linker, so only a launch can tell: make it in a child. The
    # unique comment keeps the driver from reusing a kernel that it linked earlier.
    import uuid

    command = [sys.executable, "-c", _TRIAL_LAUNCH, platform_version, uuid.uuid4().hex]
    if subprocess.run(command, capture_output=True, check=False).returncode != 0:
        raise DeviceError(
            "the CPU driver (PoCL) needs a system linker (ld, with libgcc and libc), and there is "
            "none. Install one: `apt install gcc libc6-dev` on Debian and Ubuntu, or "
            "`dnf install gcc` on Fedora."
        )
