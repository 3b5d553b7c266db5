"""Reductions and softmax."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.definition import (
    Candidate,
    KernelCall,
    Operator,
    Target,
    Variant,
    ceil_div,
    normalize_axis,
    require,
    row_major_steps,
    streaming_cycles,
)
from cl_delegate.ops.element_types import FLOATS, SUMMABLE
from cl_delegate.ops.reduce.combining import Combination
from cl_delegate.ops.shuffling import attach_group_reduce

COMBINATIONS = {
    "SUM": Combination.SUM,
    "MEAN": Combination.SUM,
    "REDUCE_PROD": Combination.PRODUCT,
    "REDUCE_MAX": Combination.MAXIMUM,
    "REDUCE_MIN": Combination.MINIMUM,
    "REDUCE_ANY": Combination.MAXIMUM,
    "REDUCE_ALL": Combination.MINIMUM,
}
_TYPES = {"MEAN": SUMMABLE, "REDUCE_ANY": ("bool",), "REDUCE_ALL": ("bool",)}
# With few outputs and more terms per output than this, two passes use a GPU better than one.
_LONG_REDUCTION = 4096
# The first pass aims at this many slices of results, each of at least so many terms.
_PARTIAL_RESULTS, _LEAST_CHUNK = 16_384, 128
_LONG_ROW, _FEW_ROWS = 8192, 32  # In slices, and in rows.


@dataclasses.dataclass(frozen=True)
class ReducerOptions:
    keep_dims: bool = False


@dataclasses.dataclass(frozen=True)
class PartialOptions(ReducerOptions):
    """The first pass of a long reduction, whose last reduced axis keeps `parts` partial results."""

    parts: int = 1


@dataclasses.dataclass(frozen=True)
class SoftmaxOptions:
    beta: float = 0.0


def reduction_node(origin: Node, op: str, source: Value, axes: list[int], result: Value) -> Node:
    options = ReducerOptions(keep_dims=len(result.shape) == len(source.shape))
    return origin.derive(op, [source, Value.constant(np.array(axes, np.int32))], result, options)


def _axes(node: Node) -> list[int]:
    rank = len(node.input(0).shape)
    return sorted({normalize_axis(axis, rank) for axis in node.integers(1)}) if rank else []


def _infer(node: Node) -> list[Shape]:
    axes, shape = _axes(node), node.input(0).shape
    if node.options.keep_dims:
        sizes = dict.fromkeys(axes, 1) | dict.fromkeys(axes[-1:], _parts(node))
        return [tuple(sizes.get(axis, size) for axis, size in enumerate(shape))]
    return [tuple(size for axis, size in enumerate(shape) if axis not in axes)]


def _evaluate(node: Node) -> Any:
    data, combination = node.constant(0), COMBINATIONS[node.op]
    wide = np.dtype(np.float32 if data.dtype.kind == "f" else np.int64)
    neutral = wide.type(combination.neutral(data.dtype))
    with np.errstate(all="ignore"):
        result = combination.on_host.reduce(data, tuple(_axes(node)), wide, initial=neutral)
        if node.op == "MEAN" and wide.kind == "f":
            result = result / np.float32(_terms(node))
        elif node.op == "MEAN":
            result = np.sign(result) * (np.abs(result) // max(1, _terms(node)))
        return np.asarray(result).astype(node.output.dtype).reshape(node.output.shape)


def _terms(node: Node) -> int:
    return math.prod(node.input(0).shape[axis] for axis in _axes(node))


def _parts(node: Node) -> int:
    return node.options.parts if isinstance(node.options, PartialOptions) else 1


def _slices_read(node: Node) -> int:
    """Count the slices that one result is made from."""
    source = node.input(0)
    if len(source.shape) - 1 not in _axes(node):
        return _terms(node)
    return _terms(node) // max(1, source.channels) * source.slices


def _decompose(node: Node) -> list[Node] | None:
    if node.op != "MEAN" or node.output.dtype.kind == "f":
        return _in_two_steps(node)
    builder = Decomposition(node)
    wide = builder.cast(node.input(0), np.int64)
    total = builder("SUM", wide, _axes(node), keep_dims=node.options.keep_dims)
    return builder.finish([builder.cast(builder("DIV", total, _terms(node)), node.output.dtype)])


def _in_two_steps(node: Node) -> list[Node] | None:
    source, terms, results = (
        node.input(0),
        _slices_read(node),
        node.output.rows * node.output.slices,
    )
    # A norm can fuse the reduction of each row, if there are enough rows to fill a GPU.
    long, few = (_LONG_ROW, _FEW_ROWS) if reduces_channels(node) else (_LONG_REDUCTION, 1024)
    if terms <= long or not 0 < results < few or _parts(node) > 1:
        return None
    parts = min(_PARTIAL_RESULTS // results, terms // _LEAST_CHUNK, _LONG_REDUCTION)
    dtype = np.dtype(np.float32) if source.dtype.kind == "f" else node.output.dtype
    partial = Value(f"{node.output.name}/partial", (), dtype, keep_float=True)
    first = node.derive(node.op, node.inputs[:], partial, PartialOptions(True, parts))
    (partial.shape,) = _infer(first)
    rest = "SUM" if node.op == "MEAN" else node.op
    return [first, reduction_node(node, rest, partial, _axes(node), node.output)]


class _Tiling(NamedTuple):
    lanes: int  # The number of work items in a reduction group, which computes one result.


def group_size_candidates(
    results: int,
    terms: int,
    target: Target,
    build: Callable[[dict[str, Any]], KernelCall],
    lane_bytes: int = 4,
) -> Iterator[Candidate]:
    """Yield a candidate for each size of reduction group.

    `build` receives the KernelCall fields that depend on the size.
    """
    for size in (1, 4, 16, 64, 128, 256, 512):
        scratch_bytes = 8 * lane_bytes * target.group_size if size > 1 else 0
        if size > target.group_size or scratch_bytes > target.local_memory:
            return
        tiles = ceil_div(results, target.group_size // size)
        fields = {
            "tiles": tiles,
            "scratch_bytes": scratch_bytes,
            "defines": {"REDUCE_LANES": size, "COOPERATIVE": size > 1},
        }
        per_tile = 400 * ceil_div(terms, 4 * size) + (200 + size if size > 1 else 0)
        cycles = streaming_cycles(tiles, target, per_tile) if target.is_gpu else size
        yield Candidate(functools.partial(build, fields), cycles, _Tiling(size))


def _may_need_four_axes(shape: Shape) -> bool:
    """Return whether kept and reduced axes could alternate more often than three times each."""
    return len(shape) > 6


def _index_ints(shape: Shape, axes: list[int]) -> dict[str, int]:
    merged: dict[bool, list[tuple[int, int]]] = {False: [], True: []}
    inner_first = reversed(list(enumerate(zip(shape, row_major_steps(shape), strict=True))))
    for is_reduced, run in itertools.groupby(inner_first, key=lambda entry: entry[0] in axes):
        sizes, steps = zip(*(entry[1] for entry in run), strict=True)
        merged[is_reduced].append((max(1, math.prod(sizes)), steps[0]))
    ints, slots = {}, 4 if _may_need_four_axes(shape) else 3
    for name, runs in (("kept", merged[False]), ("reduced", merged[True])):
        for number, (size, step) in enumerate(runs + [(1, 0)] * (slots - len(runs))):
            ints[f"{name}{number}"], ints[f"{name}_step{number}"] = size, step
    return ints


def _reduce(node: Node, target: Target) -> Iterator[Candidate]:
    source, result, axes = node.input(0), node.output, _axes(node)
    count, parts = _slices_read(node), _parts(node)
    whole_rows, indexed = len(source.shape) - 1 not in axes, source.shape[:-1]
    chunk, outputs = ceil_div(count, parts), 1 if whole_rows or result.channels == 1 else 4

    def build(fields: dict[str, Any]) -> KernelCall:
        call = KernelCall(
            file="reduce/reduce.cl",
            reads={"src": source},
            writes={"dst": result},
            ints=_index_ints(indexed, axes),
            floats={"divisor": _terms(node) if node.op == "MEAN" else 1},
            **fields,
        )
        call.ints |= {"count": count, "chunk": chunk, "parts": parts}
        call.ints["inner"] = math.prod(indexed[axes[-1] + 1 :]) if axes else 1
        call.defines = call.defines | {"WHOLE_ROWS": whole_rows, "OUTPUTS": outputs}
        call.defines |= {"PARTIAL": parts > 1, "ONE_ROW": not whole_rows and count == source.slices}
        call.defines["ONE_RUN"] = call.ints["reduced1"] == call.ints["reduced2"] == 1
        call.defines["ONE_RUN"] &= call.ints.get("reduced3", 1) == 1
        call.defines["FOUR_AXES"] = _may_need_four_axes(indexed)
        call.defines |= COMBINATIONS[node.op].defines(result.dtype)
        return attach_group_reduce(call, target, is_float=not call.defines["INTEGERS"])

    return group_size_candidates(
        result.rows * result.slices, outputs * chunk, target, build, max(4, result.dtype.itemsize)
    )


def reduces_channels(node: Node) -> bool:
    """Return whether the node reduces exactly the last axis, to float32."""
    if node.op not in COMBINATIONS or node.output.dtype != np.float32:
        return False
    source = node.input(0)
    is_one_row = _terms(node) == source.channels and _parts(node) == 1
    return len(source.shape) - 1 in _axes(node) and is_one_row


def _infer_softmax(node: Node) -> list[Shape]:
    require(node.input(0).shape, "its input is a scalar")
    return [node.input(0).shape]


def _softmax_by_reductions(node: Node) -> list[Node] | None:
    """Share a few long rows, such as a vocabulary's logits, among many work groups.

    The scores of an attention have more axes, and stay whole so that they can fuse.
    """
    source, builder = node.input(0), Decomposition(node)
    few = _FEW_ROWS if len(source.shape) <= 2 else 2
    if source.slices <= _LONG_ROW or source.rows >= few:
        return None
    beta = node.options.beta if node.op == "SOFTMAX" else 1.0
    real = builder.cast(source, np.float32)
    real = builder("NEG", real) if beta < 0 else real
    logits = builder("SUB", real, builder("REDUCE_MAX", real, [-1], keep_dims=True))
    weights = builder("EXP", logits := builder("MUL", logits, abs(beta)))
    total = builder("SUM", weights, [-1], keep_dims=True)
    if node.op == "SOFTMAX":
        result = builder("DIV", weights, total)
    else:
        result = builder("SUB", logits, builder("LOG", total))
    return builder.finish([builder.cast(result, source.dtype)])


def _softmax(node: Node, target: Target) -> Iterator[Candidate]:
    def build(fields: dict[str, Any]) -> KernelCall:
        call = KernelCall(
            file="reduce/softmax.cl",
            reads={"src": node.input(0)},
            writes={"dst": node.output},
            floats={"beta": node.options.beta if node.op == "SOFTMAX" else 1.0},
            **fields,
        )
        call.defines = call.defines | {"LOGARITHM": node.op == "LOG_SOFTMAX", "INTEGERS": False}
        return attach_group_reduce(call, target)

    return group_size_candidates(node.output.rows, 4 * node.output.slices, target, build)


OPERATORS = (
    *(
        Operator(
            name=name,
            infer=_infer,
            inputs=2,
            options=ReducerOptions,
            types=_TYPES.get(name, (*SUMMABLE, "bool")),
            static_inputs=[1],
            evaluate=_evaluate,
            decompose=_decompose,
            variants=[Variant("reduce", _reduce)],
            limits="integers are summed in 64 bits, and the mean is truncated" * (name == "MEAN"),
        )
        for name in COMBINATIONS
    ),
    *(
        Operator(
            name=name,
            infer=_infer_softmax,
            options=options,
            types=FLOATS,
            decompose=_softmax_by_reductions,
            variants=[Variant("softmax", _softmax)],
        )
        for name, options in (("SOFTMAX", SoftmaxOptions), ("LOG_SOFTMAX", None))
    ),
)
