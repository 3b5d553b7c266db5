"""One operator with operands of a realistic size, and the model that holds it."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cl_delegate as cld
from cl_delegate.diagnostics.sample_data import sample_array
from cl_delegate.graph import Graph
from cl_delegate.tflite.reader import read_network

SCALE = cld.Quantization((1 / 256,), (-128,))


@dataclasses.dataclass(frozen=True)
class Operand:
    """A tensor whose data is made only when its case runs."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    role: str = "input"  # Or "weights", "state", or "table" for an input that is read in part.
    below: int | None = None  # Integers are drawn from 0 up to this.
    is_sorted: bool = False

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def data(self, seed: int) -> NDArray[Any]:
        if self.below is None:
            return sample_array(self.shape, np.dtype(self.dtype), seed)
        drawn = np.random.default_rng(seed).integers(0, self.below, self.shape).astype(self.dtype)
        return np.sort(drawn) if self.is_sorted else drawn


def floats(*shape: int) -> Operand:
    return Operand(shape)


def quantized(*shape: int) -> Operand:
    return Operand(shape, "int8", below=128)


def weights(*shape: int) -> Operand:
    return Operand(shape, role="weights")


def table(*shape: int) -> Operand:
    return Operand(shape, role="table")


def state(*shape: int) -> Operand:
    return Operand(shape, role="state")


def indices(*shape: int, below: int, is_sorted: bool = False) -> Operand:
    return Operand(shape, "int32", below=below, is_sorted=is_sorted)


class Case:
    """`terms` is the number of multiplications for each result, where arithmetic may dominate."""

    def __init__(self, op: str, note: str, *operands: Any, terms: int = 0, **options: Any) -> None:
        self.op, self.operands, self.terms, self.options = op, operands, terms, options
        self.name = f"{op} {note}".strip()
        self.tensors = [operand for operand in operands if isinstance(operand, Operand)]

    def build(self) -> tuple[Graph, dict[str, NDArray[Any]]]:
        """Return the graph, and its inputs by name."""
        builder, inputs = cld.ModelBuilder(), dict[str, NDArray[Any]]()

        def declare(position: int, operand: Any) -> Any:
            if not isinstance(operand, Operand):
                return operand
            if operand.role == "state":
                return builder.variable(operand.shape)
            if operand.role == "weights":
                return operand.data(position)
            inputs[name := f"operand{position}"] = operand.data(position)
            scale = SCALE if operand.dtype == "int8" else None
            return builder.input(operand.shape, operand.dtype, name, quantization=scale)

        options = dict(self.options)
        for field in ("body_subgraph_index", "update_computation_subgraph_index"):
            if field in options:
                body = builder.subgraph()
                terms = body.input(()), body.input(())
                options[field] = body.finish(body.op(options[field], *terms))
        operands = [declare(position, operand) for position, operand in enumerate(self.operands)]
        model = builder.build(builder.op(self.op, *operands, **options))
        return read_network(model).graphs[0], inputs

    def least_bytes(self, graph: Graph) -> int:
        """Count each operand and each result once. Of a table, only a result's worth is read."""
        written = sum(value.size * value.dtype.itemsize for value in graph.outputs)
        return written + sum(
            min(written, tensor.bytes) if tensor.role == "table" else tensor.bytes
            for tensor in self.tensors
        )
