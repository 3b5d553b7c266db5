"""WHERE and UNIQUE, whose output size depends on the data.

Each is split in two: a step that marks and counts the hits, and a step that is compiled at run time
for that count.
"""

import dataclasses
from typing import Any

import numpy as np

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import Decomposition, decomposed_operator
from cl_delegate.ops.definition import Operator, refuse_if, require, row_major_steps
from cl_delegate.ops.element_types import REAL

_INT32 = np.dtype(np.int32)


@dataclasses.dataclass(frozen=True)
class UniqueOptions:
    idx_out_type: str = "INT32"  # Unused by kernels, which take the output tensor's type.


def _first_marked(parts: Decomposition, marks: Value, count: int) -> Value:
    """Return the flat indices of the first `count` ones in `marks`, by a stable sort."""
    return parts("ARG_SORT", parts.reshape(marks, marks.size), kept=count, descending=True)


def _total(parts: Decomposition, marks: Value) -> Value:
    return parts("SUM", marks, list(range(len(marks.shape))))


def _mark_nonzero(node: Node, parts: Decomposition) -> list[Value]:
    marks = parts.cast(parts.cast(node.input(0), bool), _INT32)
    return [marks, _total(parts, marks)]


def _coordinates(node: Node, parts: Decomposition) -> Value:
    marks, (count,) = node.input(0), node.integers(1)
    if not count or not marks.shape:
        return Value.constant(np.zeros((count, len(marks.shape)), node.output.dtype))
    positions = parts.reshape(_first_marked(parts, marks, count), count, 1)
    quotients = parts("FLOOR_DIV", positions, row_major_steps(marks.shape))
    return parts.cast(parts("FLOOR_MOD", quotients, marks.shape), node.output.dtype)


def _mark_firsts(node: Node, parts: Decomposition) -> list[Value]:
    """Return a mask of first occurrences, their count, and each element's unique-value index."""
    source, size = node.input(0), node.input(0).size
    require(len(source.shape) == 1, f"its input has the shape {source.shape}")
    refuse_if(source.dtype.name not in REAL, f"it has no kernel for {source.dtype}")
    order = parts("ARG_SORT", source, kept=size)
    ordered = parts("GATHER", source, order)
    before = parts("GATHER", ordered, parts("MAXIMUM", parts("SUB", parts.count(size), 1), 0))
    groups = parts("CUMSUM", parts.cast(parts("NOT_EQUAL", ordered, before), _INT32), 0)
    leaders = parts("UNSORTED_SEGMENT_MIN", order, groups, size + 1)
    firsts = parts("UNSORTED_SEGMENT_MIN", parts("GATHER", leaders, groups), order, size)
    marks = parts.cast(parts("EQUAL", firsts, parts.count(size)), _INT32)
    ranks = parts("GATHER", parts("CUMSUM", marks, 0, exclusive=True), firsts)
    return [marks, _total(parts, marks), parts.cast(ranks, node.outputs[2].dtype)]


def _marked_elements(node: Node, parts: Decomposition) -> Value:
    return parts("GATHER", node.input(2), _first_marked(parts, node.input(0), node.integers(1)[0]))


def _expand(node: Node) -> list[Node]:
    is_unique = node.op == "UNIQUE"
    require(len(node.outputs) == 1 + is_unique, f"it has {len(node.outputs)} outputs")
    require(node.outputs[-1].dtype.kind == "i", f"its indices are {node.outputs[-1].dtype}")
    marks, count = (Value(f"{node.output.name}/{name}", (), _INT32) for name in ("marks", "count"))
    marking = node.derive("MARK_FIRSTS" if is_unique else "MARK_NONZERO", node.inputs, marks)
    marking.outputs += [count, *node.outputs[1:]]
    if is_unique:
        return [marking, node.derive("MARKED_ELEMENTS", [marks, count, node.input(0)], node.output)]
    return [marking, node.derive("MARKED_COORDINATES", [marks, count], node.output)]


def _declared_shapes(node: Node) -> list[Shape]:
    """Return the largest possible output shapes, for when every element is a hit."""
    source = node.input(0)
    return [source.shape] * 2 if node.op == "UNIQUE" else [(source.size, len(source.shape))]


_PART: dict[str, Any] = {
    "folds": False,
    "types": REAL,
    "converts": True,
    "result_types": lambda node: [value.dtype for value in node.outputs],
    "internal": True,
}
_WAITS = "the run waits for the count"

OPERATORS = (
    Operator(
        name="WHERE",
        infer=_declared_shapes,
        types=["int64"],
        converts=True,
        expand=_expand,
        limits=f"of any type; {_WAITS}",
    ),
    Operator(
        name="UNIQUE",
        infer=_declared_shapes,
        options=UniqueOptions,
        types=REAL,
        result_types=lambda node: [
            node.input(0).dtype,
            np.dtype(node.options.idx_out_type.lower()),
        ],
        expand=_expand,
        limits=f"each NaN is a value of its own; {_WAITS}",
    ),
    decomposed_operator("MARK_NONZERO", _mark_nonzero, **_PART),
    decomposed_operator("MARK_FIRSTS", _mark_firsts, **_PART),
    decomposed_operator("MARKED_COORDINATES", _coordinates, inputs=2, static_inputs=[1], **_PART),
    decomposed_operator("MARKED_ELEMENTS", _marked_elements, inputs=3, static_inputs=[1], **_PART),
)
