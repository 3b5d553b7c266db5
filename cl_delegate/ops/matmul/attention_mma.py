"""The tilings of kernels/matmul/attention_mma.cl, which runs attention on a matrix unit."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cl_delegate.graph import Node
from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import Candidate, KernelCall, Target, ceil_div
from cl_delegate.ops.matmul import mma
from cl_delegate.ops.matmul.attention_problem import Attention
from cl_delegate.ops.matmul.product import tiling_defines


class _Tiling(NamedTuple):
    """Sizes in blocks of 16. `key_split` sub-groups divide the keys of the same queries.

    If `staged`, the sub-groups share the keys and values through local memory.
    """

    row_blocks: int
    key_blocks: int
    value_blocks: int
    key_split: int
    staged: int


class _Terms(NamedTuple):
    launch: float
    waves: float
    code: float
    key_steps: float
    serial_arithmetic: float
    serial_reads: float
    arithmetic: float
    lines: float
    serial_merges: float
    unit_traffic: float
    staged_steps: float
    local_reads: float


class Problem(NamedTuple):
    """The sizes of an attention. `attach` adds the file and the arguments of its operands."""

    matrices: int
    query_count: int
    key_count: int
    depth_slices: int
    value_slices: int
    keys_across: bool
    attach: Callable[[KernelCall], KernelCall]


def candidates(node: Node, target: Target) -> Iterator[Candidate]:
    whole: Attention = node.options

    def attach(call: KernelCall) -> KernelCall:
        call.parts.append("matmul/attention_operands.cl")
        return whole.attach(call)

    sizes = whole.matrices, whole.query_count, whole.key_count
    slices = whole.queries.tensor.slices, whole.values.tensor.slices
    return candidates_for(Problem(*sizes, *slices, whole.keys.is_across, attach), target)


def candidates_for(problem: Problem, target: Target) -> Iterator[Candidate]:
    unit, operands = mma.unit_of(target), "half" if target.half else "float"
    # The scores of the first product must reach the lanes that feed the second.
    is_fed = unit.result_slice == unit.input_slice or _trades_scores(target)
    if not (is_fed and unit.multiplies(operands)):
        return
    all_keys, all_values = ceil_div(problem.key_count, 16), _value_blocks(problem)
    value_blocks = {ceil_div(all_values, ceil_div(all_values, most)) for most in (1, 2, 4, 8)}
    key_splits = 1, 2, 3, 4, 5, 8, 16
    for sizes in itertools.product((1, 2), (1, 2, 4), sorted(value_blocks), key_splits, (0, 1)):
        tiling = _Tiling(*sizes)
        wasteful = tiling.key_blocks * tiling.key_split >= 2 * all_keys
        if wasteful or 8 * tiling.row_blocks >= max(9, problem.query_count):
            continue
        if _query_split(tiling, target) <= tiling.staged:  # One sub-group has nobody to share with.
            continue
        fits = _registers(problem, tiling, target) <= mma.free_registers(target)
        if fits and _scratch_bytes(problem, tiling, target) <= target.local_memory:
            counted = Work(f"attention_mma_{operands}", _terms(problem, tiling, target))
            build = functools.partial(_call, problem, tiling, target)
            yield target.candidate(build, counted, tiling)


def _trades_scores(target: Target) -> bool:
    """Return whether the two halves of a sub-group divide the results, but not the inputs."""
    unit = mma.unit_of(target)
    is_halved = unit.lane_results == 2 and unit.result_slice[-1] == 1
    return target.half and is_halved and unit.lane_inputs == 4


def _value_blocks(problem: Problem) -> int:
    return ceil_div(problem.value_slices, 4)


def _steps(problem: Problem) -> int:
    return ceil_div(problem.depth_slices, 4)


def _query_split(tiling: _Tiling, target: Target) -> int:
    """Count the sub-groups that take different queries through the same keys."""
    return target.group_size // (target.sub_group_size * tiling.key_split)


def _fragment_words(target: Target) -> int:
    return mma.unit_of(target).lane_weights // (2 if target.half else 1)


def _staging_loads(problem: Problem, tiling: _Tiling, target: Target) -> tuple[int, int]:
    """Count the fragments of keys and of values that one sub-group stages in a step."""
    blocks = tiling.staged * tiling.key_split * tiling.key_blocks
    sub_groups = target.group_size // target.sub_group_size
    keys, values = blocks * _steps(problem), blocks * tiling.value_blocks
    return ceil_div(keys, sub_groups), ceil_div(values, sub_groups)


def _registers(problem: Problem, tiling: _Tiling, target: Target) -> int:
    """Count the registers for the sums, the scores and the fragments that are being read."""
    slices = mma.lane_results(target, tiling.row_blocks, tiling.key_blocks + tiling.value_blocks)
    fetched = sum(_staging_loads(problem, tiling, target)) * _fragment_words(target)
    if target.capabilities.rules.registers is not None:  # A lane picks each weight from a read.
        fetched = max(fetched, mma.unit_of(target).lane_weights)
    return 4 * slices + fetched + (8 if target.half else 24)


def _holds_queries(problem: Problem, tiling: _Tiling, target: Target) -> bool:
    """Return whether the queries stay in registers during the key loop. Only halves can fit."""
    unit = mma.unit_of(target)
    held = 2 * unit.lane_rows * unit.lane_inputs * tiling.row_blocks * _steps(problem)
    return target.half and _registers(problem, tiling, target) + held <= mma.free_registers(target)


def _merged(tiling: _Tiling, target: Target) -> int:
    """Count the result slices per work item that are merged in local memory at one time."""
    results = mma.lane_results(target, tiling.row_blocks, tiling.value_blocks)
    room = (target.local_memory - mma.unit_scratch_bytes(target)) // (16 * target.group_size)
    return max(count for count in range(1, max(1, room) + 1) if results % count == 0)


def _scratch_bytes(problem: Problem, tiling: _Tiling, target: Target) -> int:
    statistics = 8 * tiling.row_blocks * mma.unit_of(target).lane_rows
    shares = max(statistics, 16 * _merged(tiling, target)) * target.group_size
    fragments = tiling.key_split * tiling.key_blocks * (_steps(problem) + tiling.value_blocks)
    staged = tiling.staged * fragments * 4 * _fragment_words(target) * target.sub_group_size
    return mma.unit_scratch_bytes(target) + max(staged, shares * (tiling.key_split > 1))


def _grid(problem: Problem, tiling: _Tiling, target: Target) -> tuple[int, int]:
    """Count the tiles of one matrix along the queries, and along the result's channels."""
    queries = 16 * tiling.row_blocks * _query_split(tiling, target)
    query_tiles = ceil_div(problem.query_count, queries)
    return query_tiles, ceil_div(_value_blocks(problem), tiling.value_blocks)


def _terms(problem: Problem, tiling: _Tiling, target: Target) -> _Terms:
    row_blocks, key_blocks, value_blocks, key_split, staged = tiling
    query_tiles, value_tiles = _grid(problem, tiling, target)
    tiles, steps = problem.matrices * query_tiles * value_tiles, _steps(problem)
    key_steps = ceil_div(problem.key_count, 16 * key_blocks * key_split)
    fragments = key_blocks * (steps + value_blocks)
    query_reads = 0 if _holds_queries(problem, tiling, target) else 2 * row_blocks * steps
    key_loads, value_loads = key_blocks * steps, key_blocks * value_blocks
    if staged:
        key_loads, value_loads = _staging_loads(problem, tiling, target)
    reads = (4 if problem.keys_across else 2) * key_loads + 4 * value_loads + query_reads
    instructions = 3 * reads + fragments * (
        3 + 2 * row_blocks if target.half else 20 + 30 * row_blocks
    )
    instructions += row_blocks * (40 + 8 * value_blocks + key_blocks * (60 if target.half else 150))
    waves, unit_tiles = (
        ceil_div(tiles, target.parallel_groups),
        ceil_div(tiles, target.compute_units),
    )
    sub_groups = unit_tiles * _query_split(tiling, target) * key_split
    merges = mma.lane_results(target, row_blocks, value_blocks) + key_split
    return _Terms(
        launch=1,
        waves=waves,
        code=instructions,
        key_steps=waves * key_steps,
        serial_arithmetic=waves * key_steps * instructions,
        serial_reads=waves * key_steps * reads,
        arithmetic=sub_groups * key_steps * instructions,
        lines=sub_groups * key_steps * (16 * (key_loads + value_loads) + 8 * query_reads),
        serial_merges=waves * merges * (key_split > 1),
        unit_traffic=unit_tiles * problem.key_count * 16 * (steps + value_blocks),
        staged_steps=waves * key_steps * staged,
        local_reads=sub_groups * key_steps * fragments * staged,
    )


def _call(problem: Problem, tiling: _Tiling, target: Target) -> KernelCall:
    query_tiles, value_tiles = _grid(problem, tiling, target)
    call = KernelCall(
        file="matmul/attention_mma.cl",
        tiles=problem.matrices * query_tiles * value_tiles,
        ints={"query_tiles": query_tiles, "value_tiles": value_tiles},
        defines=tiling_defines(tiling)
        | {
            "STEPS": _steps(problem),
            "HOLD_QUERIES": _holds_queries(problem, tiling, target),
            "SPLIT_KEYS": tiling.key_split > 1,
            "MERGED": _merged(tiling, target),
        },
        scratch_bytes=_scratch_bytes(problem, tiling, target),
        instructions=int(_terms(problem, tiling, target).code),
    )
    call.defines["TRADES_SCORES"] = _trades_scores(target)
    call.defines["LIMITS_UNROLLING"] = target.limits_unrolling
    mma.attach_unit(call, target, in_half=target.half)
    return problem.attach(call)
