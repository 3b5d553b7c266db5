"""Non-maximum suppression: the SELECT_BOXES kernel and the two builtins that use it."""

import dataclasses
from typing import Any

import numpy as np

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import (
    Decomposition,
    decomposed_operator,
    require_alike,
    single_integer,
)
from cl_delegate.ops.definition import (
    Candidate,
    KernelCall,
    Operator,
    Target,
    Variant,
    ceil_div,
    refuse_if,
    require,
    streaming_cycles,
)

_INPUTS = ("boxes", "scores", "overlap_limit", "score_limit", "sigma")
_MAX_BOXES = 1 << 24  # The kernel returns indices as float32, which is exact up to here.


@dataclasses.dataclass(frozen=True)
class SelectionOptions:
    max_boxes: int = 0
    tensorflow: bool = True


def select_boxes(
    builder: Decomposition, boxes: Value, scores: Value, *limits: Any, **options: Any
) -> tuple[Value, Value]:
    """Run NMS on each row of scores. Return the box indices, padded with -1, and their scores."""
    refuse_if(boxes.rows > _MAX_BOXES, f"it has over {_MAX_BOXES} boxes")
    pairs = builder("SELECT_BOXES", boxes, scores, *limits, **options)
    indices, kept = (
        builder.reshape(builder.cut(pairs, 2, i, 1), *pairs.shape[:2]) for i in range(2)
    )
    return builder.cast(indices, np.int32), kept


def count_found(builder: Decomposition, found: Value, dtype: Any) -> Value:
    return builder("SUM", builder.cast(found, dtype), list(range(len(found.shape))))


def _with_workspace(node: Node) -> list[Node] | None:
    if len(node.outputs) > 1:
        return None
    scores = node.input(1)
    workspace = Value("workspace", (scores.rows, 4 * scores.slices), np.dtype(np.uint32))
    return [dataclasses.replace(node, outputs=[node.output, workspace])]


def _infer_selection(node: Node) -> list[Shape]:
    return [(node.input(1).rows, node.options.max_boxes, 4), *(v.shape for v in node.outputs[1:])]


def _selection(node: Node, target: Target) -> list[Candidate]:
    scores, max_boxes = node.input(1), node.options.max_boxes

    def build() -> KernelCall:
        return KernelCall(
            file="detection/select_boxes.cl",
            tiles=scores.rows,
            reads=dict(zip(_INPUTS, node.operands, strict=True)),
            writes=dict(zip(("dst", "workspace"), node.outputs, strict=True)),
            ints={"max_boxes": max_boxes},
            defines={"TENSORFLOW": node.options.tensorflow},
            scratch_bytes=8 * target.group_size,
        )

    cycles_per_box = 20 * target.group_size + 1500 * ceil_div(scores.slices, target.group_size)
    return [Candidate(build, streaming_cycles(scores.rows, target, max_boxes * cycles_per_box))]


def _suppress(node: Node, builder: Decomposition) -> list[Value]:
    boxes, scores, _, *limits = node.operands
    require_alike(boxes, scores, *limits)
    refuse_if(boxes.dtype != np.float32, f"it has no kernel for {boxes.dtype}")
    fits = len(scores.shape) == 1 and boxes.shape == (scores.size, 4)
    require(fits, f"{boxes.shape} and {scores.shape} are not boxes and their scores")
    require(all(limit.size == 1 for limit in limits), "a threshold is not a scalar")
    sigma = limits[2].data if len(limits) > 2 else None
    require(sigma is None or sigma.item() >= 0, "its sigma is negative")
    max_boxes = single_integer(node, 2, "largest count")
    require(max_boxes >= 0, f"it is to choose {max_boxes} boxes")
    row = builder.reshape(scores, 1, scores.size)
    indices, kept = select_boxes(builder, boxes, row, *[*limits, 0.0][:3], max_boxes=max_boxes)
    count = count_found(builder, builder("GREATER_EQUAL", indices, 0), np.int32)
    indices = builder.reshape(builder("MAXIMUM", indices, 0), max_boxes)
    return (
        [indices, builder.reshape(kept, max_boxes), count] if len(limits) > 2 else [indices, count]
    )


def _builtin(name: str, *result_types: str) -> Operator:
    return decomposed_operator(
        name,
        _suppress,
        folds=False,
        inputs=3 + len(result_types),
        types=["int32"],
        converts=True,
        result_types=lambda node: [np.dtype(kind) for kind in result_types],
        static_inputs=[2],
        limits="the first among equal scores comes first; no box is chosen twice",
    )


OPERATORS = (
    _builtin("NON_MAX_SUPPRESSION_V4", "int32", "int32"),
    _builtin("NON_MAX_SUPPRESSION_V5", "int32", "float32", "int32"),
    Operator(
        name="SELECT_BOXES",
        infer=_infer_selection,
        inputs=len(_INPUTS),
        options=SelectionOptions,
        result_types=lambda node: [value.dtype for value in node.outputs],
        decompose=_with_workspace,
        variants=[Variant("select_boxes", _selection)],
        internal=True,
    ),
)
