"""The tilings of kernels/matmul/attention_pipelined.cl, which runs attention on a panel unit."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from cl_delegate.codegen.panel_units import WARP_GROUP_ROWS
from cl_delegate.graph import Node
from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import Candidate, KernelCall, Target, ceil_div
from cl_delegate.ops.matmul import panels
from cl_delegate.ops.matmul.attention_problem import Attention
from cl_delegate.ops.matmul.panels import CHUNK_BYTES, Occupancy

_MAX_BUFFERS = 3
_OTHER_REGISTERS = 40


class _Tiling(NamedTuple):
    """A warp group takes 64 queries through `keys` keys at a time, for `values` output channels.

    The splits count the warp groups of a work group, and `resident` the groups of a compute unit.
    """

    keys: int
    values: int
    query_split: int
    key_split: int
    resident: int


class _Terms(NamedTuple):
    launch: float
    waves: float
    steps: float
    serial_scores: float
    scores: float
    products: float
    rescaled: float
    first_copies: float
    unit_traffic: float
    staged: float


@dataclasses.dataclass(frozen=True)
class _Pipeline:
    """The sizes that follow from a tiling."""

    problem: Attention
    target: Target
    tiling: _Tiling

    @property
    def occupancy(self) -> Occupancy:
        return Occupancy(self.tiling.query_split * self.tiling.key_split, self.tiling.resident)

    @property
    def queries(self) -> int:
        return WARP_GROUP_ROWS * self.tiling.query_split

    @property
    def step_keys(self) -> int:
        return self.tiling.keys * self.tiling.key_split

    @property
    def steps(self) -> int:
        return ceil_div(self.problem.key_count, self.step_keys)

    @property
    def grid(self) -> tuple[int, int]:
        """The tiles of one matrix along the queries, and along the result's channels."""
        channels = self.problem.values.tensor.channels
        return ceil_div(self.problem.query_count, self.queries), ceil_div(
            channels, self.tiling.values
        )

    @property
    def tiles(self) -> int:
        return self.problem.matrices * self.grid[0] * self.grid[1]

    @property
    def depth_chunks(self) -> int:
        return 2 * ceil_div(self.problem.queries.tensor.channels, 16)

    @functools.cached_property
    def key_bytes(self) -> int:
        """The bytes of one query or key in the panels."""
        line = panels.unit_of(self.target).line_chunks
        return ceil_div(self.depth_chunks, line) * line * CHUNK_BYTES

    @property
    def buffer_bytes(self) -> int:
        return self.step_keys * (self.key_bytes + 2 * self.tiling.values)

    @functools.cached_property
    def buffers(self) -> int:
        room = self.occupancy.panel_bytes(self.target) - self.queries * self.key_bytes
        return min(self.steps, _MAX_BUFFERS, room // self.buffer_bytes)

    @property
    def ahead(self) -> int:
        return self.steps if self.buffers == self.steps else self.buffers - 1

    @property
    def scratch_bytes(self) -> int:
        staged = panels.staged_bytes(self.queries * self.tiling.key_split, self.tiling.values)
        return max(staged, self.queries * self.key_bytes + self.buffers * self.buffer_bytes)

    def fits(self) -> bool:
        """Return whether the registers and local memory suffice, and no part is mostly padding."""
        problem, tiling = self.problem, self.tiling
        registers = (tiling.keys + tiling.values) // 2 + tiling.keys // 8 + _OTHER_REGISTERS
        return (
            registers <= self.occupancy.registers(self.target)
            and self.queries < 2 * max(problem.query_count, WARP_GROUP_ROWS)
            and self.step_keys < 2 * max(problem.key_count, 16)
            and tiling.values < 2 * max(problem.values.tensor.channels, 64)
            and self.ahead > 0
            and self.scratch_bytes <= self.occupancy.panel_bytes(self.target)
        )


def candidates(node: Node, target: Target) -> Iterator[Candidate]:
    problem: Attention = node.options
    in_chunks = all(m.tensor.slices % 2 == 0 for m in (problem.queries, problem.values))
    if not (target.half and in_chunks) or problem.keys.is_across:
        return
    for occupancy, key_split, keys, values in itertools.product(
        panels.occupancies(target), (1, 2, 4), (16, 32, 48, 64, 80, 128), (64, 128)
    ):
        query_split, rest = divmod(occupancy.warp_groups, key_split)
        tiling = _Tiling(keys, values, query_split, key_split, occupancy.resident)
        if not rest and (pipeline := _Pipeline(problem, target, tiling)).fits():
            work = Work("attention_pipelined", _terms(pipeline))
            yield target.candidate(functools.partial(_call, pipeline), work, tiling)


def _terms(pipeline: _Pipeline) -> _Terms:
    target, tiling, steps = pipeline.target, pipeline.tiling, pipeline.steps
    waves = pipeline.occupancy.waves(pipeline.tiles, target)
    unit_tiles = ceil_div(pipeline.tiles, target.compute_units)
    scores = unit_tiles * steps * pipeline.queries * pipeline.step_keys
    sums = unit_tiles * pipeline.queries * tiling.key_split * tiling.values
    return _Terms(
        launch=1,
        waves=waves,
        steps=waves * steps,
        serial_scores=waves * steps * tiling.keys,
        scores=scores,
        products=scores * (8 * pipeline.depth_chunks + tiling.values),
        rescaled=steps * sums,
        first_copies=waves * (pipeline.queries * pipeline.key_bytes + pipeline.buffer_bytes),
        unit_traffic=unit_tiles * steps * pipeline.buffer_bytes,
        staged=sums,
    )


def _call(pipeline: _Pipeline) -> KernelCall:
    tiling, (query_tiles, value_tiles) = pipeline.tiling, pipeline.grid
    call = KernelCall(
        file="matmul/attention_pipelined.cl",
        tiles=pipeline.tiles,
        ints={"query_tiles": query_tiles, "value_tiles": value_tiles, "steps": pipeline.steps},
        defines={
            "QUERY_SPLIT": tiling.query_split,
            "KEY_SPLIT": tiling.key_split,
            "DEPTH_CHUNKS": pipeline.depth_chunks,
            "BUFFERS": pipeline.buffers,
            "AHEAD": pipeline.ahead,
            "ROW_BLOCKS": 1,
            "ACROSS": False,
            "ACROSS_STRIDE": pipeline.step_keys * panels.unit_of(pipeline.target).line_chunks,
        },
        scratch_bytes=pipeline.scratch_bytes,
        instructions=500 + 5 * tiling.keys + 2 * tiling.values,
    )
    panels.attach_unit(call, pipeline.target, pipeline.occupancy, tiling.keys, tiling.values)
    return pipeline.problem.attach(call)
