"""Defines the options that `load`, the delegate and the command line share."""

from __future__ import annotations

import dataclasses
import enum
import numbers
import os
from collections.abc import Callable, Collection, Iterable
from typing import Any

from cl_delegate.errors import InputError, one_of
from cl_delegate.folders import absolute_folder

DEVICE_VARIABLE = "CL_DELEGATE_DEVICE"
PRECISIONS = ("f32", "f32_f16", "f16")
Progress = Callable[[int, int], None]


class TensorStorageType(enum.Enum):
    """Names the kinds of OpenCL memory that can hold a tensor."""

    BUFFER = "BUFFER"
    IMAGE_BUFFER = "IMAGE_BUFFER"
    TEXTURE_2D = "TEXTURE_2D"
    TEXTURE_3D = "TEXTURE_3D"
    TEXTURE_ARRAY = "TEXTURE_ARRAY"
    SINGLE_TEXTURE_2D = "SINGLE_TEXTURE_2D"


def parse_storage(storage: TensorStorageType | str) -> TensorStorageType:
    if isinstance(storage, TensorStorageType):
        return storage
    try:
        return TensorStorageType[str(storage).upper()]
    except KeyError:
        choices = one_of(TensorStorageType.__members__)
        raise InputError(f"unknown storage {storage!r}; use one of {choices}") from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Holds the keyword arguments of `load`. docs/python.md describes each."""

    device: Any = None
    precision: str = "f32"
    float32_nodes: Collection[int] = ()
    storage: TensorStorageType | str | None = None
    conv_variant: str | None = None
    fusion: bool = True
    chaining: bool | None = None
    vendor_kernels: bool = True
    matrix_units: bool = True
    bake_sizes: bool | None = None
    use_tuning: bool = True
    cache_dir: str | os.PathLike[str] | None = None
    on_progress: Progress | None = None
    store_plans: bool | None = None
    quick_start: bool | None = None

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise InputError(
                f"unknown precision {self.precision!r}; use one of {one_of(PRECISIONS)}"
            )
        object.__setattr__(self, "float32_nodes", _node_indices(self.float32_nodes))
        if self.storage is not None:
            object.__setattr__(self, "storage", parse_storage(self.storage))
        for name in ("fusion", "vendor_kernels", "matrix_units", "use_tuning"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}")
        for name in ("chaining", "bake_sizes", "store_plans", "quick_start"):
            if not isinstance(getattr(self, name), bool | None):
                raise InputError(f"{name} must be True, False or None, not {getattr(self, name)!r}")
        if not isinstance(self.cache_dir, str | os.PathLike | None):
            raise InputError(f"cache_dir must be a path, not {self.cache_dir!r}")
        if self.cache_dir is not None:
            object.__setattr__(self, "cache_dir", absolute_folder(self.cache_dir, "cache_dir"))
        if self.on_progress is not None and not callable(self.on_progress):
            raise InputError(f"on_progress must be callable, not {self.on_progress!r}")
        if self.quick_start and (names := against_quick_start(self)):
            raise InputError(
                f"quick_start=True cannot honour {one_of(names)}: the first runs use general "
                "kernels, while the model's own are built in the background"
            )


def against_quick_start(options: Options) -> list[str]:
    """Name the given options that choose kernels, or that watch them being built."""
    names = "storage", "conv_variant", "fusion", "chaining", "bake_sizes", "on_progress"
    return [name for name in names if getattr(options, name) is not getattr(Options, name)]


def _node_indices(given: Any) -> tuple[int, ...]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    items: list[Any] = list(given) if is_list else [None]
    if not all(isinstance(i, numbers.Integral) and not isinstance(i, bool) for i in items):
        raise InputError(f"float32_nodes takes a list of node indices, not {given!r}")
    if min(items, default=0) < 0:
        raise InputError(f"float32_nodes counts from 0, and names {min(items)}")
    return tuple(sorted(set(map(int, items))))


def make_options(**keywords: Any) -> Options:
    known = [field.name for field in dataclasses.fields(Options)]
    if unknown := sorted(keywords.keys() - known):
        raise InputError(f"unknown option {one_of(unknown)}; the options are {one_of(known)}")
    return Options(**keywords)


def options_for_model(options: Options, is_file: bool) -> Options:
    """Decide `store_plans`, if it is unset: a plan holds weights, so only a file's are stored."""
    wanted = is_file if options.store_plans is None else options.store_plans
    return dataclasses.replace(options, store_plans=wanted)


def without_quick_start(options: Options, user: str) -> Options:
    if options.quick_start:
        raise InputError(f"{user} has no quick start, so it cannot honour quick_start=True")
    return dataclasses.replace(options, quick_start=False)
