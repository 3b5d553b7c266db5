"""The product of one token's vector with row-major weights, and what a decoder does around it."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Shape
from cl_delegate.ops.definition import (
    Candidate,
    KernelCall,
    Operator,
    Target,
    Variant,
    ceil_div,
    streaming_cycles,
)
from cl_delegate.ops.language.heads import RmsNorm
from cl_delegate.ops.matmul.product import tiling_defines
from cl_delegate.ops.matmul.row_major import RowMajorWeights, attach_matrices
from cl_delegate.ops.matmul.weights import padded
from cl_delegate.ops.shuffling import attach_shuffles, require_full_width, shuffle_width

MATRIX_VECTOR = "VECTOR_MATMUL"
_MAX_SHUFFLED_PARTS = 16  # Of one sum, which a single work item then adds.
_BYTES_PER_UNIT_AND_CYCLE = 12  # A compute unit's share of the memory's bandwidth.
# Prefetching a larger matrix delays the reads that a token is waiting for.
_MAX_PREFETCHED_BYTES = 1 << 20


@dataclasses.dataclass(frozen=True, eq=False)
class MatrixVectorOptions:
    """The rows of all `matrices`, which have one format, are the channels of one result."""

    matrices: tuple[RowMajorWeights, ...]
    bias: NDArray[np.float32] | None = None
    norm: RmsNorm | None = None
    # With this OpenCL C expression of {0}, the result is that of its first half times its second.
    gate: str | None = None
    # If not zero, the input is an attention in so many parts, which are merged as they are read.
    splits: int = 0

    @property
    def channels(self) -> int:
        return sum(matrix.channels for matrix in self.matrices) // (2 if self.gate else 1)


class MatrixVectorTiling(NamedTuple):
    depth_lanes: int
    slice_lanes: int
    batch: int
    rounds: int
    item_rows: int


def _infer(node: Node) -> list[Shape]:
    return [(*node.input(0).shape[:-1], node.options.channels)]


def _row_units(options: MatrixVectorOptions) -> int:
    return options.matrices[0].depth // options.matrices[0].unit


def _parts(tiling: MatrixVectorTiling) -> int:
    """Return the number of parts in which a team's sums first meet: about their square root."""
    return 1 << (tiling.depth_lanes.bit_length() // 2) if tiling.depth_lanes > 8 else 1


def _scratch_bytes(options: MatrixVectorOptions, tiling: MatrixVectorTiling) -> int:
    sums = tiling.slice_lanes * (tiling.batch + (options.norm is not None))
    return 16 * sums * (tiling.depth_lanes + _parts(tiling))


def _staged_bytes(options: MatrixVectorOptions, tiling: MatrixVectorTiling, target: Target) -> int:
    """Count the local memory for the vector, or return zero if the items read it themselves."""
    size = 4 * options.matrices[0].unit * (_row_units(options) + 2)
    fits = _scratch_bytes(options, tiling) + size <= target.local_memory
    return size if fits and target.is_gpu else 0


def _registers(options: MatrixVectorOptions, rows: int) -> int:
    """Count those for a unit of the vector, and for each row's weights, scale, sum and address."""
    matrix = options.matrices[0]
    return 2 * matrix.unit + 8 + rows * (matrix.unit * matrix.bits // 32 + 4)


def _tiling(node: Node, target: Target, most_lanes: int, tiles: int) -> MatrixVectorTiling:
    """Spread the result evenly over about so many tiles, with at most so many lanes to a row."""
    units, is_gated = _row_units(node.options), node.options.gate is not None
    held = next((n for n in (8, 4) if target.has_registers(_registers(node.options, n))), 2)
    row_items = min(target.group_size, ceil_div(4 * (1 + is_gated), held), 4)
    depth_lanes = ceil_div(units, ceil_div(units, min(most_lanes, target.group_size // row_items)))
    teams = target.group_size // (depth_lanes * row_items)
    slices = ceil_div(node.output.slices, tiles)
    team_slices = 2 if slices > teams and not is_gated and held == 8 else 1
    rounds = ceil_div(slices, teams * team_slices)
    teams = ceil_div(slices, rounds * team_slices)
    # A small layer waits for its longest work item, so on a GPU the spare ones share its rows.
    spare = target.group_size // (teams * depth_lanes) if target.is_gpu else 1
    item_rows = 1 if spare >= 4 else 2 if spare >= 2 else 4
    return MatrixVectorTiling(depth_lanes, teams, 2 if is_gated else team_slices, rounds, item_rows)


def _tiles(node: Node, tiling: MatrixVectorTiling) -> int:
    team_slices = 1 if node.options.gate else tiling.batch
    return ceil_div(node.output.slices, tiling.rounds * tiling.slice_lanes * team_slices)


def _candidates(node: Node, target: Target) -> list[Candidate]:
    """Offer the tilings, with the expected best first. A CPU's work item walks along whole rows."""
    size, groups = target.group_size, target.parallel_groups
    lanes = (size, max(1, size // 4), 1)[:: 1 if target.is_gpu else -1]
    tilings = dict.fromkeys(
        _tiling(node, target, most_lanes, tiles)
        for most_lanes, tiles in itertools.product(lanes, (groups, ceil_div(groups, 2), 4 * groups))
    )
    weight_bytes = sum(matrix.nbytes for matrix in node.options.matrices)
    cycles = streaming_cycles(1, target)
    cycles += weight_bytes / (_BYTES_PER_UNIT_AND_CYCLE * target.compute_units)
    fitting = [t for t in tilings if _scratch_bytes(node.options, t) <= target.local_memory]
    return [
        Candidate(functools.partial(_call, node, tiling, target), cycles + rank, tiling)
        for rank, tiling in enumerate(fitting or [_tiling(node, target, 1, node.output.slices)])
    ]


def _multiplies_subnormals(options: MatrixVectorOptions, target: Target) -> bool:
    """That takes a factor of 2**75 from the inputs' range, which only half precision can spare."""
    return target.capabilities.inline_ptx and target.half and options.matrices[0].bits <= 8


def _call(node: Node, tiling: MatrixVectorTiling, target: Target) -> KernelCall:
    options: MatrixVectorOptions = node.options
    steps, norm = ceil_div(_row_units(options), tiling.depth_lanes), options.norm
    ends = list(itertools.accumulate(matrix.channels for matrix in options.matrices))
    second, third = [*ends[:-1], *[np.iinfo(np.int32).max] * 2][:2]
    staged_bytes = _staged_bytes(options, tiling, target)
    defines = tiling_defines(tiling) | {
        "PARTS": _parts(tiling),
        "STAGED": staged_bytes > 0,
        "ONE_STEP": steps == 1,
        "WHOLE_SLICES": all(matrix.channels % 4 == 0 for matrix in options.matrices),
        "SUBNORMAL_WEIGHTS": _multiplies_subnormals(options, target),
        "GATED": options.gate is not None,
        "NORM": norm is not None,
        "HAS_GAIN": norm is not None and norm.gain is not None,
        "HAS_BIAS": options.bias is not None,
        "MERGES": options.splits > 0,
        "SPLITS": options.splits,
    }
    call = KernelCall(
        file="language/matrix_vector.cl",
        header=f"#define ACTIVATE(x) ({options.gate.format('(x)')})\n" if options.gate else "",
        tiles=_tiles(node, tiling),
        reads={"src": node.input(0)},
        writes={"dst": node.output},
        ints={"steps": steps, "rounds": tiling.rounds, "second": second, "third": third},
        floats={"epsilon": norm.epsilon} if norm else {},
        defines=defines,
        scratch_bytes=_scratch_bytes(options, tiling) + staged_bytes,
        instructions=300 + 75 * tiling.batch * tiling.item_rows + 40 * options.splits,
    )
    if norm is not None and norm.gain is not None:
        call.packed["gain"] = norm.gain
    if options.bias is not None:
        call.packed["bias"] = padded(options.bias, 4 * node.output.slices)
    attach_matrices(call, options.matrices, _MAX_PREFETCHED_BYTES)
    if not target.has_registers(_registers(options, tiling.batch * tiling.item_rows)):
        return attach_shuffles(call, target, None)  # The compiler must be free to narrow it.
    lanes = math.gcd(tiling.depth_lanes, shuffle_width(target))
    if lanes < 4 or tiling.depth_lanes > _MAX_SHUFFLED_PARTS * lanes:
        return attach_shuffles(require_full_width(call, target), target, None)
    call.defines["SHUFFLE_LANES"] = lanes
    return attach_shuffles(call, target, target.capabilities.shuffles)


OPERATORS = (
    Operator(
        name=MATRIX_VECTOR,
        infer=_infer,
        options=MatrixVectorOptions,
        variants=(Variant("matrix_vector", _candidates),),
        internal=True,
    ),
)
