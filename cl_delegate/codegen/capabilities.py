"""The record of what a device's kernels may use, and the needs that variants state against it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from cl_delegate.cl import CLDevice
from cl_delegate.cl.internals import failed_features, sub_group_sizes
from cl_delegate.codegen import matrix_units, panel_units
from cl_delegate.codegen.arithmetic_probes import dot_products_work, half_sums_work
from cl_delegate.codegen.matrix_units import MatrixUnit
from cl_delegate.codegen.panel_units import PanelUnit
from cl_delegate.codegen.sub_groups import Shuffles, shuffles_of
from cl_delegate.codegen.unit_probe import unit_works
from cl_delegate.codegen.vendor_rules import VendorRules, rules_of
from cl_delegate.driver import health
from cl_delegate.options import Options

# AMD lists no extension for its dot products.
_VENDOR_DOT_PRODUCTS = "cl_arm_integer_dot_product_int8", "cl_amd_device_attribute_query"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Capabilities:
    """It is plain data, so it can also describe a device that is not there."""

    sub_group_sizes: tuple[int, ...] = ()  # Empty if the driver does not tell.
    shuffles: Shuffles | None = None
    matrix_unit: MatrixUnit | None = None
    panel_unit: PanelUnit | None = None
    integer_dot_products: bool = False
    half_arithmetic: bool = False
    # Work groups of one launch can order their memory accesses with acquire and release.
    memory_ordering: bool = False
    inline_ptx: bool = False
    rules: VendorRules = dataclasses.field(default_factory=VendorRules)
    faults: frozenset[str] = frozenset()  # The features that `cl-delegate doctor` saw fail.

    def has_fault(self, feature: str, *forms: str) -> bool:
        """Returns whether the feature has failed, or one of those forms of it."""
        return not self.faults.isdisjoint([feature, *(f"{feature} {form}" for form in forms)])


class Need(NamedTuple):
    """Something that a variant cannot run without. The description completes "it needs ..."."""

    description: str
    is_met: Callable[[Capabilities], bool]


MATRIX_UNIT = Need("a matrix unit", lambda found: found.matrix_unit is not None)
PANEL_UNIT = Need("NVIDIA's matrix unit", lambda found: found.panel_unit is not None)
LARGE_PANELS = Need(
    "the matrix unit of NVIDIA's Hopper",
    lambda found: found.panel_unit is not None and found.panel_unit.extended_memory > 0,
)


def plain_capabilities(device: CLDevice) -> Capabilities:
    """Queries a device, but runs no probe, and so offers nothing that needs one."""
    return Capabilities(
        sub_group_sizes=sub_group_sizes(device),
        rules=rules_of(device),
        faults=failed_features(device),
    )


def capabilities_for(device: CLDevice, options: Options) -> Capabilities:
    """Probes a device only for what the options allow."""
    half = options.precision == "f16"
    return capabilities_of(device, options.vendor_kernels, options.matrix_units, half)


def capabilities_of(
    device: CLDevice, vendor_kernels: bool = True, units: bool = True, half_arithmetic: bool = True
) -> Capabilities:
    """Queries and probes a device. Without `vendor_kernels`, only standard OpenCL counts."""
    vendor_kernels = vendor_kernels and health.VENDOR_KERNELS not in failed_features(device)
    ptx = vendor_kernels and device.supports_ptx
    unit = _matrix_unit(device) if vendor_kernels and units else None
    panels = (u for u in panel_units.PANEL_UNITS if unit is not None and u.is_present(device))
    # Beside NVIDIA's unit, the portable kernels run small layers in the forms that were fitted.
    refines = device.is_gpu and not (ptx and unit is not None)
    unit_size = unit.sub_group_size if unit else None
    return dataclasses.replace(
        plain_capabilities(device),
        shuffles=shuffles_of(device, vendor_kernels, unit_size) if refines else None,
        matrix_unit=unit,
        panel_unit=next(panels, None),
        integer_dot_products=refines and _has_dot_products(device, vendor_kernels, ptx),
        half_arithmetic=refines and half_arithmetic and _has_half_arithmetic(device, ptx),
        memory_ordering=ptx,
        inline_ptx=ptx,
    )


def _has_dot_products(device: CLDevice, vendor_kernels: bool, ptx: bool) -> bool:
    listed = "cl_khr_integer_dot_product", *_VENDOR_DOT_PRODUCTS * vendor_kernels
    return (ptx or not device.extensions.isdisjoint(listed)) and dot_products_work(device, ptx)


def _has_half_arithmetic(device: CLDevice, ptx: bool) -> bool:
    may_have = "cl_khr_fp16" in device.extensions or device.supports_ptx  # NVIDIA does not list it.
    return may_have and device.supports_half_arithmetic and half_sums_work(device, ptx)


def _matrix_unit(device: CLDevice) -> MatrixUnit | None:
    present = (unit for unit in matrix_units.MATRIX_UNITS if unit.is_present(device))
    return next((u for u in present if not u.needs_probe or unit_works(device, u)), None)
