"""A stable merge sort along the last axis, and TOPK_V2.

Work groups sort short runs, and further passes merge the runs in pairs. Each run keeps only as many
entries as the result needs.
"""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import Decomposition, decomposed_operator, single_integer
from cl_delegate.ops.definition import (
    Candidate,
    KernelCall,
    Operator,
    Target,
    Variant,
    ceil_div,
    only_variant,
    require,
    streaming_cycles,
    tiles_of_slices,
)
from cl_delegate.ops.element_types import REAL

# The number of keys that a work group sorts. With their indices they take up to 6 KiB of local
# memory.
_SPAN = 512


@dataclasses.dataclass(frozen=True)
class SortOptions:
    kept: int = 0  # The number of indices kept per row, or per run that a pass outputs.
    descending: bool = False
    length: int = 0  # The length of the runs that a pass reads.


def _arg_sort(node: Node, builder: Decomposition) -> Value:
    keys, wanted, descending = node.input(0), node.options.kept, node.options.descending
    if not wanted:
        return Value.constant(np.zeros((*keys.shape[:-1], 0), np.int32))
    run, most = min(_SPAN, max(4, 1 << (keys.channels - 1).bit_length())), 4 * ceil_div(wanted, 4)
    kept = min(run, most)
    order = builder("SORT_RUNS", keys, kept=kept, descending=descending, length=run)
    while order.channels > kept:
        length, kept = kept, min(2 * kept, most)
        order = builder("MERGE_RUNS", keys, order, kept=kept, descending=descending, length=length)
    return builder.cut(order, len(keys.shape) - 1, 0, wanted)


def _sorted_constant(node: Node) -> NDArray[Any]:
    keys = node.constant(0)
    if node.options.descending:
        keys = -keys if keys.dtype.kind == "f" else ~keys
    return np.argsort(keys, kind="stable")[..., : node.options.kept]


def _runs(node: Node) -> int:
    """Count the runs that a pass outputs per row."""
    taken = node.options.length * (2 if node.op == "MERGE_RUNS" else 1)
    return ceil_div(node.operands[-1].channels, taken)


def _infer_pass(node: Node) -> list[Shape]:
    return [(*node.input(0).shape[:-1], _runs(node) * node.options.kept)]


def _pass(node: Node, **fields: Any) -> KernelCall:
    keys, options = node.input(0), node.options
    return KernelCall(
        reads=dict(zip(("keys", "src"), node.operands, strict=False)),
        writes={"dst": node.output},
        ints={
            "count": keys.channels,
            "length": options.length,
            "kept": options.kept,
            "top": 1 << (options.kept - 1).bit_length(),
            "runs": _runs(node),
        },
        defines={"DESCENDING": options.descending, "FLOATS": keys.dtype.kind == "f", "SPAN": _SPAN},
        **fields,
    )


def _sort_runs(node: Node, target: Target) -> list[Candidate]:
    tiles = ceil_div(node.output.rows * _runs(node), _SPAN // node.options.length)
    scratch_bytes = _SPAN * (4 + max(4, node.input(0).dtype.itemsize))
    call = {"file": "reduce/sort_runs.cl", "tiles": tiles, "scratch_bytes": scratch_bytes}
    return [Candidate(lambda: _pass(node, **call), streaming_cycles(tiles, target, 5000))]


def _merge_runs(node: Node, target: Target) -> KernelCall:
    return _pass(node, file="reduce/merge_runs.cl", tiles=tiles_of_slices(node.output, target))


def _top_k(node: Node, builder: Decomposition) -> list[Value]:
    source, k = node.input(0), single_integer(node, 1, "k")
    require(source.shape and 0 <= k <= source.channels, f"it takes {k} of {source.shape}")
    index_type = node.outputs[-1].dtype
    fits = index_type.kind == "i" and source.channels - 1 <= np.iinfo(index_type).max
    require(fits, f"{index_type} cannot hold its indices")
    order = builder("ARG_SORT", source, kept=k, descending=True)
    values = builder("GATHER", source, order, axis=-1, batch_dims=len(source.shape) - 1)
    return [values, builder.cast(order, index_type)]


_INTERNAL: dict[str, Any] = {
    "options": SortOptions,
    "types": ["int32"],
    "converts": True,
    "internal": True,
}

OPERATORS = (
    decomposed_operator("ARG_SORT", _arg_sort, evaluate=_sorted_constant, **_INTERNAL),
    Operator(
        name="SORT_RUNS",
        infer=_infer_pass,
        variants=[Variant("sort_runs", _sort_runs)],
        **_INTERNAL,
    ),
    Operator(
        name="MERGE_RUNS",
        infer=_infer_pass,
        inputs=2,
        variants=only_variant("merge_runs", _merge_runs),
        **_INTERNAL,
    ),
    decomposed_operator(
        "TOPK_V2",
        _top_k,
        folds=False,
        inputs=2,
        types=REAL,
        static_inputs=[1],
        result_types=lambda node: [node.input(0).dtype, np.dtype(np.int32)],
        limits="the first among equals comes first, and a NaN last",
    ),
)
