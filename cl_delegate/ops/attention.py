"""Two batched products with a softmax between them, as one kernel. The compiler joins them."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.definition import (
    Candidate,
    KernelCall,
    Operator,
    Target,
    Variant,
    ceil_div,
    row_major_steps,
    streaming_cycles,
)

ATTENTION = "ATTENTION"
BATCH_AXES = 3
# The slices of results that one work item may hold in registers.
_MAX_SUMS = 16


@dataclasses.dataclass(frozen=True)
class Matrices:
    """Where a batch of matrices lies in a tensor, which may have its axes in another order.

    Steps count the tensor's rows. With `is_across`, a matrix's columns are those rows.
    """

    tensor: Value
    batch: tuple[tuple[int, int], ...]  # The size and step of each axis, the innermost first.
    row_step: int
    is_across: bool

    @classmethod
    def of(cls, tensor: Value, axes: Sequence[int], batch: Shape) -> Matrices | None:
        """`axes` are the tensor's, in the matrices' order. They broadcast to `batch`."""
        steps = [*row_major_steps(tensor.shape[:-1]), 0]
        channel_axis, (*outer, rows, columns) = len(axes) - 1, axes
        own = [steps[axis] * (tensor.shape[axis] > 1) for axis in reversed(outer)]
        pairs = itertools.zip_longest(reversed(batch), own, fillvalue=0)
        kept = tuple((size, step) for size, step in pairs if size > 1)
        if channel_axis in outer or len(kept) > BATCH_AXES:
            return None
        return cls(tensor, kept, steps[rows] + steps[columns], rows == channel_axis)

    def ints(self, name: str) -> dict[str, int]:
        ints = {f"{name}_row_step": self.row_step}
        for number, (size, step) in enumerate([*self.batch, *[(1, 0)] * BATCH_AXES][:BATCH_AXES]):
            ints[f"{name}_size{number}"], ints[f"{name}_step{number}"] = size, step
        return ints


@dataclasses.dataclass(frozen=True, kw_only=True)
class Attention:
    """Each matrix has a row for each query, or for each key. Only `keys` may lie across."""

    queries: Matrices
    keys: Matrices
    values: Matrices
    result: Matrices
    scores_shape: Shape
    beta: float


class _Tiling(NamedTuple):
    teams: int
    rows: int


def _candidates(node: Node, target: Target) -> Iterator[Candidate]:
    problem: Attention = node.options
    for tiling in itertools.starmap(_Tiling, itertools.product((1, 2, 4, 8, 16, 32), (1, 2, 4))):
        is_wasteful = tiling.teams * tiling.rows >= 2 * problem.scores_shape[-2]
        if is_wasteful or tiling.teams > target.group_size:
            continue
        fits = tiling.rows * _value_split(problem, tiling, target)[1] <= _MAX_SUMS
        if fits and _scratch_bytes(problem, tiling, target) <= target.local_memory:
            build = functools.partial(_call, problem, tiling, target)
            yield Candidate(build, _cycles(problem, tiling, target), tiling)


def _value_split(problem: Attention, tiling: _Tiling, target: Target) -> tuple[int, int]:
    """The members of a team that share the slices of a result, and the slices of each."""
    slices = problem.values.tensor.slices
    lanes = min(target.group_size // tiling.teams, 1 << (slices - 1).bit_length())
    return lanes, ceil_div(slices, lanes)


def _scratch_bytes(problem: Attention, tiling: _Tiling, target: Target) -> int:
    queries = tiling.teams * tiling.rows * problem.queries.tensor.slices
    return 16 * ((2 + tiling.rows) * target.group_size + queries)


def _tiles(problem: Attention, tiling: _Tiling) -> tuple[int, int]:
    """Of one matrix, and of all."""
    *batch, queries, _ = problem.scores_shape
    tiles = ceil_div(queries, tiling.teams * tiling.rows)
    return tiles, tiles * math.prod(batch)


def _cycles(problem: Attention, tiling: _Tiling, target: Target) -> float:
    team_size, tiles = target.group_size // tiling.teams, _tiles(problem, tiling)[1]
    turns = ceil_div(problem.scores_shape[-1], 4 * team_size)
    lanes, value_steps = _value_split(problem, tiling, target)
    steps = problem.queries.tensor.slices + lanes * value_steps  # Each reads four slices.
    instructions = turns * (steps * (12 + 17 * tiling.rows) + 150 + 60 * tiling.rows)
    if not target.is_gpu:
        return tiles * (instructions + 200 * turns * (team_size > 1))
    # The teams of a warp read the same keys, and its other work items each another cache line.
    lines = turns * 4 * problem.queries.tensor.slices * ceil_div(32, tiling.teams)
    busy = (
        ceil_div(tiles, target.compute_units) * target.group_size / 32 * (instructions / 3 + lines)
    )
    return streaming_cycles(tiles, target, turns * (600 + 100 * steps)) + busy


def _call(problem: Attention, tiling: _Tiling, target: Target) -> KernelCall:
    team_size, (query_tiles, tiles) = target.group_size // tiling.teams, _tiles(problem, tiling)
    lanes, value_steps = _value_split(problem, tiling, target)
    *_, query_count, key_count = problem.scores_shape
    read = {"queries": problem.queries, "keys": problem.keys, "values": problem.values}
    ints = {"query_tiles": query_tiles, "query_count": query_count, "key_count": key_count}
    for name, matrices in (read | {"result": problem.result}).items():
        ints |= matrices.ints(name)
    return KernelCall(
        file="attention.cl",
        tiles=tiles,
        reads={name: matrices.tensor for name, matrices in read.items()},
        writes={"dst": problem.result.tensor},
        ints=ints,
        floats={"beta": problem.beta},
        defines={
            "ROWS": tiling.rows,
            "TEAM_SIZE": team_size,
            "TEAMWORK": team_size > 1,
            "VALUE_LANES": lanes,
            "VALUE_STEPS": value_steps,
            "SPLIT_KEYS": lanes < team_size,
            "KEYS_ACROSS": problem.keys.is_across,
            "INTEGERS": False,
        },
        scratch_bytes=_scratch_bytes(problem, tiling, target),
    )


OPERATORS = (
    Operator(
        name=ATTENTION,
        infer=lambda node: [node.output.shape],
        variants=[Variant("attention", _candidates)],
        internal=True,
    ),
)
