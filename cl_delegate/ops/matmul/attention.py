"""The internal operator ATTENTION, which the compiler makes, and its portable kernel."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from cl_delegate.codegen.capabilities import LARGE_PANELS, MATRIX_UNIT
from cl_delegate.graph import Node
from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import Candidate, KernelCall, Operator, Target, Variant, ceil_div
from cl_delegate.ops.matmul import attention_mma, attention_pipelined, attention_tiled
from cl_delegate.ops.matmul.arithmetic import Arithmetic, attach_arithmetic
from cl_delegate.ops.matmul.attention_problem import Attention
from cl_delegate.ops.shuffling import attach_group_reduce

ATTENTION = "ATTENTION"
# The most output slices that one work item may hold in registers.
_MAX_SUMS = 16


class _Tiling(NamedTuple):
    """A work group holds `reduction_groups`, each of which takes `rows` queries."""

    reduction_groups: int
    rows: int


class _Terms(NamedTuple):
    launch: float
    key_steps: float
    dependent_reads: float
    arithmetic: float
    lines: float
    serial_arithmetic: float


def _candidates(node: Node, target: Target) -> Iterator[Candidate]:
    problem: Attention = node.options
    for tiling in itertools.starmap(_Tiling, itertools.product((1, 2, 4, 8, 16, 32), (1, 2, 4))):
        is_wasteful = tiling.reduction_groups * tiling.rows >= 2 * problem.query_count
        if is_wasteful or tiling.reduction_groups > target.group_size:
            continue
        sums = tiling.rows * _value_split(problem, tiling, target)[1]
        is_least = tiling == (1, 1)
        fits = sums <= _MAX_SUMS and (
            is_least or target.has_registers(4 * (sums + tiling.rows) + 36)
        )
        if fits and _scratch_bytes(problem, tiling, target) <= target.local_memory:
            yield _candidate(problem, tiling, target)


def _value_split(problem: Attention, tiling: _Tiling, target: Target) -> tuple[int, int]:
    """Return how many work items divide an output row, and how many slices each one takes."""
    slices = problem.values.tensor.slices
    lanes = min(target.group_size // tiling.reduction_groups, 1 << (slices - 1).bit_length())
    return lanes, ceil_div(slices, lanes)


def _scratch_bytes(problem: Attention, tiling: _Tiling, target: Target) -> int:
    queries = tiling.reduction_groups * tiling.rows * problem.queries.tensor.slices
    return 16 * ((2 + tiling.rows) * target.group_size + queries)


def _query_tiles(problem: Attention, tiling: _Tiling) -> int:
    return ceil_div(problem.query_count, tiling.reduction_groups * tiling.rows)


def _candidate(problem: Attention, tiling: _Tiling, target: Target) -> Candidate:
    build = functools.partial(_call, problem, tiling, target)
    size = target.group_size // tiling.reduction_groups
    tiles, depth = problem.matrices * _query_tiles(problem, tiling), problem.queries.tensor.slices
    key_steps = ceil_div(problem.key_count, 4 * size)
    lanes, value_steps = _value_split(problem, tiling, target)
    blocks = depth + lanes * value_steps
    instructions = key_steps * (blocks * (12 + 17 * tiling.rows) + 150 + 60 * tiling.rows)
    if not target.is_gpu:
        return Candidate(build, tiles * (instructions + 200 * key_steps * (size > 1)), tiling)
    # Neighbouring work items read the same keys for other queries, or else other cache lines.
    lines = key_steps * 4 * depth * ceil_div(target.sub_group_size, tiling.reduction_groups)
    sub_groups = ceil_div(tiles, target.compute_units) * target.group_size / target.sub_group_size
    waves = target.waves(tiles)
    terms = _Terms(
        launch=1,
        key_steps=waves * key_steps,
        dependent_reads=waves * key_steps * blocks,
        arithmetic=sub_groups * instructions,
        lines=sub_groups * lines,
        serial_arithmetic=waves * instructions,
    )
    return target.candidate(build, Work("attention", terms), tiling)


def _call(problem: Attention, tiling: _Tiling, target: Target) -> KernelCall:
    size, query_tiles = target.group_size // tiling.reduction_groups, _query_tiles(problem, tiling)
    lanes, value_steps = _value_split(problem, tiling, target)
    call = KernelCall(
        file="matmul/attention.cl",
        tiles=problem.matrices * query_tiles,
        ints={"query_tiles": query_tiles},
        defines={
            "ROWS": tiling.rows,
            "REDUCE_LANES": size,
            "COOPERATIVE": size > 1,
            "VALUE_LANES": lanes,
            "VALUE_STEPS": value_steps,
            "SPLIT_KEYS": lanes < size,
            "LIMITS_UNROLLING": target.limits_unrolling,
            "MATRIX_UNIT": False,
            "HALF_PRODUCTS": False,
        },
        scratch_bytes=_scratch_bytes(problem, tiling, target),
    )
    in_half = target.half and target.half_sums and not problem.values.tensor.keep_float
    attach_arithmetic(call, Arithmetic.HALVES if in_half else Arithmetic.WIDE)
    return problem.attach(attach_group_reduce(call, target))


OPERATORS = (
    Operator(
        name=ATTENTION,
        infer=lambda node: [node.output.shape],
        variants=[
            Variant("attention", _candidates),
            Variant(
                "attention_tiled", attention_tiled.candidates, built_on=("tiled",), only_alone=True
            ),
            Variant(
                "attention_mma", attention_mma.candidates, needs=(MATRIX_UNIT,), built_on=("mma",)
            ),
            Variant(
                "attention_pipelined",
                attention_pipelined.candidates,
                needs=(LARGE_PANELS,),
                built_on=("pipelined",),
            ),
        ],
        internal=True,
    ),
)
