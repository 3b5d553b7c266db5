"""Defines how a kernel asks a memory object for its parameters."""

from __future__ import annotations

import abc
import dataclasses
import enum
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar

import pyopencl

from cl_delegate.driver.lifetime import release_finished
from cl_delegate.errors import InputError

_Object = TypeVar("_Object", bound="GPUObject")


class AccessType(enum.Flag):
    READ = 1
    WRITE = 2
    READ_WRITE = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class GPUResources:
    """Names an object's kernel parameters. Buffers and images map to their C types."""

    ints: tuple[str, ...] = ()
    floats: tuple[str, ...] = ()
    buffers: dict[str, str] = dataclasses.field(default_factory=dict)
    images: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [*self.ints, *self.floats, *self.buffers, *self.images]


class BufferResource(NamedTuple):
    """Pairs a buffer with an offset in bytes, so that many objects can share one parameter."""

    handle: pyopencl.Buffer
    offset: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class GPUResourcesWithValue:
    """Maps the names in `GPUResources` to numbers and memory handles."""

    ints: dict[str, int] = dataclasses.field(default_factory=dict)
    floats: dict[str, float] = dataclasses.field(default_factory=dict)
    buffers: dict[str, BufferResource] = dataclasses.field(default_factory=dict)
    images: dict[str, pyopencl.Image] = dataclasses.field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [*self.ints, *self.floats, *self.buffers, *self.images]


class GPUObjectDescriptor(abc.ABC):
    """Describes an object without allocating it, and turns its selectors into OpenCL C."""

    @abc.abstractmethod
    def get_gpu_resources(self, access: AccessType = AccessType.READ) -> GPUResources: ...

    @abc.abstractmethod
    def perform_selector(self, selector: str, arguments: Sequence[str]) -> str:
        """Expand `args.<object>.<selector>(<arguments>)`. `$name` stands for a resource."""


class GPUObject(abc.ABC):
    """Represents device memory that kernels can use. It is an uncopyable context manager."""

    _released = False

    @abc.abstractmethod
    def get_gpu_resources(
        self, descriptor: GPUObjectDescriptor, access: AccessType = AccessType.READ
    ) -> GPUResourcesWithValue: ...

    @abc.abstractmethod
    def _drop_memory(self) -> None: ...

    @property
    def released(self) -> bool:
        return self._released

    def release(self) -> None:
        """Give up the memory, which is freed once no view, kernel or queued command uses it."""
        self._released = True
        self._drop_memory()
        release_finished()

    def __enter__(self: _Object) -> _Object:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise InputError(
            f"a {type(self).__name__} cannot be copied or pickled; read its data and make a new one"
        )

    def _require_alive(self) -> None:
        if self._released:
            raise InputError(f"this {type(self).__name__} has been released")

    def _refuse_descriptor(self, descriptor: object, detail: str = "") -> NoReturn:
        raise InputError(
            f"this {type(self).__name__} does not answer that {type(descriptor).__name__}"
            + (f": {detail}" if detail else "")
        )
