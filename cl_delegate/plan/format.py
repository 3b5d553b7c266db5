"""Defines the execution plan: all that is needed to run one graph at one set of input shapes.

A plan is plain data. It refers to memory by `MemoryRef`, and holds no OpenCL object.
"""

from __future__ import annotations

import dataclasses
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cl_delegate.options import TensorStorageType
from cl_delegate.plan.mapped_file import is_key_in_file
from cl_delegate.plan.summary import Plan


class MemoryRef(NamedTuple):
    """Names one allocation by its position in the plan's field `kind`.

    "image_buffers" names the buffer under an entry of `images` that has IMAGE_BUFFER storage.
    """

    kind: Literal["io_buffers", "arena", "constants", "images", "image_buffers"]
    position: int


class Program(NamedTuple):
    """Holds complete OpenCL C source, and the options to build it with."""

    source: str
    build_options: tuple[str, ...]


class Chain(NamedTuple):
    """Describes a persistent kernel, which runs many operations in one launch."""

    stage_tasks: tuple[int, ...]  # The number of tasks in each stage.
    counter_bytes: int  # The size of the buffer with its task counters, which start as zeros.
    table_offset: int  # The place in that buffer of `table`, which describes the stages.
    table: bytes


@dataclasses.dataclass(frozen=True, kw_only=True)
class Launch:
    """Describes one kernel launch, with a one-dimensional grid.

    Each argument is a numpy scalar or a `MemoryRef`. A launch outside any plan has OpenCL memory
    objects in place of the references. A chain's kernel has three more parameters before these,
    which whoever loads it supplies: the fault word's buffer and offset, and the counters.
    """

    program: Program
    kernel_name: str
    groups: int
    group_size: int
    arguments: tuple[Any, ...]
    chain: Chain | None = None

    @property
    def operation_count(self) -> int:
        return len(self.chain.stage_tasks) if self.chain else 1


class Image(NamedTuple):
    """Describes an image that holds intermediate tensors of one BHWC shape."""

    dtype: np.dtype[Any]
    storage: TensorStorageType
    shape: tuple[int, ...]


class Region(NamedTuple):
    """Locates a dense array in a buffer. The offset and the size are in bytes."""

    offset: int
    size: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Constant(NamedTuple):
    """Locates a constant in its block, in bytes.

    The key is a hash of its content, or its place in the model's file if that is mapped.
    """

    key: str
    offset: int
    size: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConstantBlock:
    """Describes one allocation of constants. Blocks with equal keys have equal content.

    `chunks` has the content as (offset, bytes), so that planning copies no weights. It is None
    for a block that the device already holds.
    """

    key: str
    size: int
    constants: tuple[Constant, ...]
    chunks: tuple[tuple[int, NDArray[np.uint8]], ...] | None = dataclasses.field(
        compare=False, repr=False
    )

    @property
    def lies_in_file(self) -> bool:
        """Whether the constants are parts of a mapped file. All of a block's are, or none."""
        return is_key_in_file(self.constants[0].key)

    def content(self) -> NDArray[np.uint8]:
        """Join the chunks into the block's bytes, with zeros in the gaps."""
        assert self.chunks is not None
        if len(self.chunks) == 1 and self.chunks[0][1].size == self.size:
            return self.chunks[0][1]
        joined = np.zeros(self.size, np.uint8)
        for offset, chunk in self.chunks:
            joined[offset : offset + chunk.size] = chunk
        return joined


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExecutionPlan:
    """Lists the memory to allocate and the launches to make. Sizes and offsets are in bytes."""

    # The size of each input's buffer, and last that of the one buffer for all outputs.
    io_buffers: tuple[int, ...]
    outputs: tuple[Region, ...]
    # Where in the outputs' buffer the fault word lies: an int that a chain sets if it times out.
    fault_offset: int
    arena: tuple[int, ...]  # The sizes of the buffers for intermediate tensors.
    images: tuple[Image, ...]
    constants: tuple[ConstantBlock, ...]
    launches: tuple[Launch, ...]
    tensor_shapes: tuple[tuple[int, ...], ...]  # Of all the model's tensors, for `Interpreter`.
    summary: Plan

    @property
    def programs(self) -> list[Program]:
        """The distinct programs, in the order of their first launches."""
        return list(dict.fromkeys(launch.program for launch in self.launches))
