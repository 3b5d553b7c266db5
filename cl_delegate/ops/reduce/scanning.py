"""Cumulative sums, and sliding-window reductions along one axis."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Value
from cl_delegate.ops.decomposition import (
    Decomposition,
    around,
    decomposed_operator,
    resized,
    single_integer,
)
from cl_delegate.ops.definition import (
    Candidate,
    KernelCall,
    Operator,
    Target,
    Variant,
    ceil_div,
    normalize_axis,
    only_variant,
    same_shape,
    streaming_cycles,
)
from cl_delegate.ops.element_types import SUMMABLE
from cl_delegate.ops.movement.remap import slice_call
from cl_delegate.ops.reduce.combining import Combination

# The number of elements that one work item scans. It must be a multiple of four.
_CHUNK = 64


@dataclasses.dataclass(frozen=True)
class CumsumOptions:
    exclusive: bool = False
    reverse: bool = False


@dataclasses.dataclass(frozen=True)
class ScanOptions(CumsumOptions):
    axis: int = 0


@dataclasses.dataclass(frozen=True)
class SlideOptions:
    axis: int = 0
    steps: int = 0
    window: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0
    combination: Combination = Combination.SUM


def _cumsum_axis(node: Node) -> int:
    return normalize_axis(single_integer(node, 1, "axis"), len(node.input(0).shape))


def _cumsum(node: Node, builder: Decomposition) -> Value:
    """Decompose CUMSUM. A long axis is scanned in chunks, each offset by the preceding totals."""
    source, axis, carry = node.input(0), _cumsum_axis(node), None
    if (chunks := ceil_div(source.shape[axis], _CHUNK)) > 1:
        dtype = np.float32 if source.dtype.kind == "f" else source.dtype
        window = {"axis": axis, "steps": chunks, "window": _CHUNK, "stride": _CHUNK}
        totals = builder("SLIDE", source, dtype=dtype, **window)
        carry = builder("CUMSUM", totals, axis, exclusive=True, reverse=node.options.reverse)
    return builder("SCAN", source, carry, axis=axis, **dataclasses.asdict(node.options))


def _summed_constant(node: Node) -> NDArray[Any]:
    direction = slice(None, None, -1 if node.options.reverse else 1)
    data = np.moveaxis(node.constant(0), _cumsum_axis(node), 0)[direction]
    if node.options.exclusive:
        data = np.concatenate([np.zeros_like(data[:1]), data[:-1]])
    with np.errstate(all="ignore"):
        sums = np.cumsum(data, 0, np.float32 if data.dtype.kind == "f" else data.dtype)
    return np.moveaxis(sums[direction], 0, _cumsum_axis(node))


def _scan(node: Node, target: Target) -> list[Candidate]:
    source, carry, options = node.input(0), node.optional(1), node.options
    outer, count, inner = around(source.shape, options.axis)
    whole_rows, chunks = options.axis < len(source.shape) - 1, ceil_div(count, _CHUNK)
    inner_rows = inner // source.channels if whole_rows else 1
    items = outer * chunks * (inner_rows * source.slices if whole_rows else 1)
    tiles = ceil_div(items, target.group_size)

    def build() -> KernelCall:
        return KernelCall(
            file="reduce/scan.cl",
            tiles=tiles,
            reads={"src": source} | ({"carry": carry} if carry else {}),
            writes={"dst": node.output},
            ints={"items": items, "count": count, "inner": inner_rows}
            | {"chunk": _CHUNK, "chunks": chunks}
            | {"exclusive": int(options.exclusive), "reverse": int(options.reverse)},
            defines=Combination.SUM.defines(source.dtype)
            | {"WHOLE_ROWS": whole_rows, "HAS_CARRY": carry is not None},
        )

    return [Candidate(build, streaming_cycles(tiles, target, 200 * min(count, _CHUNK)))]


def _slide(node: Node, target: Target) -> KernelCall:
    ints = dataclasses.asdict(node.options)
    _, ints["count"], ints["inner"] = around(node.input(0).shape, ints.pop("axis"))
    defines = ints.pop("combination").defines(node.output.dtype)
    return slice_call("reduce/slide.cl", node, target, ["src"], ints=ints, defines=defines)


OPERATORS = (
    decomposed_operator(
        "CUMSUM",
        _cumsum,
        inputs=2,
        options=CumsumOptions,
        types=SUMMABLE,
        static_inputs=[1],
        evaluate=_summed_constant,
    ),
    Operator(
        name="SCAN",
        infer=same_shape,
        inputs=range(1, 3),
        options=ScanOptions,
        types=SUMMABLE,
        converts=True,
        variants=[Variant("scan", _scan)],
        internal=True,
    ),
    Operator(
        name="SLIDE",
        infer=lambda node: [resized(node.input(0).shape, node.options.axis, node.options.steps)],
        options=SlideOptions,
        types=(*SUMMABLE, "bool"),
        converts=True,
        variants=only_variant("slide", _slide),
        internal=True,
    ),
)
