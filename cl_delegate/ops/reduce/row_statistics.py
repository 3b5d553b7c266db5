"""The internal operator that runs a fused norm: reductions over the channels, in fused code."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from cl_delegate.codegen.sub_groups import NVIDIA, Shuffles
from cl_delegate.graph import Node
from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import Candidate, KernelCall, Operator, Target, Variant, ceil_div
from cl_delegate.ops.reduce.reduction import COMBINATIONS
from cl_delegate.ops.shuffling import attach_shuffles

# The node's options are the reduction nodes, in order. Its input, if it has one, is a tensor of the
# result's shape that the fused code reads.
ROW_STATISTICS = "ROW_STATISTICS"
# The names in kernels/reduce/row_statistics.cl of each reduction, and of the fused code that
# computes its terms. That code finds the node's input in the variable SOURCE_NAME.
STATISTIC_NAMES, SOURCE_NAME = ("first", "second"), "source"
_MAX_HELD = 8


class _Tiling(NamedTuple):
    lanes: int  # The work items that share a row.


class _Terms(NamedTuple):
    launch: float
    waves: float
    dependent_reads: float
    serial_slices: float
    slices: float
    lines: float
    shuffles: float
    barriers: float
    local_reads: float


def _candidates(node: Node, target: Target) -> Iterator[Candidate]:
    for lanes in (1, 4, 8, 16, 32, 64, 128, 256, 512):
        if lanes > target.group_size or _scratch_bytes(lanes, target) > target.local_memory:
            return
        build = functools.partial(_call, node, lanes, target)
        if target.is_gpu:
            yield target.candidate(
                build, Work("row_statistics", _terms(node, lanes, target)), _Tiling(lanes)
            )
        else:
            yield Candidate(build, lanes, _Tiling(lanes))


def _shuffles(target: Target) -> Shuffles | None:
    """This kernel's costs were fitted with shuffles, so it has them beside NVIDIA's unit too."""
    return NVIDIA if target.capabilities.inline_ptx else target.capabilities.shuffles


def _team_lanes(lanes: int, target: Target) -> int:
    """Count the lanes that combine their values first: by shuffles, or else in local memory."""
    shuffles = _shuffles(target)
    return min(lanes, shuffles.width if shuffles else 16)


def _scratch_bytes(lanes: int, target: Target) -> int:
    shuffles = _shuffles(target)
    is_shared = lanes > (shuffles.width if shuffles and shuffles.dialect else 1)
    return 16 * target.group_size * is_shared


def _held(node: Node, lanes: int, target: Target) -> int:
    """Count the slices that a work item keeps in registers. A CPU's loops serve every size."""
    own = ceil_div(node.output.slices, lanes)
    return own if own <= _MAX_HELD and (target.is_gpu or lanes > 1) else 0


def _tiles(node: Node, lanes: int, target: Target) -> int:
    return ceil_div(node.output.rows, target.group_size // lanes)


def _terms(node: Node, lanes: int, target: Target) -> _Terms:
    tiles, own = _tiles(node, lanes, target), ceil_div(node.output.slices, lanes)
    waves, unit_tiles = target.waves(tiles), ceil_div(tiles, target.compute_units)
    passes = 1 if _held(node, lanes, target) else 1 + len(node.options)
    team, shuffles = _team_lanes(lanes, target), _shuffles(target) is not None
    unit_slices = unit_tiles * target.group_size * own
    return _Terms(
        launch=1,
        waves=waves,
        dependent_reads=waves * passes * (1 if passes == 1 else ceil_div(own, 2)),
        serial_slices=waves * own,
        slices=unit_slices,
        lines=passes * unit_slices / min(lanes, 8),
        shuffles=waves * (team.bit_length() - 1) * shuffles,
        barriers=waves * ((lanes > team) + (team > 1 and not shuffles)),
        local_reads=waves * (lanes // team + team * (not shuffles) - 1),
    )


def _call(node: Node, lanes: int, target: Target) -> KernelCall:
    held = _held(node, lanes, target)
    call = KernelCall(
        file="reduce/row_statistics.cl",
        tiles=_tiles(node, lanes, target),
        reads={"src": node.input(0)} if node.operands else {},
        scratch_bytes=_scratch_bytes(lanes, target),
        defines={
            "ROW_LANES": lanes,
            "TEAM_LANES": _team_lanes(lanes, target),
            "HELD": held,
            "HAS_SOURCE": bool(node.operands),
            "TWO": len(node.options) == 2,
            "INTEGERS": False,
        },
        instructions=100 + 40 * held,
    )
    for name, part in zip(STATISTIC_NAMES, node.options, strict=False):
        call.defines[f"{name.upper()}_KIND"] = COMBINATIONS[part.op].value
        call.floats[f"{name}_divisor"] = node.output.channels if part.op == "MEAN" else 1
    return attach_shuffles(call, target, _shuffles(target))


OPERATORS = (
    Operator(
        name=ROW_STATISTICS,
        infer=lambda node: [node.output.shape],
        variants=[Variant("row_statistics", _candidates)],
        internal=True,
    ),
)
