"""The tilings of kernels/matmul/attention_tiled.cl: flash attention without a matrix unit."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from cl_delegate.graph import Node
from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import Candidate, KernelCall, Target, ceil_div
from cl_delegate.ops.matmul import chunks, work
from cl_delegate.ops.matmul.attention_problem import Attention
from cl_delegate.ops.matmul.product import tiling_defines

_LANES = 8  # The work items that share a query.
_SOFTMAX_INSTRUCTIONS = 28  # For a slice of scores.


class _Tiling(NamedTuple):
    rows: int
    row_lanes: int
    key_split: int


_TILINGS = [
    _Tiling(rows, *teams)
    for rows, teams in itertools.product(range(1, 9), ((8, 1), (16, 1), (32, 1), (4, 2), (8, 2)))
]
_CPU_TILINGS = _Tiling(1, 8, 1), _Tiling(3, 2, 1), _Tiling(2, 4, 2)  # A CPU only tests this kernel.


@dataclasses.dataclass(frozen=True)
class _Tile:
    problem: Attention
    tiling: _Tiling
    target: Target

    @property
    def in_half(self) -> bool:
        problem, target = self.problem, self.target
        operands = problem.queries, problem.keys, problem.values
        return target.half and target.half_sums and not any(x.tensor.keep_float for x in operands)

    @property
    def chunk_slices(self) -> int:
        return 1 + self.in_half

    @property
    def depth_chunks(self) -> int:
        return ceil_div(self.problem.queries.tensor.slices, self.chunk_slices)

    @property
    def value_steps(self) -> int:
        return ceil_div(self.problem.values.tensor.slices, _LANES)

    @property
    def block_keys(self) -> int:
        return 4 * _LANES * self.chunk_slices

    @property
    def queries(self) -> int:
        return self.tiling.rows * self.tiling.row_lanes

    @property
    def query_tiles(self) -> int:
        return ceil_div(self.problem.query_count, self.queries)

    @property
    def loads(self) -> tuple[int, int]:
        """The chunks of a block's keys and of its values that a work item fetches."""
        size = _LANES * self.tiling.row_lanes
        keys = 4 * ceil_div(self.block_keys * self.depth_chunks, 4 * size)
        return keys, 4 * ceil_div(_LANES * _LANES * self.value_steps, size)

    @property
    def fetches_ahead(self) -> bool:
        """Two teams save those registers, so that more of them are resident to hide the reads."""
        return not self.target.limits_unrolling and self.tiling.key_split == 1

    @property
    def team_chunks(self) -> int:
        """A team's local memory, which also holds what it passes to the other team."""
        count = 2 * self.queries + (self.depth_chunks + _LANES) * (self.queries + 2)
        count += self.depth_chunks * (self.block_keys + 1) + 4 * _LANES**2 * self.value_steps
        passed = self.queries * _LANES * (self.value_steps + 1) * (self.tiling.key_split - 1)
        return max(count, passed)

    @functools.cached_property
    def group(self) -> chunks.Group:
        rows, slices = self.tiling.rows, self.chunk_slices
        multiplying = rows * max(slices, self.value_steps * self.in_half) + rows + 4
        fetched = sum(self.loads) if self.fetches_ahead else max(self.loads)
        registers = 4 * (rows * (self.value_steps + 1) + multiplying + fetched)
        teams = self.tiling.key_split
        scratch = teams * self.team_chunks * chunks.CHUNK_BYTES
        return chunks.Group(teams * _LANES * self.tiling.row_lanes, registers, scratch, teams)

    def work(self) -> Work:
        rows, slices, steps = self.tiling.rows, self.chunk_slices, self.value_steps
        step = chunks.multiply_instructions(rows * slices, self.depth_chunks, self.in_half)
        step += chunks.multiply_instructions(rows * steps, _LANES, self.in_half)
        step += rows * (slices * _SOFTMAX_INSTRUCTIONS + 4 * steps + 14) + 12 * sum(self.loads)
        local = self.depth_chunks * (rows + 4 * slices) + _LANES * (rows + 4 * steps)
        teams = self.tiling.key_split
        item = chunks.ItemWork(
            steps=ceil_div(self.problem.key_count, self.block_keys * teams),
            arithmetic=step,
            local_accesses=local + 2 * sum(self.loads) + 5 * rows,
            reads=sum(self.loads),
            finish=20 * rows * (steps * teams + ceil_div(self.depth_chunks, _LANES)),
            output_lines=4 * rows * steps / teams,
        )
        kernel = "attention_tiled_half" if self.in_half else "attention_tiled_float"
        tiles = self.problem.matrices * self.query_tiles
        return chunks.total_work(kernel, tiles, self.group, item, self.target)


def candidates(node: Node, target: Target) -> Iterator[Candidate]:
    for tiling in _TILINGS if target.is_gpu else _CPU_TILINGS:
        tile = _Tile(node.options, tiling, target)
        if not tile.group.fits(target):
            continue
        build = functools.partial(_call, tile)
        if target.is_gpu:
            yield target.candidate(build, tile.work(), tiling)
        else:
            yield Candidate(build, work.rank_on_cpu(*tiling), tiling)


def _call(tile: _Tile) -> KernelCall:
    call = KernelCall(
        file="matmul/attention_tiled.cl",
        tiles=tile.problem.matrices * tile.query_tiles,
        ints={"query_tiles": tile.query_tiles},
        defines={
            **tiling_defines(tile.tiling),
            "DEPTH_CHUNKS": tile.depth_chunks,
            "VALUE_STEPS": tile.value_steps,
            "TEAM_CHUNKS": tile.team_chunks,
            "FETCHES_AHEAD": tile.fetches_ahead,
            "MATRIX_UNIT": False,
        },
        instructions=int(tile.work().terms.code),
    )
    chunks.attach_chunks(call, tile.group, tile.in_half, tile.target)
    return tile.problem.attach(call)
