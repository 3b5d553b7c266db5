"""CONCATENATION and PACK."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.definition import (
    KernelCall,
    Operator,
    Target,
    normalize_axis,
    only_variant,
    require,
    tiles_of_slices,
)
from cl_delegate.ops.element_types import EVERY_TYPE
from cl_delegate.ops.movement.reshaping import reshape_node

_KERNEL_INPUTS = 4
_ANY_NUMBER = range(1, 1 << 16)


@dataclasses.dataclass(frozen=True)
class ConcatenationOptions:
    axis: int = 0
    fused_activation_function: str = "NONE"


@dataclasses.dataclass(frozen=True)
class PackOptions:
    values_count: int = 0
    axis: int = 0


def axis_of(node: Node) -> int:
    return normalize_axis(node.options.axis, len(node.input(0).shape))


def _concatenated_shape(parts: list[Value], axis: int) -> Shape:
    first = parts[0].shape
    for shape in (part.shape for part in parts):
        same = shape[:axis] + shape[axis + 1 :] == first[:axis] + first[axis + 1 :]
        require(same and len(shape) == len(first), f"{first} and {shape} do not join on {axis}")
    return (*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :])


def _as_tree(node: Node) -> list[Node] | None:
    """Drop empty inputs, and split a concatenation of over four inputs into a tree."""
    axis = axis_of(node)
    parts = [part for part in node.operands if part.size] or node.operands[:1]
    if len(parts) == len(node.inputs) <= _KERNEL_INPUTS:
        return None
    if len(parts) <= _KERNEL_INPUTS:
        return [node.derive(node.op, list(parts), node.output, node.options)]
    nodes = []
    for start in range(0, len(parts), _KERNEL_INPUTS):
        four = parts[start : start + _KERNEL_INPUTS]
        joined = node.output.intermediate(f"part{start}", _concatenated_shape(four, axis))
        nodes.append(node.derive(node.op, list(four), joined, node.options))
    return [*nodes, node.derive(node.op, [n.output for n in nodes], node.output, node.options)]


def _concatenate(node: Node, target: Target) -> KernelCall:
    axis, parts, result = axis_of(node), node.operands, node.output
    along_channels = axis == len(result.shape) - 1
    whole_slices = not along_channels or all(part.channels % 4 == 0 for part in parts[:-1])
    lengths = [
        math.prod(part.shape[axis:-1]) * (part.slices if whole_slices else part.channels)
        for part in parts
    ]
    spare = _KERNEL_INPUTS - len(parts)
    return KernelCall(
        file="movement/concat.cl",
        tiles=tiles_of_slices(result, target),
        reads={f"src{i}": part for i, part in enumerate(parts + parts[-1:] * spare)},
        writes={"dst": result},
        ints={f"end{i}": end for i, end in enumerate(itertools.accumulate(lengths + [0] * spare))},
        defines={"WHOLE_SLICES": whole_slices},
    )


def _constants(node: Node) -> list[NDArray[Any]]:
    return [node.constant(position) for position in range(len(node.inputs))]


def _infer_pack(node: Node) -> list[Shape]:
    shape, count = node.input(0).shape, len(node.inputs)
    require(node.options.values_count == count, f"its values_count is not {count}")
    require(all(part.shape == shape for part in node.operands), "its inputs differ in shape")
    axis = normalize_axis(node.options.axis, len(shape) + 1)
    return [(*shape[:axis], count, *shape[axis:])]


def _as_concatenation(node: Node) -> list[Node]:
    result = node.output
    axis = normalize_axis(node.options.axis, len(result.shape))
    shape = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
    nodes = [reshape_node(node, part, part.intermediate("layer", shape)) for part in node.operands]
    options = ConcatenationOptions(axis)
    return [*nodes, node.derive("CONCATENATION", [n.output for n in nodes], result, options)]


OPERATORS = (
    Operator(
        name="CONCATENATION",
        infer=lambda node: [_concatenated_shape(node.operands, axis_of(node))],
        inputs=_ANY_NUMBER,
        options=ConcatenationOptions,
        types=EVERY_TYPE,
        evaluate=lambda node: np.concatenate(_constants(node), axis_of(node)),
        decompose=_as_tree,
        variants=only_variant("concat", _concatenate),
    ),
    Operator(
        name="PACK",
        infer=_infer_pack,
        inputs=_ANY_NUMBER,
        options=PackOptions,
        types=EVERY_TYPE,
        evaluate=lambda node: np.stack(_constants(node), node.options.axis),
        decompose=_as_concatenation,
    ),
)
