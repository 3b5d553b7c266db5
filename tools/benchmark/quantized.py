"""The quantized workloads: their inputs, their oracles and their rules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Value
from cl_delegate.ops.quantized.scales import dequantized
from cl_delegate.tflite.reader import read_network
from cl_delegate.tflite.writer import write_network
from tools import accuracy

INTEGER, DYNAMIC_RANGE = "mobilenet_v2_int8", "minilm_l6_dynrange"
NAMES = (INTEGER, DYNAMIC_RANGE)
_TOKENS, _VOCABULARY = 128, 30522
# Of the peak, as for the raw outputs of the float models.
_HALF_TOLERANCE = 0.03


def case(name: str, number: int) -> tuple[list[NDArray[Any]], list[NDArray[Any]]]:
    """Inputs, and the right outputs for them."""
    model = accuracy.model_path(name).read_bytes()
    network = read_network(model)
    graph = network.graphs[0]
    if name == INTEGER:
        pixels = accuracy.photo_pixels(accuracy.PHOTOS[number], graph.inputs[0].shape)
        return [pixels], accuracy.run_litert(model, [pixels], reference=True)
    tokens = np.random.default_rng(number).integers(0, _VOCABULARY, (1, _TOKENS), np.int32)
    inputs = [np.ones_like(tokens) if "mask" in value.name else tokens for value in graph.inputs]
    for node in graph.nodes:
        if node.op == "FULLY_CONNECTED":
            node.inputs[1] = Value.constant(dequantized(node.input(1)))
    return inputs, accuracy.run_litert(write_network(network), inputs, reference=True)


def faults(name: str, half: bool, outputs: accuracy.Arrays, expected: accuracy.Arrays) -> list[str]:
    if name == DYNAMIC_RANGE and not half:
        return accuracy.faults(name, half, outputs, expected)
    found = []
    for index, (output, wanted) in enumerate(zip(outputs, expected, strict=True)):
        error = np.abs(output.astype(float) - wanted).max()
        if not error <= (0 if name == INTEGER else _HALF_TOLERANCE * np.abs(wanted).max()):
            found.append(f"output {index} is up to {error:.3g} from the oracle's")
    return found
