"""The oracle for a language model: LiteRT's CPU kernels, on the model with its weights dequantized.

XNNPACK's quantized kernels would round the activations too, so they are no oracle.
"""

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from cl_delegate.graph import Network
from cl_delegate.language.container import DECODER, Container, SectionKind
from cl_delegate.ops.quantized.scales import dequantized
from cl_delegate.tflite.reader import read_network
from cl_delegate.tflite.writer import write_network


def _in_float(network: Network) -> bytes:
    """Return the model with float weights, and with nothing in its prefill signatures."""
    for name in [name for name in network.signatures if name != "decode"]:
        graph = network.graphs[network.signatures.pop(name).graph]
        graph.nodes, graph.outputs, graph.tensors = [], graph.inputs, []
    for graph in network.graphs:
        for value in {value for node in graph.nodes for value in node.operands}:
            if value.data is not None and (value.blocks or value.quantization):
                value.data, value.dtype = dequantized(value), np.dtype(np.float32)
                value.blocks = value.quantization = value.packed_bits = None
    return write_network(network)


def litert_logits(path, ids) -> np.ndarray:
    """Return the logits after each token, for a plain export whose `decode` takes tokens."""
    network = read_network(Container(path).find(SectionKind.MODEL, DECODER))
    decode = Interpreter(model_content=_in_float(network)).get_signature_runner("decode")
    details = decode.get_input_details()
    inputs = {name: np.zeros(entry["shape"], entry["dtype"]) for name, entry in details.items()}
    rows = []
    for position, token in enumerate(ids):
        inputs["tokens"][:], inputs["input_pos"][:] = token, position
        inputs["mask"][..., : position + 1], inputs["mask"][..., position + 1 :] = 0, -np.inf
        inputs |= decode(**inputs)
        rows.append(inputs.pop("logits").reshape(-1))
    return np.array(rows)
