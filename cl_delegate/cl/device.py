"""Queries a device's limits, and probes its capabilities."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl

from cl_delegate.cl import _images
from cl_delegate.driver import discovery, health, loader, pocl, process
from cl_delegate.driver.builds import build_from_source
from cl_delegate.driver.calls import driver_errors
from cl_delegate.driver.kernel_files import read_kernel_file
from cl_delegate.driver.quirks import Quirks, quirks_of
from cl_delegate.driver.shutdown import driver_call
from cl_delegate.errors import DeviceError

_contexts: dict[pyopencl.Device, pyopencl.Context] = {}
_contexts_lock = threading.RLock()


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeviceLimits:
    """Holds sizes in bytes, and image extents in pixels (zero on a device without images)."""

    compute_units: int
    max_work_group_size: int
    local_memory_size: int
    global_memory_size: int
    max_allocation_size: int
    max_parameter_size: int
    sub_buffer_alignment: int
    image_buffer_max_size: int = 0
    image2d_max_width: int = 0
    image2d_max_height: int = 0
    image3d_max_width: int = 0
    image3d_max_height: int = 0
    image3d_max_depth: int = 0
    image_array_max_layers: int = 0


class CLDevice:
    """Wraps an OpenCL device. Probes run in `context`, or else in the device's shared context."""

    def __init__(self, handle: pyopencl.Device, context: pyopencl.Context | None = None) -> None:
        self.handle = handle
        self.name = handle.name.strip()
        self.platform_name = handle.platform.name.strip()
        self.driver_version = handle.driver_version.strip()
        self.is_gpu = discovery.is_gpu(handle)
        self.is_cpu = discovery.is_cpu(handle)
        self.shares_host_memory = discovery.shares_host_memory(handle)
        self.extensions = frozenset(handle.extensions.split())
        self._quirks = quirks_of(handle)
        self.limits = _read_limits(handle, self._quirks)
        self._failed_features = health.failed_features(handle)
        self._allocation_flags = pocl.allocation_flags(handle)
        self._context = context

    @classmethod
    def all(cls) -> list[CLDevice]:
        """Return the devices of all platforms, in the order that `device=<index>` counts."""
        return [cls(handle) for handle in discovery.all_devices()]

    @classmethod
    def select(cls, choice: int | str | None = None) -> CLDevice:
        """Return the best device that matches an index, part of a name, "gpu" or "cpu"."""
        return cls(discovery.select_device(choice))

    def __repr__(self) -> str:
        return f"CLDevice({self.name!r})"

    @property
    def supports_images(self) -> bool:
        return self.limits.image2d_max_width > 0

    @functools.cached_property
    def supports_3d_image_writes(self) -> bool:
        return self.supports_images and self._passes_probe("IMAGE_3D_WRITES")

    @functools.cached_property
    def supports_half_arithmetic(self) -> bool:
        return self._quirks.has_accurate_half and self._passes_probe("HALF_ARITHMETIC")

    @functools.cached_property
    def supports_int64(self) -> bool:
        is_offered = self._quirks.has_int64 and not self._fault_in(health.INT64)
        return is_offered and self._passes_probe("INT64")

    @functools.cached_property
    def supports_ptx(self) -> bool:
        """Whether kernels can use NVIDIA's matrix units and memory ordering through inline PTX."""
        if "cl_nv_device_attribute_query" not in self.extensions:
            return False  # Another vendor's assembler may abort on PTX instead of refusing it.
        if self._fault_in(health.VENDOR_KERNELS):
            return False
        return self._accepts_register_limit or self._passes_probe("PTX")

    @functools.cached_property
    def _accepts_register_limit(self) -> bool:
        """Whether PTX builds with NVIDIA's option, which PoCL's CUDA back end lacks."""
        may_take_ptx = "cl_nv_device_attribute_query" in self.extensions
        return may_take_ptx and self._passes_probe("PTX", ["-cl-nv-maxrregcount=128"])

    @functools.cached_property
    def _sub_group_sizes(self) -> tuple[int, ...]:
        return loader.sub_group_sizes(self.handle)

    @functools.cached_property
    def _has_warp_groups(self) -> bool:
        """Whether Hopper's warp-group products work. No other generation has them."""
        if "cl_nv_device_attribute_query" not in self.extensions or not self.supports_ptx:
            return False
        return self.handle.compute_capability_major_nv == 9 and self._passes_probe("WARP_GROUP")

    def _fault_in(self, feature: str, *forms: str) -> bool:
        """Return whether `doctor` saw the feature fail, or one of those forms of it."""
        return not self._failed_features.isdisjoint([feature, *(f"{feature} {f}" for f in forms)])

    def _passes_probe(self, capability: str, options: Sequence[str] = ()) -> bool:
        """Build and run one of the probe kernels, and return whether it gave the right answer."""
        context, answer = self._ready_context(), np.array([6, 7], np.int32)
        flags = pyopencl.mem_flags.READ_WRITE | pyopencl.mem_flags.COPY_HOST_PTR
        with contextlib.suppress(DeviceError, pyopencl.Error), driver_call:
            buffer = pyopencl.Buffer(context, flags, hostbuf=answer)
            items = {"PTX": 32, "WARP_GROUP": 128}.get(capability, 1)
            queue = self._run_probe(capability, "", items, buffer, options=options)
            pyopencl.enqueue_copy(queue, answer, buffer)
        return bool(answer[0] == 42)

    def _copies_pixels(self, dtype: np.dtype[Any], channels: int) -> bool:
        """Return whether a kernel can copy an image of that format.

        PoCL lists one-channel half images, and then reads a constant from them.
        """
        context, suffix = self._ready_context(), "f" if dtype.kind == "f" else "i"
        pixels = np.arange(1, 1 + 2 * channels, dtype=dtype)
        copied, region = np.zeros_like(pixels), (2, 1, 1)
        macros = f"#define READ_IMAGE read_image{suffix}\n#define WRITE_IMAGE write_image{suffix}"
        with contextlib.suppress(DeviceError, pyopencl.Error), driver_call:
            kind = pyopencl.mem_object_type.IMAGE2D
            images = [
                _images.create_image(context, kind, region, dtype, channels, pixels=content)
                for content in (pixels, copied)
            ]
            queue = self._run_probe("IMAGE_COPY", macros, 2, *images)
            pyopencl.enqueue_copy(queue, copied, images[1], origin=(0, 0, 0), region=region)
        return np.array_equal(copied, pixels)

    def _run_probe(
        self, capability: str, macros: str, items: int, *memory: Any, options: Sequence[str] = ()
    ) -> pyopencl.CommandQueue:
        context = self._ready_context()
        probes = read_kernel_file("probes/features.cl")
        if capability == "WARP_GROUP":  # Its marks would make every other probe build twice.
            probes = read_kernel_file("probes/warp_group.cl")
        source = f"#define PROBE_{capability} 1\n{macros}\n{probes}"
        kernel = pyopencl.Kernel(build_from_source(context, self.handle, source, options), "probe")
        for index, argument in enumerate(memory):
            kernel.set_arg(index, argument)
        queue = pyopencl.CommandQueue(context, self.handle)
        pyopencl.enqueue_nd_range_kernel(queue, kernel, (items,), (items,)).wait()
        return queue

    def _begin_opening(self) -> None:
        """Start creating the shared context in the background."""
        self._require_usable()
        if self.handle not in _contexts:
            process.begin_context(self.handle.int_ptr)

    def _ready_context(self) -> pyopencl.Context:
        """Return the context to work in. Raise if the driver is unusable."""
        self._require_usable()
        if self._context is not None:
            return self._context
        with _contexts_lock, driver_errors(f"open {self.name}"):
            if self.handle not in _contexts:
                made = process.context_of(self.handle.int_ptr)
                if made:
                    context = pyopencl.Context.from_int_ptr(made)
                else:
                    context = process.sparing_signals(lambda: pyopencl.Context([self.handle]))
                _contexts.setdefault(self.handle, context)  # A signal handler may have come first.
            return _contexts[self.handle]

    def _require_usable(self) -> None:
        if self._quirks.refusal:
            raise DeviceError(f"{self.name} {self._quirks.refusal}")
        if self._fault_in(health.BASICS):
            raise DeviceError(health.refusal(self.name, health.BASICS))
        pocl.prepare(self.handle)

    @property
    def _driver_identity(self) -> tuple[str, ...]:
        return (
            self.name,
            self.handle.version,
            self.driver_version,
            self.handle.platform.version,
            os.environ.get("PYOPENCL_BUILD_OPTIONS", ""),
        )


def _read_limits(device: pyopencl.Device, quirks: Quirks) -> DeviceLimits:
    group_size = min(device.max_work_group_size, device.max_work_item_sizes[0])
    allocation_size = device.max_mem_alloc_size
    limits = DeviceLimits(
        compute_units=device.max_compute_units,
        max_work_group_size=min(group_size, quirks.max_work_group_size or group_size),
        local_memory_size=device.local_mem_size,
        global_memory_size=device.global_mem_size,
        max_allocation_size=min(allocation_size, quirks.max_allocation_size or allocation_size),
        max_parameter_size=device.max_parameter_size,
        sub_buffer_alignment=device.mem_base_addr_align // 8,
    )
    if not device.image_support:
        return limits
    return dataclasses.replace(
        limits,
        image_buffer_max_size=device.image_max_buffer_size,
        image2d_max_width=device.image2d_max_width,
        image2d_max_height=device.image2d_max_height,
        image3d_max_width=device.image3d_max_width,
        image3d_max_height=device.image3d_max_height,
        image3d_max_depth=device.image3d_max_depth,
        image_array_max_layers=device.image_max_array_size,
    )
