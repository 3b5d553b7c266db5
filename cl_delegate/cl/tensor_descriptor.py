"""Describes where each element of a tensor lies in device memory."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl
from numpy.typing import ArrayLike, DTypeLike, NDArray

from cl_delegate import dtypes
from cl_delegate.cl._images import IMAGE_KINDS
from cl_delegate.cl._tensor_selectors import Addressing, TensorSelectors
from cl_delegate.cl.context import CLContext
from cl_delegate.cl.gpu_object import AccessType, GPUObjectDescriptor, GPUResources
from cl_delegate.driver import health
from cl_delegate.errors import InputError
from cl_delegate.options import TensorStorageType, parse_storage

Storage = TensorStorageType
MAX_RANK = 8
# Kernels index with int, and may step a little past the end before they test the bound.
MAX_ELEMENTS = 2**31 - 2**24

_SLICED_TYPES = ("float32", "float16", "int32")
_MEMORY = pyopencl.mem_object_type
_EXTENT_LIMITS = {
    _MEMORY.IMAGE1D_BUFFER: ("image_buffer_max_size",),
    _MEMORY.IMAGE2D: ("image2d_max_width", "image2d_max_height"),
    _MEMORY.IMAGE3D: ("image3d_max_width", "image3d_max_height", "image3d_max_depth"),
    _MEMORY.IMAGE2D_ARRAY: ("image2d_max_width", "image2d_max_height", "image_array_max_layers"),
}
_AXIS_NAMES = {"B": "batch", "H": "height", "W": "width", "D": "depth", "C": "channels"}


class Layout(enum.Enum):
    """Orders a tensor's axes. DENSE is plain row-major; the rest slice channels in fours."""

    HWC = "HWC"
    BHWC = "BHWC"
    HWDC = "HWDC"
    BHWDC = "BHWDC"
    DENSE = "DENSE"


_LAYOUT_OF_RANK = {3: Layout.HWC, 4: Layout.BHWC, 5: Layout.BHWDC}


def as_bhwc(shape: Sequence[int]) -> tuple[int, int, int, int]:
    """Return a shape as four axes in the same row-major order. Leading axes fold into the batch."""
    *leading, height, width, channels = (1, 1, 1, *shape)
    return math.prod(leading), height, width, channels


class TensorDescriptor(GPUObjectDescriptor):
    """Describes a tensor's type, storage, shape and layout, with optional initial data.

    Without a `layout`, ranks 3, 4 and 5 mean HWC, BHWC and BHWDC.
    """

    def __init__(
        self,
        dtype: DTypeLike,
        storage: TensorStorageType | str,
        shape: Sequence[int],
        layout: Layout | str | None = None,
        *,
        data: ArrayLike | None = None,
    ) -> None:
        self.storage = parse_storage(storage)
        self.shape = _parse_shape(shape)
        self.layout = _parse_layout(layout, self.shape)
        allowed = dtypes.ALL_TYPES if self.is_dense else _SLICED_TYPES
        self.dtype = dtypes.element_type(dtype, allowed, f"a {self.layout.name} tensor")
        if self.is_dense and self.storage is not Storage.BUFFER:
            raise InputError(f"the DENSE layout needs BUFFER storage, not {self.storage.name}")
        if not self.is_dense and 0 in self.shape:
            raise InputError(f"the empty shape {self.shape} needs the DENSE layout")
        self._axes = "BHWC" if self.is_dense else self.layout.value
        sizes = dict(zip(self._axes, as_bhwc(shape) if self.is_dense else self.shape, strict=True))
        self.batch, self.height, self.width, self.depth, self.channels = (
            int(sizes.get(axis, 1)) for axis in "BHWDC"
        )
        self.slices = -(-self.channels // 4)
        self.data = None if data is None else self._host_data(data)

    def __repr__(self) -> str:
        fields = (self.dtype.name, self.storage.name, self.shape, self.layout.name)
        return f"TensorDescriptor{fields}"

    @property
    def is_dense(self) -> bool:
        return self.layout is Layout.DENSE

    @property
    def aligned_channels(self) -> int:
        """The channels that memory holds for each position, padding included."""
        unpadded = self.is_dense or self.storage is Storage.SINGLE_TEXTURE_2D
        return self.channels if unpadded else 4 * self.slices

    @property
    def size_in_bytes(self) -> int:
        positions = self.batch * self.height * self.width * self.depth
        return positions * self.aligned_channels * int(self.dtype.itemsize)

    @property
    def full_region(self) -> tuple[int, int, int]:
        """The extent of the memory in pixels; in elements for the DENSE layout."""
        columns = self.width * self.batch
        if self.is_dense:
            return math.prod(self.shape), 1, 1
        if self.storage in (Storage.BUFFER, Storage.IMAGE_BUFFER):
            return columns * self.height * self.depth * self.slices, 1, 1
        if self.storage in (Storage.TEXTURE_2D, Storage.SINGLE_TEXTURE_2D):
            return columns * self.depth, self.height * self.slices, 1
        return columns, self.height, self.depth * self.slices

    def obstacle(self, context: CLContext) -> str | None:
        """Return why the device cannot hold this tensor, or None if it can."""
        limits = context.device.limits
        forms = [health.IN_HALF] if self.dtype == np.float16 else []
        if not self.is_dense and context.device._fault_in(self.storage.name, *forms):
            return f"`cl-delegate doctor` found a fault in {self.storage.name} storage"
        if self.storage in IMAGE_KINDS and (reason := self._image_obstacle(context)):
            return reason
        if self.size_in_bytes > (limit := limits.max_allocation_size):
            return f"{self.size_in_bytes} bytes exceed the device's max_allocation_size, {limit}"
        if (elements := self.size_in_bytes // self.dtype.itemsize) > MAX_ELEMENTS:
            return f"{elements} elements exceed the limit of a tensor, {MAX_ELEMENTS}"
        return None

    def shape_mismatch(self, shape: Sequence[int]) -> str | None:
        """Return why data of that shape does not fit, naming the axis, or None if it does.

        Linear data fits if its length does. A sliced tensor also takes HWC, BHWC and BHWDC.
        """
        shape = tuple(shape)
        if shape in (self.shape, (math.prod(self.shape),)):
            return None
        if self.is_dense and len(shape) == len(self.shape):
            axes = [
                (f"axis {i}", a, b) for i, (a, b) in enumerate(zip(shape, self.shape, strict=True))
            ]
        elif not self.is_dense and len(shape) in _LAYOUT_OF_RANK:
            same_rank = len(shape) == len(self.shape)
            letters = self._axes if same_rank else _LAYOUT_OF_RANK[len(shape)].value
            given = dict(zip(letters, shape, strict=True))
            axes = [(n, given.get(a, 1), getattr(self, n)) for a, n in _AXIS_NAMES.items()]
        elif len(shape) == 1:
            axes = [("length", shape[0], math.prod(self.shape))]
        else:
            axes = [("rank", len(shape), len(self.shape))]
        for name, found, wanted in axes:
            if found != wanted:
                return f"shape {shape} does not fit {self.shape}: {name} is {found}, not {wanted}"
        return None

    def pack(self, data: ArrayLike) -> NDArray[Any]:
        """Return host data as a flat array in the device's order, with zeros in padding lanes."""
        array = self._host_data(data)
        if self.is_dense:
            return array.reshape(-1)
        padded = np.zeros(self._sliced_shape(), self.dtype)
        padded.reshape(-1, self.aligned_channels)[:, : self.channels] = array.reshape(
            -1, self.channels
        )
        return padded.transpose(self._memory_order()).ravel()

    def unpack(self, memory: NDArray[Any]) -> NDArray[Any]:
        """Return a flat array in the device's order as an array of the tensor's shape."""
        if self.is_dense:
            return memory.reshape(self.shape)
        order, sliced = self._memory_order(), self._sliced_shape()
        padded = memory.reshape([sliced[axis] for axis in order]).transpose(np.argsort(order))
        rows = padded.reshape(-1, self.aligned_channels)[:, : self.channels]
        return np.ascontiguousarray(rows).reshape(self.shape)

    def get_gpu_resources(self, access: AccessType = AccessType.READ) -> GPUResources:
        buffers, images = {}, {}
        if self._uses_buffer(access):
            buffers["buffer"] = dtypes.stored_type(self.dtype)
        if self._uses_image(access):
            _, name, c_type = IMAGE_KINDS[self.storage]
            images[name] = c_type
        return GPUResources(ints=tuple(self._sizes()), buffers=buffers, images=images)

    def perform_selector(self, selector: str, arguments: Sequence[str]) -> str:
        return TensorSelectors(self._addressing).perform(selector, arguments)

    @property
    def _addressing(self) -> Addressing:
        return Addressing(
            self.dtype, self.storage, self._axes, self.is_dense, self.channels % 4 == 0
        )

    def _uses_buffer(self, access: AccessType) -> bool:
        # Writes go through the buffer: Debian's PoCL crashes on writes to an image buffer.
        writes_image_buffer = self.storage is Storage.IMAGE_BUFFER and AccessType.WRITE in access
        return self.storage is Storage.BUFFER or writes_image_buffer

    def _uses_image(self, access: AccessType) -> bool:
        if self.storage is Storage.IMAGE_BUFFER:
            return AccessType.READ in access
        return self.storage is not Storage.BUFFER

    def _sizes(self) -> dict[str, int]:
        width_batched = self.width * self.batch
        return {
            "slice_stride": 4 if self.is_dense else width_batched * self.height,
            "width_div2": self.width // 2,
            "width_div4": self.width // 4,
            "width_batched": width_batched,
            "width_batched_div2": width_batched // 2,
            "width_batched_div4": width_batched // 4,
            "slices": self.slices,
            **{_AXIS_NAMES[axis]: getattr(self, _AXIS_NAMES[axis]) for axis in self._axes},
        }

    def _image_obstacle(self, context: CLContext) -> str | None:
        kind = IMAGE_KINDS[self.storage][0]
        if self.storage is Storage.SINGLE_TEXTURE_2D and self.channels > 4:
            return f"SINGLE_TEXTURE_2D holds at most 4 channels, not {self.channels}"
        if not context.supports_image_format(kind, self.dtype, self._pixel_channels):
            pixels = f"{self._pixel_channels} {self.dtype} channels"
            return f"the device has no {self.storage.name} image format with {pixels}"
        if self.storage is Storage.TEXTURE_3D and not context.device.supports_3d_image_writes:
            return "the device cannot write 3D images"
        is_one_layer = self.storage is Storage.TEXTURE_ARRAY and self.full_region[2] == 1
        if is_one_layer and not context.device._quirks.writes_single_layer_arrays:
            return "the driver loses writes to an image array of one layer"
        for extent, name in zip(self.full_region, _EXTENT_LIMITS[kind], strict=False):
            if extent > (limit := getattr(context.device.limits, name)):
                return f"{extent} pixels exceed the device's {name}, {limit}"
        return None

    @property
    def _pixel_channels(self) -> int:
        return self.channels if self.storage is Storage.SINGLE_TEXTURE_2D else 4

    def _sliced_shape(self) -> tuple[int, ...]:
        return self.batch, self.height, self.width, self.depth, self.slices, self._pixel_channels

    def _memory_order(self) -> list[int]:
        planar = self.storage in (Storage.TEXTURE_2D, Storage.SINGLE_TEXTURE_2D)
        return ["BHWDSL".index(axis) for axis in ("HSWBDL" if planar else "DSHWBL")]

    def _host_data(self, data: ArrayLike) -> NDArray[Any]:
        array = np.asarray(data)
        if self.dtype == np.float16 and array.dtype.name == "float32":
            array = array.astype(np.float16)
        array = dtypes.host_array(array, self.dtype, "this tensor")
        if mismatch := self.shape_mismatch(array.shape):
            raise InputError(mismatch)
        return array.reshape(self.shape)


def _parse_shape(shape: Sequence[int]) -> tuple[int, ...]:
    try:
        sizes = tuple(operator.index(size) for size in shape)
    except TypeError:
        raise InputError(f"a shape is a sequence of integers, not {shape!r}") from None
    if len(sizes) > MAX_RANK or min(sizes, default=0) < 0:
        raise InputError(f"a shape has up to {MAX_RANK} sizes, none negative, not {sizes}")
    return sizes


def _parse_layout(layout: Layout | str | None, shape: tuple[int, ...]) -> Layout:
    if layout is None:
        if len(shape) not in _LAYOUT_OF_RANK:
            raise InputError(f"no sliced layout has the rank of {shape}; use the DENSE layout")
        return _LAYOUT_OF_RANK[len(shape)]
    try:
        layout = Layout(layout.upper() if isinstance(layout, str) else layout)
    except ValueError:
        raise InputError(f"unknown layout {layout!r}") from None
    if layout is not Layout.DENSE and len(layout.value) != len(shape):
        raise InputError(f"the shape {shape} does not have the axes of {layout.name}")
    return layout
