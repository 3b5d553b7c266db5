"""Operators that change only a tensor's shape. Between dense tensors they need no kernel."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.definition import (
    KernelCall,
    Operator,
    Target,
    normalize_axis,
    only_variant,
    require,
)
from cl_delegate.ops.element_types import EVERY_TYPE
from cl_delegate.ops.movement.remap import Axis, remap_call


@dataclasses.dataclass(frozen=True)
class ReshapeOptions:
    new_shape: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class SqueezeOptions:
    squeeze_dims: tuple[int, ...] = ()


def reshape_node(origin: Node, source: Value, result: Value) -> Node:
    return origin.derive("RESHAPE", [source], result, ReshapeOptions(result.shape))


def _infer_reshape(node: Node) -> list[Shape]:
    given, size = node.optional(1), node.input(0).size
    if given is not None and len(given.shape) == 1:
        shape = node.integers(1)
    else:
        # Old converters wrote [0] for a scalar.
        shape = [] if node.options.new_shape == (0,) else list(node.options.new_shape)
    fault = f"{node.input(0).shape} cannot be reshaped to {tuple(shape)}"
    require(shape.count(-1) <= 1 and min(shape, default=0) >= -1, fault)
    if -1 in shape:
        known = math.prod(extent for extent in shape if extent > 0)
        present = math.prod(extent for extent in node.input(0).shape if extent or 0 not in shape)
        shape[shape.index(-1)] = present // known
    require(math.prod(shape) == size, fault)
    return [tuple(shape)]


def _infer_squeeze(node: Node) -> list[Shape]:
    shape = node.input(0).shape
    axes = {normalize_axis(axis, len(shape)) for axis in node.options.squeeze_dims}
    require(all(shape[axis] == 1 for axis in axes), f"it squeezes an axis of {shape} that is not 1")
    dropped = axes or {axis for axis, extent in enumerate(shape) if extent == 1}
    return [tuple(extent for axis, extent in enumerate(shape) if axis not in dropped)]


def _infer_expand_dims(node: Node) -> list[Shape]:
    shape = node.input(0).shape
    require(node.input(1).size == 1, "it needs exactly one axis")
    axis = normalize_axis(node.integers(1)[0], len(shape) + 1)
    return [(*shape[:axis], 1, *shape[axis:])]


def _copy(node: Node, target: Target) -> KernelCall:
    result = node.output
    axes = [Axis(result.rows, result.channels), Axis(result.channels, 1)]
    return remap_call(node.input(0), result, axes, target)


def _operator(name: str, infer: Callable[[Node], list[Shape]], **fields: Any) -> Operator:
    return Operator(
        name=name,
        infer=infer,
        types=EVERY_TYPE,
        evaluate=lambda node: node.constant(0).reshape(node.output.shape),
        variants=only_variant("remap", _copy),
        **fields,
    )


OPERATORS = (
    _operator(
        "RESHAPE", _infer_reshape, inputs=range(1, 3), options=ReshapeOptions, static_inputs=[1]
    ),
    _operator("SQUEEZE", _infer_squeeze, options=SqueezeOptions),
    _operator("EXPAND_DIMS", _infer_expand_dims, inputs=2, static_inputs=[1]),
)
NAMES = frozenset(operator.name for operator in OPERATORS)
