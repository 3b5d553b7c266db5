"""The parameters of recurrence_integer.cl, derived in float32 as LiteRT derives them."""

import math

import numpy as np

from cl_delegate.graph import Quantization, Value
from cl_delegate.ops.definition import refuse_if, require
from cl_delegate.ops.quantized.fixed_point import quantize_multiplier
from cl_delegate.ops.stateful.int16_functions import logistic_table, tanh_table
from cl_delegate.ops.stateful.layer import Layer, LayerOptions, present

# The index of each gate, in `Gates` order, among the model's intermediates. Index 4 is the hidden
# vector.
_INTERMEDIATE_OF_GATE = (2, 1, 3, 0)
_GATE_SCALE = np.float32(2**-12)


def check_types(layer: Layer, options: LayerOptions, result: Value) -> None:
    refuse_if(layer.cell is None or layer.second_source, "it has no kernel for int8")
    refuse_if(
        options.diagonal or options.activation != "TANH", "in int8 it needs matrices and TANH"
    )
    refuse_if(len(options.intermediates) != 5, "in int8 it needs 16-bit gates (five intermediates)")
    for dtype, values in (
        (
            "int8",
            [layer.source, layer.state, result, layer.projection, *layer.weights, *layer.recurrent],
        ),
        ("int16", [layer.cell, *layer.peepholes, *layer.gains]),
        ("int32", [layer.projection_bias, *layer.biases]),
    ):
        for value in present(values):
            refuse_if(value.dtype != dtype, f"its tensor {value.name!r} is not {dtype}")


def _pair(quantization: Quantization | None) -> tuple[np.float32, int]:
    require(quantization, "a tensor of it has no scale")
    assert quantization is not None
    refuse_if(len(quantization.scales) > 1, "it has a scale for each channel")
    scale, zero_point = quantization.scales[0], quantization.zero_points[0]
    require(0 < scale < math.inf and -128 <= zero_point < 128, f"it has {quantization}")
    return np.float32(scale), zero_point


def _scale(value: Value | None) -> np.float32:
    return np.float32(1) if value is None else _pair(value.quantization)[0]


def _limits(clip: float, scale: np.float32, largest: int) -> tuple[int, int]:
    steps = int(min(float(np.float32(clip) / scale), largest)) if clip > 0 else 0
    return (-steps, steps) if steps else (-largest - 1, largest)


@np.errstate(over="ignore", under="ignore")
def kernel_parameters(
    layer: Layer, options: LayerOptions, result: Value
) -> tuple[dict[str, int], dict[str, Value]]:
    """Return the kernel's scalar arguments and its constant tensors."""
    cell_scale = _scale(layer.cell)
    exponent = round(math.log2(cell_scale))
    require(abs(math.log2(cell_scale) - exponent) < 1e-3, "its cell's scale is no power of two")
    refuse_if(not -15 <= exponent <= -9, f"its cell's scale is 2 to the {exponent}")
    input_scale, input_zero = _pair(layer.source.quantization)
    state_scale, state_zero = _pair(layer.state.quantization)
    hidden_scale, hidden_zero = _pair(options.intermediates[4])

    scales = np.zeros((layer.gates, 12), np.int32)
    for gate, place in enumerate(_INTERMEDIATE_OF_GATE[: layer.gates]):
        gate_scale = _pair(options.intermediates[place])[0] if any(layer.gains) else _GATE_SCALE
        gain = _scale(layer.gains[gate])
        factors = (
            _scale(layer.weights[gate]) * input_scale / gate_scale,
            _scale(layer.recurrent[gate]) * state_scale / gate_scale,
            np.float32(2**exponent) * _scale(layer.peepholes[gate]) / gate_scale,
            gain / _GATE_SCALE,
        )
        scales[gate, :8] = np.transpose(quantize_multiplier(factors)).ravel()
        scales[gate, 8] = np.clip(np.float32(10000) * gain, 1, 2**30)

    hidden = map(int, quantize_multiplier(np.float32(2**-30) / hidden_scale))
    projection = map(
        int, quantize_multiplier(_scale(layer.projection) * hidden_scale / state_scale)
    )
    ints = {"input_zero": input_zero, "state_zero": state_zero, "cell_shift": 30 + exponent}
    # If a projection follows, LiteRT negates the zero point.
    ints["hidden_zero"] = -hidden_zero if layer.projection else hidden_zero
    ints["hidden_multiplier"], ints["hidden_shift"] = hidden
    ints["projection_multiplier"], ints["projection_shift"] = projection
    ints["cell_low"], ints["cell_high"] = _limits(options.cell_clip, cell_scale, 32767)
    ints["state_low"], ints["state_high"] = _limits(options.proj_clip, _scale(result), 127)
    tables = {"scales": scales, "logistic_table": logistic_table(), "tanh_table": tanh_table(3)}
    tables["cell_tanh_table"] = tanh_table(15 + exponent)
    return ints, {name: Value.constant(table) for name, table in tables.items()}
