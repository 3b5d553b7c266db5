"""Describes GPUs that are not there, so that the compiler can plan for them.

Each profile has what the vendor's driver reports for one typical product. None was read from
hardware here, and memory sizes vary with the machine.
"""

from __future__ import annotations

import dataclasses

from cl_delegate.cl.device import DeviceLimits


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeviceProfile:
    """`extensions` lists only those that bear on kernels, or that tell the vendor."""

    device_name: str
    vendor: str
    platform_name: str
    version: str = "OpenCL 3.0"
    limits: DeviceLimits
    extensions: frozenset[str]
    sub_group_sizes: tuple[int, ...]
    shares_host_memory: bool


def _limits(units: int, group: int, local_kib: int, memory_gib: int, **others: int) -> DeviceLimits:
    usual = DeviceLimits(
        compute_units=units,
        max_work_group_size=group,
        local_memory_size=local_kib << 10,
        global_memory_size=memory_gib << 30,
        max_allocation_size=memory_gib << 28,
        max_parameter_size=1024,
        sub_buffer_alignment=128,
        image_buffer_max_size=1 << 27,
        image2d_max_width=16384,
        image2d_max_height=16384,
        image3d_max_width=2048,
        image3d_max_height=2048,
        image3d_max_depth=2048,
        image_array_max_layers=2048,
    )
    return dataclasses.replace(usual, **others)


_EVERYWHERE = frozenset({"cl_khr_fp16", "cl_khr_3d_image_writes"})
_SHUFFLES = frozenset({"cl_khr_subgroups", "cl_khr_subgroup_shuffle"})
_DPAS = "cl_intel_subgroup_matrix_multiply_accumulate"

# Intel counts vector engines as compute units. A work group runs on 8 or 16 of them.
_XE_LP = DeviceProfile(
    device_name="Intel(R) Iris(R) Xe Graphics",
    vendor="Intel(R) Corporation",
    platform_name="Intel(R) OpenCL Graphics",
    version="OpenCL 3.0 NEO",
    limits=_limits(96, 512, 64, 12, max_parameter_size=2048),
    extensions=_EVERYWHERE
    | _SHUFFLES
    | {
        "cl_intel_device_attribute_query",
        "cl_intel_required_subgroup_size",
        "cl_intel_subgroups",
        "cl_intel_subgroups_char",
        "cl_intel_subgroups_short",
        "cl_khr_integer_dot_product",
    },
    sub_group_sizes=(8, 16, 32),
    shares_host_memory=True,
)

PROFILES = {
    "intel-xe-lp": _XE_LP,
    "intel-arc": dataclasses.replace(
        _XE_LP,
        device_name="Intel(R) Arc(TM) A770 Graphics",
        limits=_limits(512, 1024, 64, 15, max_parameter_size=2048),
        extensions=_XE_LP.extensions | {_DPAS},
        shares_host_memory=False,
    ),
    "intel-xe2": dataclasses.replace(
        _XE_LP,
        device_name="Intel(R) Arc(TM) 140V GPU",
        limits=_limits(64, 1024, 128, 12, max_parameter_size=2048),
        extensions=_XE_LP.extensions | {_DPAS},
        sub_group_sizes=(16, 32),
    ),
    # A Radeon RX 7900 XTX. AMD counts pairs of its compute units.
    "amd-rdna3": DeviceProfile(
        device_name="gfx1100",
        vendor="Advanced Micro Devices, Inc.",
        platform_name="AMD Accelerated Parallel Processing",
        version="OpenCL 2.0",
        limits=_limits(48, 256, 64, 24, max_allocation_size=20 << 30),
        extensions=_EVERYWHERE | {"cl_amd_device_attribute_query", "cl_khr_subgroups"},
        sub_group_sizes=(32,),
        shares_host_memory=False,
    ),
    "adreno-7xx": DeviceProfile(
        device_name="QUALCOMM Adreno(TM) 740",
        vendor="QUALCOMM",
        platform_name="QUALCOMM Snapdragon(TM)",
        version="OpenCL 3.0 Adreno(TM) 740",
        limits=_limits(6, 1024, 32, 4),
        extensions=_EVERYWHERE
        | {
            "cl_khr_subgroups",
            "cl_qcom_dot_product8",
            "cl_qcom_perf_hint",
            "cl_qcom_reqd_sub_group_size",
            "cl_qcom_subgroup_shuffle",
        },
        sub_group_sizes=(64, 128),
        shares_host_memory=True,
    ),
    "mali-g710": DeviceProfile(
        device_name="Mali-G710 r0p0",
        vendor="ARM",
        platform_name="ARM Platform",
        limits=_limits(7, 1024, 32, 8, image_buffer_max_size=65536),
        extensions=_EVERYWHERE
        | _SHUFFLES
        | {"cl_arm_core_id", "cl_arm_integer_dot_product_int8", "cl_khr_integer_dot_product"},
        sub_group_sizes=(16,),
        shares_host_memory=True,
    ),
}
