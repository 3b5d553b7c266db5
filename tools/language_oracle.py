"""The oracle for a language model: LiteRT's CPU kernels, on the model with its weights dequantized.

XNNPACK's quantized kernels would round the activations too, so they are no oracle.

    python -m tools.language_oracle MODEL.litertlm
"""

import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from scipy.special import rel_entr, softmax

import cl_delegate as cld
from cl_delegate.graph import Network
from cl_delegate.language.container import DECODER, Container, SectionKind
from cl_delegate.language.model import engine_of
from cl_delegate.ops.quantized.scales import dequantized
from cl_delegate.tflite.reader import read_network
from cl_delegate.tflite.writer import write_network


def _in_float(network: Network) -> bytes:
    """Return the model with float weights, and with nothing in its prefill signatures."""
    for name in [name for name in network.signatures if name != "decode"]:
        graph = network.graphs[network.signatures.pop(name).graph]
        graph.nodes, graph.outputs, graph.tensors = [], graph.inputs, []
    for graph in network.graphs:
        layers = [node for node in graph.nodes if node.op != "DEQUANTIZE"]
        for value in {value for node in layers for value in node.operands}:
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


def main() -> int:
    """Compare a model's logits with the oracle's, on a chat's first turn and its greedy reply."""
    path, question = sys.argv[1], "What is the capital of France, and what can one see there?"
    ids = wanted = None
    is_right = True
    for precision, tolerance in (("f32", 1e-4), ("f16", 1e-2)):
        with cld.LanguageModel(path, precision=precision) as model:
            if ids is None:
                prompt = model.tokenize(
                    f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
                )
                ids = prompt + [token.id for token in model.generate(prompt, 24)]
                wanted = litert_logits(path, ids)[len(prompt) - 1 :]
                print(model.detokenize(ids))
            found = engine_of(model).logits(ids, len(prompt) - 1)
        error = np.abs(found - wanted).max() / np.abs(wanted).max()
        divergence = rel_entr(softmax(wanted.astype(float), 1), softmax(found.astype(float), 1))
        agreed = (found.argmax(1) == wanted.argmax(1)).sum()
        print(
            f"{precision}: largest error {error:.1e} of the peak, mean KL divergence "
            f"{divergence.sum(1).mean():.1e}, {agreed} of {len(found)} greedy tokens equal"
        )
        is_right &= bool(error <= tolerance)
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main())
