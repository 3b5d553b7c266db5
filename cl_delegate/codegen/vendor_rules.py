"""What the compiler assumes about a vendor's GPUs, where no query tells it."""

from __future__ import annotations

import dataclasses

from cl_delegate.cl import CLDevice
from cl_delegate.cl.internals import sub_group_sizes


@dataclasses.dataclass(frozen=True, kw_only=True)
class VendorRules:
    """The defaults leave the tilings to the cost model."""

    # The 32-bit registers of a work item, beyond which it spills or its sub-group gets narrower.
    registers: int | None = None
    # So many of the driver's compute units share local memory, as one does on other GPUs.
    units_per_core: int = 1


def rules_of(device: CLDevice) -> VendorRules:
    """Recognize the vendor by its extensions."""

    def lists(prefix: str) -> bool:
        return device.is_gpu and any(name.startswith(prefix) for name in device.extensions)

    if lists("cl_intel_required_subgroup_size"):
        # A thread has 128 registers of the smallest sub-group's width, and should run 16 items.
        if sub_group_sizes(device)[:1] == (16,):
            return VendorRules(registers=128, units_per_core=8)
        return VendorRules(registers=64, units_per_core=16)
    if lists("cl_arm_"):
        return VendorRules(registers=64)
    if lists("cl_amd_device_attribute_query") or lists("cl_qcom_"):
        return VendorRules(registers=128)
    return VendorRules()
