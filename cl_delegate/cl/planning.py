"""Makes an environment from a profile. The compiler can plan in it, but nothing can be built."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl
from numpy.typing import DTypeLike

from cl_delegate.cl import _images
from cl_delegate.cl.context import CLContext
from cl_delegate.cl.device import CLDevice
from cl_delegate.cl.environment import Environment
from cl_delegate.cl.profiles import DeviceProfile
from cl_delegate.driver.quirks import quirks_of
from cl_delegate.errors import DeviceError

# The extension that a probe needs in order to pass. Those not listed fail.
_PROBED_EXTENSIONS = {
    "HALF_ARITHMETIC": "cl_khr_fp16",
    "IMAGE_3D_WRITES": "cl_khr_3d_image_writes",
}
# The extensions through which a driver tells the sizes of its sub-groups.
_SIZE_QUERIES = ("cl_intel_required_subgroup_size", "cl_amd_device_attribute_query")
# No kernel uses these, but the compiler takes its rules for a vendor from them.
_VENDOR_MARKS = frozenset({"cl_arm_core_id", "cl_qcom_perf_hint"})


class ProfiledDevice(CLDevice):
    """Answers queries from a profile, and takes whatever that lists to work."""

    def __init__(self, profile: DeviceProfile) -> None:
        self.profile = profile
        self.handle = _stand_in_handle(profile)
        self.name, self.platform_name = profile.device_name, profile.platform_name
        self.driver_version = self.handle.driver_version
        self.is_gpu, self.is_cpu = True, False
        self.shares_host_memory = profile.shares_host_memory
        self.extensions, self.limits = profile.extensions, profile.limits
        self._quirks = quirks_of(self.handle)
        self._failed_features = frozenset()
        is_told = not self.extensions.isdisjoint(_SIZE_QUERIES)
        self._sub_group_sizes = profile.sub_group_sizes if is_told else ()

    def _passes_probe(self, capability: str, options: Sequence[str] = ()) -> bool:
        return capability == "INT64" or _PROBED_EXTENSIONS.get(capability) in self.extensions

    def _ready_context(self) -> pyopencl.Context:
        raise DeviceError(f"{self.name} is only a profile, on which nothing can run")


class _ProfiledContext(CLContext):
    def __init__(self, device: ProfiledDevice) -> None:
        self.device = device

    def supports_image_format(
        self, image_type: pyopencl.mem_object_type, dtype: DTypeLike, channels: int = 4
    ) -> bool:
        return _images.format_codes(np.dtype(dtype), channels) is not None


class PlanningEnvironment(Environment):
    """Has a device and a context that answer the compiler's questions, and needs no driver."""

    def __init__(self, profile: DeviceProfile) -> None:
        self.device = device = ProfiledDevice(profile)
        self.context = _ProfiledContext(device)


def runnable_on(profile: DeviceProfile, host: CLDevice) -> DeviceProfile:
    """Take from a profile what a real device lacks, so that the device can run its plans."""
    own, hosts = dataclasses.asdict(profile.limits), dataclasses.asdict(host.limits)
    limits = {name: min(own[name], hosts[name]) for name in own}
    limits["compute_units"] = own["compute_units"]
    limits["sub_buffer_alignment"] = max(own["sub_buffer_alignment"], hosts["sub_buffer_alignment"])
    extensions = profile.extensions & (host.extensions | _VENDOR_MARKS)
    sizes = [size for size in profile.sub_group_sizes if size in host._sub_group_sizes]
    if not sizes or extensions.isdisjoint(_SIZE_QUERIES):  # No width could be relied on.
        sizes = []
        extensions = frozenset(e for e in extensions if "subgroup" not in e and "_query" not in e)
    return dataclasses.replace(
        profile,
        limits=type(profile.limits)(**limits),
        extensions=extensions,
        sub_group_sizes=tuple(sizes),
    )


def _stand_in_handle(profile: DeviceProfile) -> Any:
    """Return an object with the attributes of a pyopencl device that planning reads."""
    return types.SimpleNamespace(
        name=profile.device_name,
        vendor=profile.vendor,
        version=profile.version,
        driver_version="profile",
        profile="FULL_PROFILE",
        opencl_c_version="OpenCL C 1.2",
        type=pyopencl.device_type.GPU,
        extensions=" ".join(sorted(profile.extensions)),
        platform=types.SimpleNamespace(name=profile.platform_name, version=profile.version),
    )
