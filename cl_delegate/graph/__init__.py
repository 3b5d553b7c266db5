"""The graph IR of nodes and values, independent of any file format and of OpenCL."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cl_delegate.errors import printable

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Quantization:
    """Affine quantization: real = scale * (stored - zero_point).

    There is one scale and zero point for the whole tensor, or one for each index along `axis`.
    """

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


class StateSlot(NamedTuple):
    """Locates a tensor in memory that the caller owns, and that lasts from run to run."""

    buffer: int
    offset: int  # In bytes.
    half: bool = False  # A float32 tensor is stored as float16.


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor of the graph. A tensor that has `data` is a constant."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    data: NDArray[Any] | None = dataclasses.field(default=None, repr=False)
    quantization: Quantization | None = None
    shape_signature: Shape | None = None  # -1 where the size may change.
    sparsity: dict[str, Any] | None = None  # The file's sparse encoding. `data` is always dense.
    refusal: str | None = None  # The reason why this tensor is unsupported, if it is.
    # The bounds to which the producer clamps its result, so that infinities become finite.
    limits: tuple[float, float] | None = None
    keep_float: bool = False  # Stored in float32 at every precision.
    # 2 or 4 if the file packs several elements into a byte. `data` has a byte for each.
    packed_bits: int | None = None
    # The file's bytes of such a matrix in a language model, whose `data` is made only if needed.
    packed_data: NDArray[np.uint8] | None = dataclasses.field(default=None, repr=False)
    blocks: BlockQuantization | None = None  # Never set together with `quantization`.
    has_rank: bool = True  # False if the rank is unknown. `shape` is then ().
    is_variable: bool = False  # State that recurrent operators update and that lasts between runs.
    is_handle: bool = False  # Names a resource variable.
    # Set on an input that is state, and on each computed tensor that overwrites that input.
    state: StateSlot | None = None
    # The quantized or half constant that `data` was expanded from. The device can store that
    # instead.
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
        """Return whether `shape` matches the shape signature, or the shape if there is none."""
        if not self.has_rank:
            return True
        allowed = self.shape_signature or self.shape
        return len(shape) == len(allowed) and all(
            a in (-1, s) for a, s in zip(allowed, shape, strict=True)
        )

    def as_empty_constant(self) -> Value:
        """Return a constant copy of an empty tensor, for which model files store no data."""
        return dataclasses.replace(self, data=np.zeros(self.shape, self.dtype))

    def intermediate(self, suffix: str, shape: Shape | None = None) -> Value:
        """Create a temporary tensor of the same type, named after this one."""
        return Value(f"{self.name}/{suffix}", self.shape if shape is None else shape, self.dtype)


@dataclasses.dataclass(eq=False)
class Node:
    """One operation of the graph. An optional input that the model omits is None."""

    op: str
    inputs: list[Value | None]
    outputs: list[Value]
    options: Any = None
    index: int = -1  # The index of the model's operator that this node comes from.
    refusal: str | None = None  # The reason why the node's options are unsupported, if they are.
    # Only their scales are used.
    intermediates: list[Value] = dataclasses.field(default_factory=list)
    subgraph: int = 0  # The index of the subgraph that `index` refers to.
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
        """Create a node that does part of this node's work and is reported under its index."""
        return Node(op, inputs, [output], options, self.index, subgraph=self.subgraph)


@dataclasses.dataclass(eq=False)
class Graph:
    """A list of nodes in execution order, with the graph's inputs and outputs."""

    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]
    tensors: list[Value] = dataclasses.field(default_factory=list)  # Indexed as in the model file.

    def substituting(self, stand_ins: Mapping[Value, Value]) -> Graph:
        """Return a copy of the graph with inputs replaced.

        An input that is replaced by a constant is dropped from the list of inputs.
        """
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
    """A named entry point: a subgraph index, and the positions of its named inputs and outputs."""

    graph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclasses.dataclass
class Network:
    """The graphs and signatures of a model. The first graph is the main one."""

    graphs: list[Graph]
    signatures: dict[str, Signature] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        """Link each node to the subgraphs that it calls, skipping indices that are out of range."""
        for number, graph in enumerate(self.graphs):
            for node in graph.nodes:
                node.subgraph, wanted = number, getattr(node.options, "callees", ())
                exist = all(0 <= index < len(self.graphs) for index in wanted)
                node.callees = [self.graphs[index] for index in wanted if exist]
