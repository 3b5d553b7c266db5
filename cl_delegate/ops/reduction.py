"""Reductions and softmax."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cl_delegate.graph import Node, Shape, Value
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

# The KIND of kernels/team_reduce.cl, and the same on the host.
_KINDS: dict[str, tuple[int, Callable[..., Any]]] = {
    "SUM": (0, np.sum),
    "MEAN": (0, np.mean),
    "REDUCE_PROD": (1, np.prod),
    "REDUCE_MAX": (2, lambda *a, **k: np.max(*a, **k, initial=-np.inf)),
    "REDUCE_MIN": (3, lambda *a, **k: np.min(*a, **k, initial=np.inf)),
}
# Beyond this many terms for each of few results, two steps keep more of a GPU busy than one.
_LONG_REDUCTION = 4096


@dataclasses.dataclass(frozen=True)
class ReducerOptions:
    keep_dims: bool = False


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
        return [tuple(1 if axis in axes else size for axis, size in enumerate(shape))]
    return [tuple(size for axis, size in enumerate(shape) if axis not in axes)]


def _evaluate(node: Node) -> Any:
    with np.errstate(all="ignore"):
        return _KINDS[node.op][1](node.constant(0), tuple(_axes(node))).reshape(node.output.shape)


def _in_two_steps(node: Node) -> list[Node] | None:
    source = node.input(0)
    long_axes = [axis for axis in _axes(node) if source.shape[axis] > 1]
    terms = math.prod(source.shape[axis] for axis in long_axes)
    if len(long_axes) < 2 or terms <= _LONG_REDUCTION or node.output.size >= 1024:
        return None
    shape = tuple(1 if axis == long_axes[-1] else size for axis, size in enumerate(source.shape))
    partial = dataclasses.replace(node.output.intermediate("partial", shape), keep_float=True)
    return [
        reduction_node(node, node.op, source, long_axes[-1:], partial),
        reduction_node(node, node.op, partial, _axes(node), node.output),
    ]


def _teams(
    results: int, terms: int, target: Target, build: Callable[[dict[str, Any]], KernelCall]
) -> Iterator[Candidate]:
    """A candidate for each team size. `build` gets the fields that depend on it."""
    for size in (1, 4, 16, 64, 128, 256, 512):
        scratch_bytes = 32 * target.group_size if size > 1 else 0
        if size > target.group_size or scratch_bytes > target.local_memory:
            return
        tiles = ceil_div(results, target.group_size // size)
        fields = {
            "tiles": tiles,
            "scratch_bytes": scratch_bytes,
            "defines": {"TEAM_SIZE": size, "TEAMWORK": size > 1},
        }
        per_tile = 400 * ceil_div(terms, 4 * size) + (200 + size if size > 1 else 0)
        cycles = streaming_cycles(tiles, target, per_tile) if target.is_gpu else size
        yield Candidate(functools.partial(build, fields), cycles, (size,))


def _index_ints(shape: Shape, axes: list[int]) -> dict[str, int]:
    merged: dict[bool, list[tuple[int, int]]] = {False: [], True: []}
    inner_first = reversed(list(enumerate(zip(shape, row_major_steps(shape), strict=True))))
    for is_reduced, run in itertools.groupby(inner_first, key=lambda entry: entry[0] in axes):
        sizes, steps = zip(*(entry[1] for entry in run), strict=True)
        merged[is_reduced].append((max(1, math.prod(sizes)), steps[0]))
    ints = {}
    for name, runs in (("kept", merged[False]), ("reduced", merged[True])):
        for number, (size, step) in enumerate(runs + [(1, 0)] * (3 - len(runs))):
            ints[f"{name}{number}"], ints[f"{name}_step{number}"] = size, step
    return ints


def _reduce(node: Node, target: Target) -> Iterator[Candidate]:
    source, result, axes = node.input(0), node.output, _axes(node)
    count = math.prod(source.shape[axis] for axis in axes)
    whole_rows = len(source.shape) - 1 not in axes

    def build(fields: dict[str, Any]) -> KernelCall:
        call = KernelCall(
            file="reduce.cl",
            reads={"src": source},
            writes={"dst": result},
            ints=_index_ints(source.shape[:-1] if whole_rows else source.shape, axes),
            floats={"divisor": count if node.op == "MEAN" else 1},
            **fields,
        )
        call.ints["count"] = count
        call.defines = call.defines | {"KIND": _KINDS[node.op][0], "WHOLE_ROWS": whole_rows}
        return call

    return _teams(result.rows * result.slices, count, target, build)


def _infer_softmax(node: Node) -> list[Shape]:
    require(node.input(0).shape, "its input is a scalar")
    return [node.input(0).shape]


def _softmax(node: Node, target: Target) -> Iterator[Candidate]:
    def build(fields: dict[str, Any]) -> KernelCall:
        return KernelCall(
            file="softmax.cl",
            reads={"src": node.input(0)},
            writes={"dst": node.output},
            floats={"beta": node.options.beta},
            **fields,
        )

    return _teams(node.output.rows, 4 * node.output.slices, target, build)


OPERATORS = (
    *(
        Operator(
            name=name,
            infer=_infer,
            inputs=2,
            options=ReducerOptions,
            static_inputs=[1],
            evaluate=_evaluate,
            decompose=_in_two_steps,
            variants=[Variant("reduce", _reduce)],
        )
        for name in _KINDS
    ),
    Operator(
        name="SOFTMAX",
        infer=_infer_softmax,
        options=SoftmaxOptions,
        variants=[Variant("softmax", _softmax)],
    ),
)
