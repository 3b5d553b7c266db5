"""Networks as graphs of nodes and values, free of any file format and of OpenCL."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.errors import printable

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero_point), with one pair or one for each index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0


@dataclasses.dataclass(frozen=True, eq=False)
class BlockQuantization:
    """Scales and zero points for blocks of a tensor: real = scale * (stored - zero_point).

    `shape` is the size of one block along each axis; the last block of an axis may be cut short.
    Both arrays have the tensor's rank and the file's element type. Along each axis they have an
    entry for each block, or one for all blocks.
    """

    shape: Shape
    scales: NDArray[Any]
    zero_points: NDArray[Any] | None = None

    def fits(self, shape: Shape) -> bool:
        """Return whether the blocks, scales and zero points cover a tensor of that shape."""
        if len(self.shape) != len(shape) or min(self.shape, default=1) < 1:
            return False
        counts = [-(-size // block) for size, block in zip(shape, self.shape, strict=True)]
        return all(
            array.ndim == len(shape)
            and all(own in (1, count) for own, count in zip(array.shape, counts, strict=True))
            for array in (self.scales, self.zero_points)
            if array is not None
        )


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor of the graph: a constant if it has `data`."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    data: NDArray[Any] | None = dataclasses.field(default=None, repr=False)
    quantization: Quantization | None = None
    shape_signature: Shape | None = None  # -1 where the size may change.
    sparsity: dict[str, Any] | None = None  # How the file stored it; `data` is always dense.
    refusal: str | None = None  # Why no operator can use it.
    # The least and the greatest float that its producer gives in place of an infinity.
    limits: tuple[float, float] | None = None
    keep_float: bool = False  # Stored in float32 at every precision.
    # 2 or 4 if the file packs several elements into a byte. `data` has a byte for each.
    packed_bits: int | None = None
    blocks: BlockQuantization | None = None  # Excludes `quantization`.
    has_rank: bool = True  # If not, `shape` is () and stands for any shape.
    is_variable: bool = False  # Keeps its content from run to run. Recurrent operators change it.
    is_handle: bool = False  # Names a resource variable.
    # The quantized or half constant that `data` was expanded from, which the device can hold.
    compact: Value | None = dataclasses.field(default=None, repr=False)

    @classmethod
    def constant(cls, data: Any, name: str = "") -> Value:
        array = np.asarray(data)
        return cls(name, array.shape, array.dtype, array)

    @property
    def stored_bits(self) -> int:
        """The number of bits that the file stores for each element."""
        return self.packed_bits or 8 * self.dtype.itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def channels(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def slices(self) -> int:
        return -(-self.channels // 4)

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    def describe_allowed_shapes(self) -> str:
        if not self.has_rank:
            return "any"
        return str(self.shape_signature or self.shape).replace("-1", "any")

    def allows(self, shape: Shape) -> bool:
        """Whether its signature, or else its shape, admits that one."""
        if not self.has_rank:
            return True
        allowed = self.shape_signature or self.shape
        return len(shape) == len(allowed) and all(
            a in (-1, s) for a, s in zip(allowed, shape, strict=True)
        )

    def as_empty_constant(self) -> Value:
        """Files give a tensor without elements no data."""
        return dataclasses.replace(self, data=np.zeros(self.shape, self.dtype))

    def intermediate(self, suffix: str, shape: Shape | None = None) -> Value:
        """A new value of the same type, for a rewrite that needs one."""
        return Value(f"{self.name}/{suffix}", self.shape if shape is None else shape, self.dtype)


@dataclasses.dataclass(eq=False)
class Node:
    """One operator. An input that the model omits is None."""

    op: str
    inputs: list[Value | None]
    outputs: list[Value]
    options: Any = None
    index: int = -1  # The operator of the model that it comes from.
    refusal: str | None = None  # Why its options cannot be honoured.
    intermediates: list[Value] = dataclasses.field(default_factory=list)  # Only for their scales.
    subgraph: int = 0  # The graph of the model in which `index` counts.
    part_of: str | None = None  # The model's operator, if this node came from expanding it.
    callees: list[Graph] = dataclasses.field(default_factory=list, repr=False)  # Set by `Network`.

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    @property
    def label(self) -> str:
        place = f" of subgraph {self.subgraph}" if self.subgraph else ""
        return f"node {self.index}{place} ({printable(self.part_of or self.op)})"

    def input(self, position: int) -> Value:
        value = self.inputs[position]
        assert value is not None
        return value

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def constant(self, position: int) -> NDArray[Any]:
        data = self.input(position).data
        assert data is not None
        return data

    def integers(self, position: int) -> list[int]:
        return [int(number) for number in self.constant(position).reshape(-1)]

    def derive(
        self, op: str, inputs: list[Value | None], output: Value, options: Any = None
    ) -> Node:
        """A node that does part of this one's work."""
        return Node(op, inputs, [output], options, self.index, subgraph=self.subgraph)


@dataclasses.dataclass(eq=False)
class Graph:
    """Nodes in an order in which they can run."""

    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]
    tensors: list[Value] = dataclasses.field(default_factory=list)  # By their index in a file.

    def substituting(self, stand_ins: Mapping[Value, Value]) -> Graph:
        """A copy with stand-ins for inputs. One that is a constant is no input any more."""
        nodes = [
            dataclasses.replace(node, inputs=[v and stand_ins.get(v, v) for v in node.inputs])
            for node in self.nodes
        ]
        inputs = [
            stand_ins.get(value, value)
            for value in self.inputs
            if value not in stand_ins or stand_ins[value].data is None
        ]
        return Graph(nodes, inputs, [stand_ins.get(value, value) for value in self.outputs])

    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    def consumers(self) -> dict[Value, list[Node]]:
        found = defaultdict(list)
        for node in self.nodes:
            for value in dict.fromkeys(node.operands):
                found[value].append(node)
        return found


@dataclasses.dataclass(frozen=True)
class Signature:
    """A named entrance: a graph, and names for the positions of its inputs and outputs."""

    graph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclasses.dataclass
class Network:
    """All that a model holds. The first graph is the main one."""

    graphs: list[Graph]
    signatures: dict[str, Signature] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        """Gives each node the graphs that its options name as `callees`, if they all exist."""
        for number, graph in enumerate(self.graphs):
            for node in graph.nodes:
                node.subgraph, wanted = number, getattr(node.options, "callees", ())
                exist = all(0 <= index < len(self.graphs) for index in wanted)
                node.callees = [self.graphs[index] for index in wanted if exist]
