"""Sample models of the stateful operators, which several tests share."""

import dataclasses
import itertools

import numpy as np

import cl_delegate as cld
from cl_delegate.compiler.control_flow.staging import stages_of
from cl_delegate.graph import Graph, Network, Node, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.runtime.staged_run import initial_content
from cl_delegate.tflite.reader import read_network
from cl_delegate.tflite.writer import write_network
from tests.support import Case, case, noise, weights


def classes(logits, count, **options):
    return case(lambda op, x: op("MULTINOMIAL", x, count, **options), logits)


def bits(state, shape, dtype, algorithm):
    name = "STABLEHLO_RNG_BIT_GENERATOR"
    given, advanced = (Value(text, state.shape, state.dtype) for text in ("given", "advanced"))
    results = [advanced, Value("bits", shape, np.dtype(dtype))]
    node = Node(name, [given], results, REGISTRY[name].options(algorithm))
    return Case(write_network(Network([Graph([node], [given], results)])), [state])


def first_call(subject):
    """Returns a case for the model's first call, with the generators' states as constants."""
    stages = stages_of(read_network(subject.model).graphs[0])
    (block,) = stages.items
    starts = {v: dataclasses.replace(v, data=stream.start()) for stream, v in block.loads.items()}
    graph = dataclasses.replace(block.graph.substituting(starts), outputs=stages.outputs)
    return dataclasses.replace(subject, graph=graph)


SEQUENCE = "UNIDIRECTIONAL_SEQUENCE_LSTM"


def scale(step, zero=0):
    return cld.Quantization((step,), (zero,))


@dataclasses.dataclass
class Lstm:
    """Makes the tensors of one direction."""

    inputs: int = 5
    cells: int = 6
    projected: int = 0
    coupled: bool = False
    peepholes: bool = False
    normalized: bool = False
    diagonal: bool = False
    kind: str = "float"  # Or "integer", "hybrid", or "dequantized" for the hybrid's oracle.

    def __post_init__(self):
        self.seeds = itertools.count(1)
        self.outputs = self.projected or self.cells

    def tensor(self, b, shape, dtype=np.int8, step=None):
        data = weights(*shape, seed=next(self.seeds))
        if self.kind == "float" or (self.kind != "integer" and dtype != np.int8):
            return data
        step = float(np.float32(step or np.abs(data).max() / np.iinfo(dtype).max))
        stored = np.rint(data / step).astype(dtype)
        if self.kind == "dequantized":
            return stored * np.float32(step)
        return b.constant(stored, scale(step))

    def gates(self, b, shape, *details, count=4):
        return [
            None if self.coupled and not i else self.tensor(b, shape, *details)
            for i in range(count)
        ]

    def tensors(self, b):
        cells = (self.cells,)
        small = np.int16 if self.kind == "integer" else np.int8
        projection = [
            self.tensor(b, (self.outputs, self.cells)),
            self.tensor(b, (self.outputs,), np.int32, 1e-4),
        ]
        return [
            *self.gates(b, (self.cells, self.inputs)),
            *self.gates(b, cells if self.diagonal else (self.cells, self.outputs)),
            *(self.gates(b, cells, small, count=3) if self.peepholes else [None] * 3),
            *self.gates(b, cells, np.int32, 1e-4),
            *(projection if self.projected else [None] * 2),
        ]

    def states(self, b, batch):
        if self.kind != "integer":
            return [b.variable((batch, self.outputs)), b.variable((batch, self.cells))]
        return [
            b.variable((batch, self.outputs), np.int8, quantization=scale(0.011, 3)),
            b.variable(
                (batch, self.cells), np.int16, quantization=scale(2.0 ** -(10 + self.cells % 4))
            ),
        ]

    def model(self, op, leading, layers=1, **options):
        b, batch = cld.ModelBuilder(), leading[-1] if options.get("time_major") else leading[0]
        if self.kind == "integer":
            x = b.input((*leading, self.inputs), np.int8, quantization=scale(0.02, -7))
            options["intermediates"] = [*(scale(4e-4 * i) for i in range(1, 5)), scale(0.008, 3)]
            options["result_quantization"] = scale(0.011, 3)
        else:
            x = b.input((*leading, self.inputs))
        gains = self.gates(b, (self.cells,), np.int16) if self.normalized else [None] * 4
        options = {"fused_activation_function": "TANH"} | options
        for _ in range(layers):
            x = b.op(op, x, *self.tensors(b), *self.states(b, batch), *gains, **options)
        return b.build(x)


def calls_of(model, count=3):
    inputs = read_network(model).graphs[0].inputs
    return [
        [noise(v.shape, v.dtype, 9 * call_index + i) for i, v in enumerate(inputs)]
        for call_index in range(count)
    ]


def first_lstm_call(lstm, steps=3):
    """Returns a case for the model's first call, with the initial state as constants."""
    model = lstm.model(SEQUENCE, (2, steps))
    stages = stages_of(read_network(model).graphs[0])
    (block,) = stages.items
    initial = {v: dataclasses.replace(v, data=initial_content(v)) for v in block.loads.values()}
    graph = dataclasses.replace(block.graph.substituting(initial), outputs=stages.outputs)
    return Case(model, calls_of(model)[0], graph=graph)


VARIANT_SAMPLES = {
    "random_numbers": lambda c: first_call(
        case(lambda op, x: op("ADD", x, op("RANDOM_STANDARD_NORMAL", [150, c], seed=5)), (150, c))
    ),
    "advance_stream": lambda c: bits(noise((3,), "u8"), (9, c), "i4", "PHILOX"),
    "draw_classes": lambda c: first_call(classes((70, 9), c, seed=5, result_dtype="i4")),
    **{
        name: lambda c, kind=kind: first_lstm_call(
            Lstm(5, c, c, peepholes=True, normalized=True, kind=kind)
        )
        for name, kind in (("recurrence", "float"), ("integer_recurrence", "integer"))
    },
}
