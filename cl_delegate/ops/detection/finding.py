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


def _first_marked(builder: Decomposition, marks: Value, count: int) -> Value:
    """Return the flat indices of the first `count` ones in `marks`, by a stable sort."""
    return builder("ARG_SORT", builder.reshape(marks, marks.size), kept=count, descending=True)


def _total(builder: Decomposition, marks: Value) -> Value:
    return builder("SUM", marks, list(range(len(marks.shape))))


def _mark_nonzero(node: Node, builder: Decomposition) -> list[Value]:
    marks = builder.cast(builder.cast(node.input(0), bool), _INT32)
    return [marks, _total(builder, marks)]


def _coordinates(node: Node, builder: Decomposition) -> Value:
    marks, (count,) = node.input(0), node.integers(1)
    if not count or not marks.shape:
        return Value.constant(np.zeros((count, len(marks.shape)), node.output.dtype))
    positions = builder.reshape(_first_marked(builder, marks, count), count, 1)
    quotients = builder("FLOOR_DIV", positions, row_major_steps(marks.shape))
    return builder.cast(builder("FLOOR_MOD", quotients, marks.shape), node.output.dtype)


def _mark_firsts(node: Node, builder: Decomposition) -> list[Value]:
    """Return a mask of first occurrences, their count, and each element's unique-value index."""
    source, size = node.input(0), node.input(0).size
    require(len(source.shape) == 1, f"its input has the shape {source.shape}")
    refuse_if(source.dtype.name not in REAL, f"it has no kernel for {source.dtype}")
    order = builder("ARG_SORT", source, kept=size)
    ordered = builder("GATHER", source, order)
    before = builder(
        "GATHER", ordered, builder("MAXIMUM", builder("SUB", builder.count(size), 1), 0)
    )
    groups = builder("CUMSUM", builder.cast(builder("NOT_EQUAL", ordered, before), _INT32), 0)
    leaders = builder("UNSORTED_SEGMENT_MIN", order, groups, size + 1)
    firsts = builder("UNSORTED_SEGMENT_MIN", builder("GATHER", leaders, groups), order, size)
    marks = builder.cast(builder("EQUAL", firsts, builder.count(size)), _INT32)
    ranks = builder("GATHER", builder("CUMSUM", marks, 0, exclusive=True), firsts)
    return [marks, _total(builder, marks), builder.cast(ranks, node.outputs[2].dtype)]


def _marked_elements(node: Node, builder: Decomposition) -> Value:
    return builder(
        "GATHER", node.input(2), _first_marked(builder, node.input(0), node.integers(1)[0])
    )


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


_INTERNAL: dict[str, Any] = {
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
    decomposed_operator("MARK_NONZERO", _mark_nonzero, **_INTERNAL),
    decomposed_operator("MARK_FIRSTS", _mark_firsts, **_INTERNAL),
    decomposed_operator(
        "MARKED_COORDINATES", _coordinates, inputs=2, static_inputs=[1], **_INTERNAL
    ),
    decomposed_operator(
        "MARKED_ELEMENTS", _marked_elements, inputs=3, static_inputs=[1], **_INTERNAL
    ),
)
