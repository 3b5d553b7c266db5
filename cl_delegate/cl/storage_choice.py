"""Chooses a tensor's layout from the storage that was asked for and the device's limits."""

import numpy as np

from cl_delegate.cl.context import CLContext
from cl_delegate.cl.tensor_descriptor import Layout, TensorDescriptor, as_bhwc
from cl_delegate.errors import DeviceError
from cl_delegate.options import TensorStorageType as Storage

_FALLBACKS = (Storage.IMAGE_BUFFER, Storage.BUFFER)


def describe(
    shape: tuple[int, ...], dtype: np.dtype[np.generic], storage: Storage | None, context: CLContext
) -> TensorDescriptor:
    """Describe a sliced tensor in `storage` or a fallback that fits, or else a dense one."""
    if storage is not None and dtype.name in ("float32", "float16", "int32") and 0 not in shape:
        for choice in (storage, *_FALLBACKS):
            sliced = TensorDescriptor(dtype, choice, as_bhwc(shape))
            if sliced.obstacle(context) is None:
                return sliced
    dense = TensorDescriptor(dtype, Storage.BUFFER, shape, Layout.DENSE)
    if obstacle := dense.obstacle(context):
        raise DeviceError(f"{context.device.name} cannot hold a tensor of {shape}: {obstacle}")
    return dense
