"""Lists what particular drivers get wrong.

These are faults that no query or short probe reveals. Except for NVIDIA's, they are known from
TFLite's GPU delegate and from the drivers' issue trackers, and have not been seen on hardware here.
docs/troubleshooting.md lists them, with those that the kernels avoid on every device.
"""

from __future__ import annotations

import dataclasses
import re

import pyopencl

from cl_delegate.driver.discovery import is_cpu, is_gpu


@dataclasses.dataclass(frozen=True, kw_only=True)
class Quirks:
    """Describes one driver's faults. The defaults describe a driver that has none."""

    refusal: str | None = None  # Why the device cannot be used at all.
    launches_per_flush: int | None = None
    limits_runs_in_flight: bool = False  # Its memory grows while the host runs ahead.
    can_time_launches: bool = True
    writes_single_layer_arrays: bool = True
    has_accurate_half: bool = True  # Arithmetic; storing halves is exact everywhere.
    has_int64: bool = True
    understates_kernel_groups: bool = False
    builds_in_parallel: bool = False  # Known to be safe, and faster, in several threads.
    unoptimized_kernels: tuple[str, ...] = ()
    max_work_group_size: int | None = None
    max_allocation_size: int | None = None

    def build_options(self, kernel: str) -> list[str]:
        return ["-cl-opt-disable"] if kernel in self.unoptimized_kernels else []


def quirks_of(device: pyopencl.Device) -> Quirks:
    quirks = _of_vendor(device)
    if "EMBEDDED" in device.profile and "cles_khr_int64" not in device.extensions.split():
        # Offsets into a buffer then have 32 bits.
        return dataclasses.replace(quirks, has_int64=False, max_allocation_size=2 << 30)
    return quirks


def _of_vendor(device: pyopencl.Device) -> Quirks:
    if re.match(r"OpenCL C 1\.[01]\b", language := device.opencl_c_version.strip()):
        cure = "With Mesa, use Rusticl instead of Clover."
        return Quirks(refusal=f"offers only {language}, and 1.2 is needed. {cure}")
    # Adreno has its model in its version, and not in its name.
    identity = f"{device.name} {device.version} {device.vendor}".lower()
    if "adreno" in identity:
        return _adreno(_number(r"adreno\D{0,8}(\d{3})\b", identity))
    if "mali" in identity or "immortalis" in identity:
        return _mali(identity)
    if "powervr" in identity:
        return _powervr(identity, "cl_khr_fp16" in device.extensions.split())
    if "intel" in identity and is_gpu(device):
        # A larger buffer gives wrong results without a flag and a build option of Intel's own.
        return Quirks(max_allocation_size=(4 << 30) - (8 << 10))
    if device.platform.name.strip() == "Apple" and is_cpu(device):
        return Quirks(max_work_group_size=1)  # Whatever it says, once a kernel has a barrier.
    # Not by an extension: PoCL's CUDA back end lists NVIDIA's too.
    is_nvidia = "nvidia" in device.platform.name.lower()
    return Quirks(understates_kernel_groups=is_nvidia, builds_in_parallel=is_nvidia)


def _number(pattern: str, text: str) -> int | None:
    match = re.search(pattern, text)
    return int(match[1]) if match else None


def _adreno(model: int | None) -> Quirks:
    if model is None:  # The later ones have names such as X1-85.
        return Quirks()
    return Quirks(
        launches_per_flush=16 if model < 630 else None,
        writes_single_layer_arrays=model >= 600,
        can_time_launches=model >= 400,  # Some events carry absurd times.
    )


def _mali(identity: str) -> Quirks:
    is_midgard = _number(r"mali-t(\d+)", identity) is not None
    is_bifrost = _number(r"mali-g(\d+)", identity) in (31, 51, 52, 71, 72, 76)
    return Quirks(
        launches_per_flush=24,
        limits_runs_in_flight=is_midgard or is_bifrost,
        can_time_launches="mali-t6" not in identity,  # Finishing a profiling queue can hang.
    )


def _powervr(identity: str, lists_half: bool) -> Quirks:
    rogue = _number(r"\bg[emtx]?(\d{4})\b", identity)
    is_old = rogue is not None and rogue < 8000
    return Quirks(
        launches_per_flush=4 if is_old else 16,
        has_accurate_half=lists_half and not is_old,
        unoptimized_kernels=("concat_kernel",) if "ge8320" in identity else (),
    )
