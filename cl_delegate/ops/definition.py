"""What an operator consists of."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cl_delegate.codegen.capabilities import Capabilities, Need
from cl_delegate.errors import ModelError, UnsupportedError
from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.cost.model import CostModel, Work

# Keeps a custom operator from passing for a builtin of the same name.
CUSTOM_PREFIX = "CUSTOM:"

FLOAT = ("float32",)
NUMBERS = ("float32", "int32", "int64")
ANY_TYPE = (*NUMBERS, "int8", "uint8", "int16", "bool")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Target:
    """All that the choice of a kernel may know about the device and the options."""

    is_gpu: bool
    compute_units: int
    group_size: int
    groups_per_unit: int  # Groups that a compute unit should have in flight.
    local_memory: int
    half: bool  # Activations and weights are stored in half.
    capabilities: Capabilities
    costs: CostModel
    chained: bool  # The operation will be a stage of a chain, and not a launch of its own.

    @property
    def parallel_groups(self) -> int:
        return self.compute_units * self.groups_per_unit

    @functools.cached_property
    def sub_group_size(self) -> int:
        """The number of work items that run in step."""
        if (unit := self.capabilities.matrix_unit) is not None:
            return unit.sub_group_size
        return max(self.capabilities.sub_group_sizes, default=self.costs.sub_group_size)

    def waves(self, tiles: int) -> int:
        """Counts the waves of a kernel with few registers. Alone, more of its groups fit a unit."""
        return ceil_div(tiles, self.parallel_groups * (1 if self.chained else 3))

    def cycles(self, work: Work) -> float:
        return self.costs.cycles(work, self.chained)

    def candidate(
        self, build: Callable[[], KernelCall], work: Work, tiling: tuple[int, ...] = ()
    ) -> Candidate:
        return Candidate(build, self.cycles(work), tiling, work)


@dataclasses.dataclass(kw_only=True)
class KernelCall:
    """A file of kernels/ with its arguments. The tensor that `writes` names "dst" takes links.

    One that it names "workspace" can be read too.
    """

    file: str
    # Files that precede it, such as a product's input loader, and macros that precede those.
    parts: list[str] = dataclasses.field(default_factory=list)
    header: str = ""
    statements: str = ""  # A user's code, for STATEMENTS in the file.
    tiles: int
    reads: dict[str, Value] = dataclasses.field(default_factory=dict)
    writes: dict[str, Value] = dataclasses.field(default_factory=dict)
    packed: dict[str, NDArray[Any]] = dataclasses.field(default_factory=dict)  # Four-vectors.
    ints: dict[str, int] = dataclasses.field(default_factory=dict)
    floats: dict[str, float] = dataclasses.field(default_factory=dict)
    defines: dict[str, int] = dataclasses.field(default_factory=dict)
    scratch_bytes: int = 0
    instructions: int = 100  # An estimate of its length, which the time to build it follows.
    includes: list[str] = dataclasses.field(default_factory=list)  # Files that linked code needs.


@dataclasses.dataclass(frozen=True)
class Candidate:
    """One way to run a node. `cycles` is an estimate, good only for comparing."""

    build: Callable[[], KernelCall]
    cycles: float = 0.0
    tiling: tuple[int, ...] = ()  # A named tuple, if it has any fields.
    work: Work | None = None  # What the estimate was made from, so that it can be fitted.


@dataclasses.dataclass(frozen=True)
class Variant:
    """An algorithm. It offers no candidate for a node that it cannot run."""

    name: str
    candidates: Callable[[Node, Target], Iterable[Candidate]]
    needs: tuple[Need, ...] = ()
    built_on: tuple[str, ...] = ()  # Variants whose code it shares, and so their driver faults.

    def unmet_need(self, capabilities: Capabilities) -> Need | None:
        return next((need for need in self.needs if not need.is_met(capabilities)), None)


@dataclasses.dataclass(frozen=True)
class Expression:
    """OpenCL C over four-vectors: {0} and {1} are operands, {T} their type, {name} a float."""

    template: str
    floats: dict[str, float] = dataclasses.field(default_factory=dict)
    tables: tuple[int, ...] = ()  # Operands that stand for their whole tensor, to be indexed.
    include: str | None = None  # The file of kernels/ that defines its functions.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Operator:
    """An operator runs as an `expression`, through `variants`, or as the nodes of `decompose`."""

    name: str
    infer: Callable[[Node], list[Shape]]
    inputs: int | range = 1
    optional_inputs: Sequence[int] = ()  # Those that a model may leave out, besides a short tail.
    options: type | None = None
    types: Sequence[str] = FLOAT  # Of the output and, unless `converts`, the other inputs.
    converts: bool = False
    # The usual type of each output, where their number or types are not plain from the above.
    result_types: Callable[[Node], Sequence[np.dtype[Any]]] | None = None
    # Integers that must be known when planning. If a run computes one, planning waits for it.
    static_inputs: Sequence[int] = ()
    static_floats: bool = False  # They may be floats too.
    weights_input: int | None = None  # May be a quantized constant, for float activations.
    evaluate: Callable[[Node], NDArray[Any]] | None = None
    reads_data: bool = True  # False if `evaluate` needs only shapes.
    expression: Callable[[Node], Expression] | None = None
    variants: Sequence[Variant] = ()
    decompose: Callable[[Node], list[Node] | None] | None = None
    # Replaces the node before any shape is known, such as to compute a size that depends on data.
    # `infer` then only checks the node, and gives the shapes that a file would declare.
    expand: Callable[[Node], list[Node]] | None = None
    custom: bool = False
    internal: bool = False  # Made by the compiler or an eager call, never read from a model.
    limits: str = ""  # For the operator table of the docs.


def only_variant(name: str, build: Callable[[Node, Target], KernelCall]) -> tuple[Variant]:
    """For an operator with one kernel, in which a work item makes one slice."""

    def candidates(node: Node, target: Target) -> list[Candidate]:
        cycles = streaming_cycles(tiles_of_slices(node.output, target), target)
        return [Candidate(lambda: build(node, target), cycles)]

    return (Variant(name, candidates),)


class _StreamingTerms(NamedTuple):
    launch: float
    latency: float


def streaming_cycles(tiles: int, target: Target, cycles_per_tile: float = 700) -> float:
    """Estimates a kernel that waits on memory, from the cycles that one tile takes."""
    return target.cycles(
        Work("streaming", _StreamingTerms(1, target.waves(tiles) * cycles_per_tile))
    )


def same_shape(node: Node) -> list[Shape]:
    return [node.input(0).shape]


def require(condition: object, fault: str) -> None:
    """For what every valid model satisfies."""
    if not condition:
        raise ModelError(fault)


def refuse_if(condition: object, reason: str) -> None:
    """For what is valid, but not implemented."""
    if condition:
        raise UnsupportedError(reason)


def require_rank(value: Value, rank: int, role: str) -> None:
    require(len(value.shape) == rank, f"its {role} must have rank {rank}, not shape {value.shape}")


def normalize_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def tiles_of_slices(value: Value, target: Target) -> int:
    """For kernels in which a work item makes one slice."""
    return ceil_div(value.rows * value.slices, target.group_size)


def row_major_steps(shape: Sequence[int]) -> list[int]:
    steps = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        steps[axis] = steps[axis + 1] * shape[axis + 1]
    return steps
