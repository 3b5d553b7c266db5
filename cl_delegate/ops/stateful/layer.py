"""One direction of a recurrent layer: the common form of all LSTMs and RNNs."""

from __future__ import annotations

import dataclasses

from cl_delegate.graph import Node, Quantization, Value
from cl_delegate.ops.definition import require

# This operator takes `Layer.inputs`. It outputs the sequence, the new state and an LSTM's new cell.
LAYER = "RECURRENT_LAYER"
Gates = list[Value | None]  # Candidate, forget, output and input; None for what a layer lacks.


@dataclasses.dataclass(frozen=True)
class LayerOptions:
    activation: str = "TANH"
    cell_clip: float = 0.0  # Zero means no clipping.
    proj_clip: float = 0.0
    time_major: bool = True
    backwards: bool = False
    diagonal: bool = False  # The recurrent weights are vectors.
    intermediates: tuple[Quantization | None, ...] = ()


@dataclasses.dataclass
class Layer:
    source: Value
    state: Value
    cell: Value | None
    second_source: Value | None
    projection: Value | None
    projection_bias: Value | None
    weights: Gates
    second_weights: Gates
    recurrent: Gates
    biases: Gates
    peepholes: Gates
    gains: Gates  # The scales of layer normalization.

    @classmethod
    def of(cls, node: Node) -> Layer:
        gates = (node.inputs[first : first + 4] for first in range(6, 30, 4))
        return cls(node.input(0), node.input(1), *node.inputs[2:6], *gates)  # type: ignore[arg-type, call-arg, unused-ignore]

    @property
    def inputs(self) -> list[Value | None]:
        fields = [getattr(self, field.name) for field in dataclasses.fields(self)]
        return [*fields[:6], *(value for gates in fields[6:] for value in gates)]

    @property
    def gates(self) -> int:
        return len(present(self.weights))

    @property
    def cells(self) -> int:
        return present(self.weights)[0].shape[0]

    @property
    def outputs(self) -> int:
        return self.cells if self.projection is None else self.projection.shape[0]

    def sequence(self, options: LayerOptions) -> tuple[int, int]:
        """Return the number of time steps and the batch size."""
        first, second = (1, *self.source.shape[:-1])[-2:]
        return (first, second) if options.time_major else (second, first)

    def check(self, options: LayerOptions) -> None:
        gates = self.gates
        require(gates in ((3, 4) if self.cell else (1,)), "the weights of a gate are missing")
        matrices = (*present(self.weights), *present([self.projection]))
        require(all(len(m.shape) == 2 and m.size for m in matrices), "its weights are no matrices")
        require(len(self.source.shape) in (2, 3), f"its input has the shape {self.source.shape}")
        cells, outputs, batch = self.cells, self.outputs, self.sequence(options)[1]
        require(not options.diagonal or cells == outputs, "a diagonal cannot follow a projection")
        second = self.second_source or self.source
        require(second.shape[:-1] == self.source.shape[:-1], "its two inputs differ in length")
        for role, values, shape, first, is_optional in (
            ("input weights", self.weights, (cells, self.source.channels), 0, False),
            (
                "second weights",
                self.second_weights,
                (cells, second.channels),
                0,
                second is self.source,
            ),
            (
                "recurrent weights",
                self.recurrent,
                (cells, outputs)[: 2 - options.diagonal],
                0,
                False,
            ),
            ("biases", self.biases, (cells,), 0, False),
            ("peepholes", self.peepholes, (cells,), 1, True),
            ("normalization gains", self.gains, (cells,), 0, True),
        ):
            wanted = [shape if first <= gate < gates else None for gate in range(4)]
            found = [value and value.shape for value in values]
            require(
                found == wanted or (is_optional and not any(values)),
                f"its {role} are not {gates - first} of the shape {shape}",
            )
        require(
            self.projection is None or self.projection.channels == cells,
            "its projection does not fit its cells",
        )
        bias = self.projection_bias
        require(
            bias is None or (self.projection and bias.shape == (outputs,)),
            "its projection's bias does not fit",
        )
        for value, size in ((self.state, outputs), (self.cell, cells)):
            require(
                value is None or value.size == batch * size, f"its state is not {batch} by {size}"
            )


def present(values: Gates) -> list[Value]:
    return [value for value in values if value is not None]
