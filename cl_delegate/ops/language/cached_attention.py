"""A decoder's attention over its caches, and the operators that serve it.

The compiler makes these nodes from a graph whose shapes are known, and gives them their outputs.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from cl_delegate.codegen.capabilities import MATRIX_UNIT
from cl_delegate.graph import Node
from cl_delegate.ops.definition import (
    Candidate,
    KernelCall,
    Operator,
    Target,
    Variant,
    ceil_div,
    only_variant,
    streaming_cycles,
)
from cl_delegate.ops.language.heads import HEAD_INPUTS, Heads
from cl_delegate.ops.matmul import attention_mma
from cl_delegate.ops.matmul.product import tiling_defines
from cl_delegate.ops.movement.remap import slice_call
from cl_delegate.ops.shuffling import require_full_width

CACHED_ATTENTION, MERGE_ATTENTION = "CACHED_ATTENTION", "MERGE_ATTENTION"
CACHE_WRITE, MASK_EXTENT = "CACHE_WRITE", "MASK_EXTENT"

# The inputs of CACHED_ATTENTION. If it appends, those of the two CACHE_WRITE nodes follow, without
# their caches.
KEYS, VALUES, MASK, EXTENTS, QUERY = range(5)
NEW_KEY = QUERY + HEAD_INPUTS + 1
NEW_VALUE = NEW_KEY + HEAD_INPUTS + 1

_MAX_SUMS = 16  # In the registers of one work item.
_QUERIES_PER_READ = 8  # A chunk's reads and barriers take about as long as so many queries.
_CYCLES_PER_QUERY = 800  # For one chunk, on an H100.


@dataclasses.dataclass(frozen=True, kw_only=True)
class CacheWriteOptions:
    """The node's inputs are the cache, the update's starts, and the source of the heads."""

    source: Heads
    tokens: int
    columns: bool  # The cache has a column for each position, and not a row.


@dataclasses.dataclass(frozen=True, kw_only=True)
class CachedAttentionOptions:
    heads: int
    query: Heads
    tokens_first: bool  # The result is [token][head][channel], and not [head][token][channel].
    cap: float | None = None  # The scores become cap * tanh(score).
    fill: float = 0.0  # The score where a bool mask is false.
    splits: int = 1
    # The sources of one token's key and value. The updated caches are then two more outputs.
    appended: tuple[Heads, Heads] | None = None


class AttentionTiling(NamedTuple):
    queries: int
    chunk: int
    key_lanes: int


def _floor_to_power_of_two(number: int) -> int:
    return 1 << max(1, number).bit_length() - 1


def tilings(tokens: int, channels: int, target: Target) -> list[AttentionTiling]:
    """Return the tilings that fit the device."""
    size, found = target.group_size, []
    # So many keys give each work item four slices of them to read.
    chunk = min(
        size, _floor_to_power_of_two(max(16 * size // channels, 8 if target.is_gpu else 32))
    )
    key_lanes = min(chunk // 4, _floor_to_power_of_two(size // channels))
    for queries in (1, 4, 8, 12, 16):
        tiling = AttentionTiling(queries, chunk, key_lanes)
        divides = chunk >= 8 and queries % min(queries, size // chunk) == 0
        fits = _scratch_bytes(tiling, channels, target) <= target.local_memory
        sums = queries * ceil_div(channels * key_lanes, size)
        is_held = sums <= _MAX_SUMS and target.has_registers(sums + 4 * queries + 32)
        if divides and fits and queries <= tokens and (queries == 1 or is_held):
            found.append(tiling)
    return found


def _scratch_bytes(tiling: AttentionTiling, channels: int, target: Target) -> int:
    queries, chunk, key_lanes = tiling
    scores = max(queries * chunk, target.group_size, key_lanes * queries * (channels + 4))
    return 4 * (8 * queries + (queries + 2) * channels + scores)


def _expected_keys(tokens: int) -> int:
    return max(tokens, 128)


def _attention_candidates(node: Node, target: Target) -> list[Candidate]:
    """Rank the tilings. Their times depend on the filled part of the cache, which is not known."""
    tokens, options = node.input(MASK).rows, node.options

    def cycles(tiling: AttentionTiling) -> float:
        tiles = ceil_div(tokens, tiling.queries) * options.heads * options.splits
        waves = ceil_div(tiles, target.parallel_groups)
        chunks = 1 if tokens == 1 else ceil_div(_expected_keys(tokens), tiling.chunk)
        work = waves * chunks * (_QUERIES_PER_READ + tiling.queries)
        return streaming_cycles(1, target) + _CYCLES_PER_QUERY * work

    return [
        Candidate(functools.partial(_attention, node, target, tiling), cycles(tiling), tiling)
        for tiling in tilings(tokens, node.input(KEYS).channels, target)
    ]


def _attach_caches(node: Node, call: KernelCall) -> KernelCall:
    """Add the tensors, and the arguments, that every kernel of this operator has."""
    options: CachedAttentionOptions = node.options
    keys, mask, heads = node.input(KEYS), node.input(MASK), options.heads
    call.reads |= zip(("keys", "values", "mask", "extents"), node.operands, strict=False)
    call.writes["dst"] = node.output
    call.ints |= {
        "sharing": heads * mask.channels // keys.rows,
        "length": mask.channels,
        "head_step": keys.slices * (1 if options.tokens_first else mask.rows),
        "token_step": keys.slices * (heads if options.tokens_first else 1),
    }
    call.floats |= {"cap": options.cap or 0.0, "fill": options.fill}
    call.defines |= {
        "HEAD_SLICES": keys.slices,
        "BOOLEAN": mask.dtype == np.bool_,
        "CAPPED": options.cap is not None,
    }
    options.query.attach(call, "query", node.inputs[QUERY:])
    return call


def _on_matrix_unit(node: Node, target: Target) -> Iterable[Candidate]:
    """Offer flash attention for many tokens, in tilings for the keys of an early chunk."""
    mask, slices = node.input(MASK), node.input(KEYS).slices

    def attach(call: KernelCall) -> KernelCall:
        call.parts.append("language/cached_operands.cl")
        call.ints |= {"query_count": mask.rows, "queries_row_step": 1}
        call.defines["INTEGERS"] = False
        return _attach_caches(node, call)

    sizes = node.options.heads, mask.rows, min(mask.channels, _expected_keys(mask.rows))
    problem = attention_mma.Problem(*sizes, slices, slices, False, attach)
    return attention_mma.candidates_for(problem, target) if mask.rows > 1 else ()


def _attention(node: Node, target: Target, tiling: AttentionTiling) -> KernelCall:
    options: CachedAttentionOptions = node.options
    tokens = node.input(MASK).rows
    call = KernelCall(
        file="language/cached_attention.cl",
        tiles=ceil_div(tokens, tiling.queries) * options.heads * options.splits,
        ints={"heads": options.heads, "tokens": tokens},
        defines=tiling_defines(tiling)
        | {
            "SPLITS": options.splits,
            "LIMITS_UNROLLING": target.limits_unrolling,
            "IS_SPLIT": options.splits > 1,
            "APPENDS": options.appended is not None,
        },
        scratch_bytes=_scratch_bytes(tiling, node.input(KEYS).channels, target),
        instructions=800 + 150 * tiling.queries,
    )
    _attach_caches(node, call)
    if options.appended is not None:
        roles = ("key", "value"), options.appended, (NEW_KEY, NEW_VALUE), node.outputs[1:]
        for role, source, position, cache in zip(*roles, strict=True):
            source.attach(call, role, node.inputs[position:])
            call.reads[f"{role}_starts"], call.writes[f"new_{role}s"] = (
                node.input(position - 1),
                cache,
            )
    return require_full_width(call, target)


def _cache_write(node: Node, target: Target) -> list[Candidate]:
    options: CacheWriteOptions = node.options
    _, heads, *matrix = node.output.shape
    length, channels = matrix[:: -1 if options.columns else 1]
    tiles = ceil_div(heads * options.tokens * channels // 4, target.group_size)

    def build() -> KernelCall:
        call = KernelCall(
            file="language/cache_write.cl",
            tiles=tiles,
            reads={"cache": node.input(0), "starts": node.input(1)},
            writes={"dst": node.output},
            ints={"heads": heads, "tokens": options.tokens, "length": length},
            defines={"HEAD_SLICES": channels // 4, "COLUMNS": options.columns},
        )
        options.source.attach(call, "fresh", node.inputs[2:])
        return call

    return [Candidate(build, streaming_cycles(tiles, target))]


def _mask_extent(node: Node, target: Target) -> KernelCall:
    return KernelCall(
        file="language/mask_extent.cl",
        tiles=node.output.rows,
        reads={"mask": node.input(0)},
        writes={"dst": node.output},
        defines={"BOOLEAN": node.input(0).dtype == np.bool_},
        scratch_bytes=16,
    )


def _merge(node: Node, target: Target) -> KernelCall:
    defines = {"SPLITS": node.options.splits}
    return slice_call("language/merge_attention.cl", node, target, ["src"], defines=defines)


def _operator(name: str, variants: Any) -> Operator:
    return Operator(
        name=name,
        infer=lambda node: [v.shape for v in node.outputs],
        variants=variants,
        internal=True,
    )


OPERATORS = (
    _operator(
        CACHED_ATTENTION,
        (
            Variant("cached_attention", _attention_candidates),
            Variant(
                "cached_attention_mma", _on_matrix_unit, needs=(MATRIX_UNIT,), built_on=("mma",)
            ),
        ),
    ),
    _operator(MERGE_ATTENTION, only_variant("merge_attention", _merge)),
    _operator(CACHE_WRITE, (Variant("cache_write", _cache_write),)),
    _operator(MASK_EXTENT, only_variant("mask_extent", _mask_extent)),
)
