"""The types that define an operator and its kernel variants."""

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
from cl_delegate.graph.element_order import Selection
from cl_delegate.ops.cost.model import CostModel, Work

# Keeps a custom operator from being mistaken for a builtin of the same name.
CUSTOM_PREFIX = "CUSTOM:"

FLOAT = ("float32",)
NUMBERS = ("float32", "int32", "int64")
ANY_TYPE = (*NUMBERS, "int8", "uint8", "int16", "bool")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Target:
    """The device properties and options on which kernel selection may depend."""

    is_gpu: bool
    compute_units: int
    group_size: int
    groups_per_unit: int  # The work groups that a compute unit should have in flight.
    local_memory: int
    half: bool  # Activations and weights are stored in half.
    capabilities: Capabilities
    costs: CostModel
    chained: bool  # The kernel runs as a stage of a persistent kernel, not as its own launch.
    max_group_size: int = 1024  # For a variant that chooses its own size.
    half_sums: bool = False  # Where `half` holds, products may be summed in half over short runs.
    # A layer with fewer products to a result is summed in float. It has few to save, and is
    # usually an early one, whose errors grow most.
    least_half_depth: int = 256

    @property
    def parallel_groups(self) -> int:
        return self.compute_units * self.groups_per_unit

    @functools.cached_property
    def sub_group_size(self) -> int:
        """The number of work items that run in lockstep."""
        if (unit := self.capabilities.matrix_unit) is not None:
            return unit.sub_group_size
        if (shuffles := self.capabilities.shuffles) is not None and shuffles.attribute:
            return shuffles.width
        return max(self.capabilities.sub_group_sizes, default=self.costs.sub_group_size)

    def has_registers(self, count: int) -> bool:
        """Return whether a work item can hold so many words, beside its addresses and counters."""
        registers = self.capabilities.rules.registers
        return registers is None or count <= registers - registers // 8

    @property
    def limits_unrolling(self) -> bool:
        """Whether loops stay rolled where the compiler would hoist more reads than can be held."""
        return self.capabilities.rules.registers is not None

    def waves(self, tiles: int) -> int:
        """Count the waves in which the device runs `tiles` work groups of a low-register kernel.

        A separate launch fits three times as many groups on a compute unit as a persistent kernel.
        """
        return ceil_div(tiles, self.parallel_groups * (1 if self.chained else 3))

    def cycles(self, work: Work) -> float:
        return self.costs.cycles(work, self.chained)

    def candidate(
        self, build: Callable[[], KernelCall], work: Work, tiling: tuple[int, ...] = ()
    ) -> Candidate:
        return Candidate(build, self.cycles(work), tiling, work)


@dataclasses.dataclass(kw_only=True)
class KernelCall:
    """A source file under kernels/, with its arguments.

    Fused elementwise code is applied to the tensor that `writes` names "dst". The kernel may also
    read the tensor that `writes` names "workspace".
    """

    file: str
    # Source files that precede `file`, such as an input loader. `header` holds macros that precede
    # them all.
    parts: list[str] = dataclasses.field(default_factory=list)
    header: str = ""
    statements: str = ""  # A custom operator's code, which replaces STATEMENTS in the file.
    tiles: int
    reads: dict[str, Value] = dataclasses.field(default_factory=dict)
    writes: dict[str, Value] = dataclasses.field(default_factory=dict)
    # For a tensor whose rows are only ever reached by sums of steps: the name of each step in
    # `ints`, and how many positions it has. A strided view then costs no division.
    row_steps: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)
    packed: dict[str, NDArray[Any]] = dataclasses.field(default_factory=dict)  # Read as 4-vectors.
    ints: dict[str, int] = dataclasses.field(default_factory=dict)
    floats: dict[str, float] = dataclasses.field(default_factory=dict)
    defines: dict[str, int] = dataclasses.field(default_factory=dict)
    scratch_bytes: int = 0
    attribute: str = ""  # The kernel attribute that fixes the size of its sub-groups.
    # A launch of its own may differ from the target in its group size and groups per compute unit.
    occupancy: tuple[int, int] | None = None
    instructions: int = 100  # The estimated instruction count, which predicts the build time.
    includes: list[str] = dataclasses.field(default_factory=list)  # Files that fused code needs.


@dataclasses.dataclass(frozen=True)
class Candidate:
    """One way to run a node. `cycles` is an estimate, meaningful only for ranking candidates."""

    build: Callable[[], KernelCall]
    cycles: float = 0.0
    tiling: tuple[int, ...] = ()  # A named tuple, if it has any fields.
    work: Work | None = None  # The terms behind `cycles`, for fitting the cost model.


@dataclasses.dataclass(frozen=True)
class Variant:
    """One algorithm for an operator. A variant offers no candidates for a node it cannot run."""

    name: str
    candidates: Callable[[Node, Target], Iterable[Candidate]]
    needs: tuple[Need, ...] = ()
    built_on: tuple[str, ...] = ()  # Variants whose code it shares, and so their driver faults.
    only_alone: bool = False  # It chooses its group's size, so it cannot be a stage of a chain.

    def unmet_need(self, capabilities: Capabilities) -> Need | None:
        return next((need for need in self.needs if not need.is_met(capabilities)), None)


@dataclasses.dataclass(frozen=True)
class Expression:
    """An OpenCL C expression on 4-vectors.

    In `template`, {0} and {1} are operands, {T} is the result's vector type, and {name} is an entry
    of `floats`.
    """

    template: str
    floats: dict[str, float] = dataclasses.field(default_factory=dict)
    tables: tuple[int, ...] = ()  # Operands that are passed as whole tensors, to be indexed.
    include: str | None = None  # The file under kernels/ that defines the functions it calls.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Operator:
    """An operator, which runs as an `expression`, as one of `variants`, or by `decompose`."""

    name: str
    infer: Callable[[Node], list[Shape]]
    inputs: int | range = 1
    # Inputs that may be omitted, besides a single trailing one.
    optional_inputs: Sequence[int] = ()
    options: type | None = None
    types: Sequence[str] = FLOAT  # The output's types. Inputs must match, unless `converts`.
    converts: bool = False
    # Returns each output's default type, where `types` and `converts` do not determine them.
    result_types: Callable[[Node], Sequence[np.dtype[Any]]] | None = None
    # Shape-determining inputs: integers that must be known at compile time. If one is computed at
    # run time, the node is compiled once its value is known.
    static_inputs: Sequence[int] = ()
    static_floats: bool = False  # The static inputs may also be floats.
    weights_input: int | None = None  # The input that may be quantized while activations are float.
    evaluate: Callable[[Node], NDArray[Any]] | None = None
    reads_data: bool = True  # False if `evaluate` needs only shapes.
    expression: Callable[[Node], Expression] | None = None
    # For an operator that only picks elements of its first input: which ones, in their new order.
    selection: Callable[[Node], Selection] | None = None
    variants: Sequence[Variant] = ()
    decompose: Callable[[Node], list[Node] | None] | None = None
    # Replaces the node before shape inference, for example to compute a data-dependent size.
    # `infer` then only validates the node, and returns the shapes that a model file would declare.
    expand: Callable[[Node], list[Node]] | None = None
    custom: bool = False
    internal: bool = False  # Made by the compiler or an eager call, never read from a model.
    limits: str = ""  # For the operator table of the docs.


def only_variant(name: str, build: Callable[[Node, Target], KernelCall]) -> tuple[Variant]:
    """Return the variants of an operator with one kernel, which has a work item per slice."""

    def candidates(node: Node, target: Target) -> list[Candidate]:
        cycles = streaming_cycles(tiles_of_slices(node.output, target), target)
        return [Candidate(lambda: build(node, target), cycles)]

    return (Variant(name, candidates),)


class _StreamingTerms(NamedTuple):
    launch: float
    latency: float


def streaming_cycles(tiles: int, target: Target, cycles_per_tile: float = 700) -> float:
    """Estimate the cycles of a memory-bound kernel from the cycles that one tile takes."""
    return target.cycles(
        Work("streaming", _StreamingTerms(1, target.waves(tiles) * cycles_per_tile))
    )


def same_shape(node: Node) -> list[Shape]:
    return [node.input(0).shape]


def require(condition: object, fault: str) -> None:
    """Raise ModelError unless `condition`, which holds for every valid model, is true."""
    if not condition:
        raise ModelError(fault)


def refuse_if(condition: object, reason: str) -> None:
    """Raise UnsupportedError if `condition` is true: the model is valid, but not supported."""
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
    """Count the work groups needed when each work item computes one 4-channel slice of `value`."""
    return ceil_div(value.rows * value.slices, target.group_size)


def row_major_steps(shape: Sequence[int]) -> list[int]:
    steps = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        steps[axis] = steps[axis + 1] * shape[axis + 1]
    return steps
