"""Finds the way in which a device shuffles values within a sub-group, and the width to rely on."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from cl_delegate.cl import CLDevice
from cl_delegate.cl.internals import sub_group_sizes
from cl_delegate.codegen.probes import Probe, passes
from cl_delegate.driver.kernel_files import specialized_file

FILE = "lib/sub_group.cl"
_DIALECTS = "PTX", "INTEL", "KHR", "AMD"
# No GPU that chooses a width for each kernel goes below this one.
_NARROWEST = 8


@dataclasses.dataclass(frozen=True)
class Shuffles:
    """A dialect of kernels/lib/sub_group.cl. Without one, local memory emulates the shuffles."""

    dialect: str | None
    width: int  # The real sub-groups may be wider.
    attribute: str = ""  # The kernel attribute that makes sure of the width.

    def defines(self, offset: int = 0) -> dict[str, int]:
        """`offset` counts the floats of scratch before those that the emulation may use."""
        switches = {f"{name}_SHUFFLES": int(name == self.dialect) for name in _DIALECTS}
        return switches | {"SHUFFLE_WIDTH": self.width, "SHUFFLE_OFFSET": offset}

    def probe(self, max_group_size: int) -> Probe:
        """The words include subnormal floats and NaNs, since halves and bytes travel as floats."""
        size = max(self.width, min(128, 1 << max_group_size.bit_length() - 1))
        lanes = np.arange(size)
        words = (lanes + 1 + lanes % 2 * 0x7F80_0000).astype(np.int32)
        masks = [1 << bit for bit in range(self.width.bit_length() - 1)]
        wanted = words[[[lanes ^ mask, lanes | 2 * mask - 1] for mask in masks]]
        source = specialized_file(FILE, self.defines()) + specialized_file(
            "probes/sub_group.cl", {}
        )
        return Probe(source, size, words, wanted, self.attribute, 4 * size, self.dialect == "PTX")


NVIDIA = Shuffles("PTX", 32)


def shuffles_of(device: CLDevice, vendor_kernels: bool, unit_size: int | None) -> Shuffles | None:
    """Return the first way that passes its test. A chain's stages share a matrix unit's width."""
    offered = [*_of_vendor(device, unit_size)] * vendor_kernels + [*_standard(device)]
    return next(filter(functools.partial(shuffles_work, device), offered), None)


def shuffles_work(device: CLDevice, shuffles: Shuffles) -> bool:
    return passes(device, shuffles, lambda: [shuffles.probe(device.limits.max_work_group_size)])


def _of_vendor(device: CLDevice, unit_size: int | None) -> Iterator[Shuffles]:
    extensions, sizes = device.extensions, sub_group_sizes(device)
    if device.supports_ptx:
        yield NVIDIA
    elif {"cl_intel_subgroups", "cl_intel_required_subgroup_size"} <= extensions:
        if (width := unit_size or 16) in sizes:
            yield Shuffles("INTEL", width, f"intel_reqd_sub_group_size({width})")
    elif "cl_amd_device_attribute_query" in extensions and sizes:
        # In waves of 64, RDNA's shuffle stays within 32 lanes. The test then fails.
        yield Shuffles("AMD", sizes[0])
    elif {"cl_khr_subgroup_shuffle", "cl_qcom_reqd_sub_group_size"} <= extensions:
        for width in (64, 32, 16):
            yield Shuffles("KHR", width, 'qcom_reqd_sub_group_size("half")')


def _standard(device: CLDevice) -> Iterator[Shuffles]:
    if "cl_khr_subgroup_shuffle" in device.extensions:
        if any(name.startswith("cl_arm_") for name in device.extensions):  # Mali has one width.
            yield Shuffles("KHR", 16)
        if (width := min(sub_group_sizes(device), default=_NARROWEST)) >= _NARROWEST:
            yield Shuffles("KHR", width)
