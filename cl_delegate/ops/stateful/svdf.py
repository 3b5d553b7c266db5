"""SVDF, in which each filter keeps a history of its features and weights them over time."""

import dataclasses

import numpy as np

from cl_delegate.graph import Node, Value
from cl_delegate.ops.decomposition import Decomposition, decomposed_operator
from cl_delegate.ops.definition import refuse_if, require
from cl_delegate.ops.elementwise.expressions import ACTIVATIONS
from cl_delegate.ops.quantized import formulas, scales
from cl_delegate.ops.stateful.recurrent import in_float, state_variable, with_state

_STEP = "SVDF_STEP"
_INTEGER_TYPES = ("int8", "int8", "int16", "int32", "int16")


@dataclasses.dataclass(frozen=True)
class SvdfOptions:
    rank: int = 0
    fused_activation_function: str = "NONE"
    asymmetric_quantize_inputs: bool = False  # Ignored, because inputs stay in float.


@dataclasses.dataclass(frozen=True)
class StepOptions:
    rank: int = 0
    activation: str = "NONE"


def _expand(node: Node) -> list[Node]:
    require(len(node.outputs) == 1, f"it has {len(node.outputs)} outputs")
    options = StepOptions(node.options.rank, node.options.fused_activation_function)
    step = node.derive(_STEP, in_float(node), node.output, options)
    step.outputs.append(state_variable(node.inputs[4]))
    return [step]


def _check(node: Node) -> None:
    source, features, times, state = (node.input(position) for position in (0, 1, 2, 4))
    bias, rank = node.inputs[3], node.options.rank
    wanted = _INTEGER_TYPES if source.dtype == np.int8 else ("float32",) * 5
    for value, dtype in zip((*node.inputs, node.output), (*wanted, wanted[0]), strict=True):
        refuse_if(value and value.dtype != dtype, f"it has another type in the place of {dtype}")
    fits = all(len(value.shape) == 2 for value in (source, features, times)) and times.size
    require(fits and features.shape == (times.rows, source.channels), "its weights do not fit")
    require(rank > 0 and times.rows % rank == 0, f"{times.rows} filters are not of rank {rank}")
    require(bias is None or bias.size * rank == times.rows, "its bias does not fit its units")
    require(state.size == source.rows * times.size, f"its state {state.shape} does not fit")


def _rescaled(
    node: Node, builder: Decomposition, sums: Value, factors: tuple[Value, Value], result: Value
) -> Value:
    for value in (*factors, result):
        scales.require_one_scale(value)
    factor = scales.scale_of(factors[0]) * scales.scale_of(factors[1]) / scales.scale_of(result)
    stand_in = dataclasses.replace(node, outputs=[result])
    return formulas.requantize(stand_in, builder, sums, factor, activation="NONE")


def _features(node: Node, builder: Decomposition) -> Value:
    source, weights, state = node.input(0), node.input(1), node.input(4)
    if source.dtype == np.float32:
        return builder("FULLY_CONNECTED", source, weights)
    refuse_if(scales.zero_point_of(state), "its state has a zero point")
    steps = builder("SUB", builder.cast(source, np.int32), scales.zero_point_of(source))
    terms = builder(
        "MUL",
        builder.reshape(steps, source.rows, 1, source.channels),
        builder.cast(weights, np.int32),
    )
    return _rescaled(node, builder, builder("SUM", terms, [2]), (source, weights), state)


def _step(node: Node, builder: Decomposition) -> list[Value]:
    _check(node)
    times, bias, state = node.input(2), node.inputs[3], node.input(4)
    batch, (filters, memory), rank = node.input(0).rows, times.shape, node.options.rank
    older = builder.cut(builder("RESHAPE", state, [batch, filters, memory]), 2, 1, memory - 1)
    newest = builder.reshape(_features(node, builder), batch, filters, 1)
    history = builder("CONCATENATION", older, newest, axis=2)
    wide = np.dtype(np.float32 if state.dtype == np.float32 else np.int32)
    terms = builder("MUL", builder.cast(history, wide), builder.cast(times, wide))
    sums = builder("SUM", builder.reshape(terms, batch, filters // rank, rank * memory), [2])
    if bias is not None:
        sums = builder("ADD", sums, builder.reshape(bias, bias.size))
    if wide == np.int32:
        # LiteRT requires RELU here, but applies only the output type's saturation.
        refuse_if(node.options.activation != "RELU", "in int8 its activation must be RELU")
        sums = _rescaled(node, builder, sums, (state, times), node.output)
    elif node.options.activation != "NONE":
        sums = builder(ACTIVATIONS[node.options.activation], sums)
    return [sums, builder("RESHAPE", history, list(state.shape))]


OPERATORS = (
    with_state(
        "SVDF",
        _expand,
        inputs=5,
        optional_inputs=[3],
        options=SvdfOptions,
        types=("float32", "int8"),
        limits="int8 needs an int16 state, and is exact",
    ),
    decomposed_operator(
        _STEP,
        _step,
        folds=False,
        inputs=5,
        optional_inputs=[3],
        types=("float32", "int8"),
        converts=True,
        result_types=lambda node: [value.dtype for value in node.outputs],
        internal=True,
    ),
)
