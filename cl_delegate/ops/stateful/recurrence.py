"""The lowering of a recurrent layer: one product over all time steps, and a time-loop kernel."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import NamedTuple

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
    refuse_if,
    streaming_cycles,
)
from cl_delegate.ops.movement.reshaping import reshape_node
from cl_delegate.ops.stateful import integer_lstm
from cl_delegate.ops.stateful.layer import LAYER, Gates, Layer, LayerOptions, present

_LOOP = "RECURRENCE"
_BOUNDS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
# The loop runs one work group per sequence. A single time step with at least this many recurrent
# weights uses FULLY_CONNECTED instead, which fills the device.
_MANY_WEIGHTS = 1 << 16
_WORKSPACE_ROWS = 7


@dataclasses.dataclass(frozen=True)
class LoopOptions:
    """The loop kernel's arguments. `names` has the kernel's name for each input of the node."""

    names: tuple[str, ...] = ()
    ints: dict[str, int] = dataclasses.field(default_factory=dict)
    floats: dict[str, float] = dataclasses.field(default_factory=dict)
    defines: dict[str, int] = dataclasses.field(default_factory=dict)


class _Preparation(Decomposition):
    """A builder whose results feed the loop kernel instead of the layer's outputs."""

    @property
    def nodes(self) -> list[Node]:
        return self._nodes


def _infer(node: Node) -> list[Shape]:
    layer = Layer.of(node)
    layer.check(node.options)
    if layer.source.dtype == np.int8:
        integer_lstm.check_types(layer, node.options, node.output)
        integer_lstm.kernel_parameters(layer, node.options, node.output)
    else:
        for value in (*node.operands, node.output):
            refuse_if(value.dtype != np.float32, f"it mixes {value.dtype} and float32")
    states = present([layer.state, layer.cell])
    return [(*layer.source.shape[:-1], layer.outputs), *(state.shape for state in states)]


def _without_quantization(value: Value) -> Value:
    """Drop a constant's quantization, which the kernel's multipliers already account for."""
    refuse_if(value.quantization and value.data is None, "its int8 weights are not constants")
    return dataclasses.replace(value, quantization=None) if value.quantization else value


def _stacked(builder: Decomposition, values: Gates) -> Value:
    """Stack the gates' vectors as [gate][cell], or their matrices as [gate][input][cell]."""
    found = list(map(_without_quantization, present(values)))
    stack = builder("PACK", *found, values_count=len(found))
    return builder("TRANSPOSE", stack, [0, 2, 1]) if len(stack.shape) == 3 else stack


def _float_operands(
    builder: Decomposition, layer: Layer, options: LayerOptions
) -> dict[str, Value]:
    def product(source: Value, weights: Gates, bias: Value | None = None) -> Value:
        matrix = builder("CONCATENATION", *present(weights))
        return builder("FULLY_CONNECTED", source, matrix, bias, keep_num_dims=True)

    bias = None if any(layer.gains) else builder("CONCATENATION", *present(layer.biases))
    sums = product(layer.source, layer.weights, bias)
    if layer.second_source:
        sums = builder("ADD", sums, product(layer.second_source, layer.second_weights))
    steps, _ = layer.sequence(options)
    if steps > 1 or options.diagonal or layer.gates * layer.cells * layer.outputs < _MANY_WEIGHTS:
        return {"src": sums, "recurrent": _stacked(builder, layer.recurrent)}
    state = builder.reshape(layer.state, *layer.source.shape[:-1], layer.outputs)
    return (
        {"src": builder("ADD", sums, product(state, layer.recurrent))} if steps else {"src": sums}
    )


def _operands(
    builder: Decomposition, layer: Layer, options: LayerOptions, integer: bool
) -> dict[str, Value]:
    stacks = {"peepholes": layer.peepholes, "gains": layer.gains}
    if integer or any(layer.gains):
        stacks["bias"] = layer.biases
    if integer:
        stacks |= {"weights": layer.weights, "recurrent": layer.recurrent}
    named = {"src": layer.source} if integer else _float_operands(builder, layer, options)
    named |= {name: _stacked(builder, values) for name, values in stacks.items() if any(values)}
    named |= zip(("state", "cell"), present([layer.state, layer.cell]), strict=False)
    if layer.projection:
        zeros = Value.constant(np.zeros(layer.outputs, np.int32 if integer else np.float32))
        named["projection"] = _stacked(builder, [layer.projection])
        named["projection_bias"] = _without_quantization(layer.projection_bias or zeros)
    return named


def _lower(node: Node) -> list[Node]:
    layer, options, builder = Layer.of(node), node.options, _Preparation(node)
    integer, (steps, batch) = layer.source.dtype == np.int8, layer.sequence(options)
    named = _operands(builder, layer, options, integer)
    time_step, batch_step = (batch, 1) if options.time_major else (1, steps)
    ints = {"gates": layer.gates, "cells": layer.cells, "outputs": layer.outputs, "steps": steps}
    ints |= {"batch_step": batch_step, "time_step": -time_step if options.backwards else time_step}
    ints["first_row"] = (steps - 1) * time_step if options.backwards else 0
    floats = dict(
        zip(("low", "high"), _BOUNDS.get(options.activation, (-math.inf, math.inf)), strict=True)
    )
    for name, clip in (("cell_clip", options.cell_clip), ("projection_clip", options.proj_clip)):
        floats[name] = clip if clip > 0 else math.inf
    if integer:
        more_ints, tables = integer_lstm.kernel_parameters(layer, options, node.output)
        ints, named = ints | more_ints, named | tables
    defines: dict[str, int] = {
        "INTEGER": integer,
        "SIMPLE": layer.cell is None,
        "COUPLED": layer.gates == 3,
        "PEEPHOLES": any(layer.peepholes),
        "NORMALIZED": any(layer.gains),
        "PROJECTED": layer.projection is not None,
        "DIAGONAL": options.diagonal,
        "MATRIX": "recurrent" in named and not options.diagonal,
        "TANH": options.activation == "TANH",
    }
    width = 4 * ceil_div(max(layer.cells, layer.outputs), 4)
    workspace = Value("workspace", (_WORKSPACE_ROWS * batch, width), np.dtype(np.uint32))
    states = {
        final: dataclasses.replace(final, shape=(batch, size), keep_float=True)
        for final, size in zip(node.outputs[1:], (layer.outputs, layer.cells), strict=False)
    }
    loop = node.derive(
        _LOOP, list(named.values()), node.output, LoopOptions(tuple(named), ints, floats, defines)
    )
    loop.outputs += [workspace, *states.values()]
    return [
        *builder.nodes,
        loop,
        *(reshape_node(node, rows, final) for final, rows in states.items()),
    ]


class _Tiling(NamedTuple):
    parts: int  # The work items that share the product for one slice of a gate.


def _loop(integer: bool, node: Node, target: Target) -> list[Candidate]:
    options, batch = node.options, node.outputs[2].shape[0]
    if options.defines["INTEGER"] != integer:
        return []

    def build(parts: int) -> KernelCall:
        return KernelCall(
            file="stateful/recurrence.cl",
            tiles=batch,
            reads=dict(zip(options.names, node.operands, strict=True)),
            writes=dict(
                zip(("dst", "workspace", "new_state", "new_cell"), node.outputs, strict=False)
            ),
            ints=options.ints | {"parts": parts},
            floats=dict(options.floats),
            defines=options.defines | {"SPLIT": parts > 1},
            scratch_bytes=16 * target.group_size * (parts > 1),
        )

    def candidate(parts: int) -> Candidate:
        reads = ceil_div(items, target.group_size) * ceil_div(sizes["outputs"], parts)
        cycles = streaming_cycles(batch, target, sizes["steps"] * (2000 + 20 * reads))
        cycles *= 1 if target.is_gpu else parts  # A CPU runs a group's items one after another.
        return Candidate(lambda: build(parts), cycles, _Tiling(parts) if parts > 1 else ())

    sizes = options.ints
    items = max(1, sizes["gates"] * ceil_div(sizes["cells"], 4))
    parts = min(target.group_size // items, ceil_div(sizes["outputs"], 8))
    can_split = parts > 1 and options.defines["MATRIX"] and not integer
    return [candidate(1), *([candidate(parts)] if can_split else [])]


_VARIANTS = [
    Variant(name, functools.partial(_loop, integer))
    for name, integer in (("recurrence", False), ("integer_recurrence", True))
]
OPERATORS = tuple(
    Operator(
        name=name,
        inputs=range(1, 31),
        optional_inputs=range(2, 30),
        types=("float32", "int8"),
        converts=True,
        result_types=lambda node: [value.dtype for value in node.outputs],
        internal=True,
        **fields,
    )
    for name, fields in (
        (LAYER, {"infer": _infer, "decompose": _lower}),
        (_LOOP, {"infer": lambda node: [v.shape for v in node.outputs], "variants": _VARIANTS}),
    )
)
