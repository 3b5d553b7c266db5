"""Small files that ask for endless work or memory. Each is built only when it is called."""

import dataclasses

import numpy as np

import cl_delegate as cld
from cl_delegate.graph import Graph, Network, Node, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.tflite import schema
from cl_delegate.tflite.writer import _Writer, write_network


def tensor(*shape, dtype="float32"):
    return Value("t", shape, np.dtype(dtype))


def node(op, inputs, output, **fields):
    options = REGISTRY[op].options
    return Node(op, list(inputs), [output], options and options(**fields))


def ints(*numbers):
    return Value.constant(np.array(numbers, np.int32))


def model_of(nodes, inputs, outputs=None):
    return write_network(Network([Graph(nodes, inputs, outputs or nodes[-1].outputs)]))


class SharingWriter(_Writer):
    """Lists one table many times, which costs four bytes each."""

    def __init__(self, tensor, tensors=1, operators=0, subgraphs=1, **more_fields):
        super().__init__()
        self.tensor, self.more_fields = tensor, more_fields
        self.counts = tensors, operators, subgraphs

    def model(self):
        tensors, operators, subgraphs = self.counts
        operator = self._operator(node("NEG", [self.tensor], self.tensor), {self.tensor: 0})
        subgraph = self._table(
            {
                schema.SubGraph.TENSORS: self._tables([self._tensor(self.tensor, [])] * tensors),
                schema.SubGraph.OPERATORS: self._tables([operator] * operators),
            }
        )
        fields = {
            schema.Model.VERSION: ("I", schema.VERSION),
            schema.Model.OPERATOR_CODES: self._tables([self._operator_code("NEG")]),
            schema.Model.SUBGRAPHS: self._tables([subgraph] * subgraphs),
            schema.Model.BUFFERS: self._tables(self._buffers),
        }
        self._builder.Finish(self._table(fields), schema.IDENTIFIER)
        return bytes(self._builder.Output())


class SparseWriter(SharingWriter):
    """Its tensor is a row without entries."""

    def _tensor(self, value, tensors):
        def indices(*numbers):
            return "offset", self._table({0: self._ints(numbers)})

        slots = schema.Dimension
        level = {slots.FORMAT: ("b", 1), slots.SEGMENTS: indices(0, 0), slots.INDICES: indices()}
        level |= dict.fromkeys((slots.SEGMENTS_TYPE, slots.INDICES_TYPE), ("B", 1))
        sparsity = {
            schema.Sparsity.TRAVERSAL_ORDER: self._ints([0]),
            schema.Sparsity.DIMENSIONS: self._tables([self._table(level)]),
        }
        fields = {schema.Tensor.SPARSITY: ("offset", self._table(sparsity))}
        return self._table(fields | {schema.Tensor.SHAPE: self._ints(value.shape)})


def many_scales():
    quantization = cld.Quantization((1.0,) * 50_000, (0,) * 50_000)
    return dataclasses.replace(tensor(50_000, dtype="int8"), quantization=quantization)


def added_up(parts):
    """Returns nodes that keep all the parts in use."""
    nodes, total = [], parts[0]
    for part in parts[1:]:
        nodes.append(node("ADD", [total, part], total := tensor(*part.shape)))
    return nodes


def doubling_constant():
    nodes, value = [], Value.constant(np.ones(1024, np.float32))
    for _ in range(20):
        nodes.append(node("CONCATENATION", [value] * 2, value := tensor(2 * value.size)))
    return model_of(nodes, [])


def repeated_constant():
    part = Value.constant(np.ones(100_000, np.float32))
    return model_of([node("CONCATENATION", [part] * 10_000, tensor(10**9))], [])


def many_broadcasts():
    numbers = [Value.constant(np.float32(number)) for number in range(2000)]
    nodes = [node("BROADCAST_TO", [number, ints(10**6)], tensor(10**6)) for number in numbers]
    x = tensor(10**6)
    return model_of(nodes + added_up([x, *(each.output for each in nodes)]), [x])


def reused_weights():
    weights = Value.constant(np.ones((1000, 1000), np.int8))
    weights.quantization = cld.Quantization((0.5,), (0,))
    nodes, first = [], tensor(1, 1000)
    x = first
    for _ in range(2000):
        nodes.append(node("FULLY_CONNECTED", [x, weights, None], x := tensor(1, 1000)))
    return model_of(nodes, [first])


def thin_filter():
    """Packing pads each tap's one channel to a whole tile."""
    x, taps = tensor(1, 1000, 1000, 1), Value.constant(np.ones((1, 1000, 1000, 1), np.float32))
    conv = node("CONV_2D", [x, taps, None], tensor(1, 1, 1, 1), padding="VALID", **_STRIDES)
    return model_of([conv], [x])


def endless_permutation():
    inputs = [tensor(2, 2), tensor(1 << 30, dtype="int32")]
    return model_of([node("TRANSPOSE", inputs, tensor(2, 2))], inputs)


def calling(op, callees, fields):
    """Builds a graph that passes its input through the operator once for each callee."""
    first = x = tensor(1)
    nodes, choice = [], [Value.constant(True)] * (op == "IF")
    for index in callees:
        options = dict.fromkeys(fields, index)
        nodes.append(node(op, [*choice, x], x := tensor(1), **options))
    return Graph(nodes, [first], [x])


def composites(*callees):
    return calling("STABLEHLO_COMPOSITE", callees, ["decomposition_subgraph_index"])


def branches(*callees):
    return calling("IF", callees, ["then_subgraph_index", "else_subgraph_index"])


def one_large_composite_in_many_branches():
    graphs = [branches(*range(16, 516))]
    graphs += [composites(level + 1, level + 1) for level in range(1, 15)]
    graphs += [composites(), *(composites(1) for _ in range(500))]
    return write_network(Network(graphs))


def calls_in_a_circle():
    return write_network(Network([composites(1, 1), branches(2, 2), composites(0, 0)]))


def a_tower_of_calls():
    return write_network(Network([*(composites(level + 1) for level in range(5000)), composites()]))


def too_many_operands():
    x = tensor(1)
    return model_of([node("CONCATENATION", [x] * 10_001, tensor(10_001))], [x])


_STRIDES = {"stride_w": 1, "stride_h": 1}
_BEYOND_THE_DEVICE = "global_memory_size|max_allocation_size"
_MASK = Value.constant(np.ones(1 << 20, bool))
# With what the error must say. None: it loads.
ASKING_TOO_MUCH = {
    "subgraphs": (SharingWriter(tensor(1), subgraphs=10_001).model, "10,000 subgraphs"),
    "nodes": (SharingWriter(tensor(1), operators=5000, subgraphs=5000).model, "100,000 nodes"),
    "tensors": (SharingWriter(tensor(1), 5000, subgraphs=5000).model, "300,000 tensors"),
    "a long name": (SharingWriter(Value.constant(1.0, "x" * 70_000)).model, "bytes in a name"),
    "shared names": (SharingWriter(Value.constant(True, "x" * 60_000), 10**5).model, "of tables"),
    "shared scales": (SharingWriter(many_scales(), 10**5).model, "bytes of tables"),
    "shared masks": (SharingWriter(_MASK, 10**5).model, "unpacked data"),
    "a sparse giant": (SparseWriter(tensor(1 << 28)).model, "unpacked data"),
    "shared sparse rows": (SparseWriter(tensor(1 << 20), 10**5).model, "unpacked data"),
    "operands": (too_many_operands, "10,000 inputs or outputs"),
    "a shared composite": (one_large_composite_in_many_branches, "with composites inlined"),
    "a circle": (calls_in_a_circle, "in a circle"),
    "a tower": (a_tower_of_calls, "32 deep"),
    "a doubling constant": (doubling_constant, _BEYOND_THE_DEVICE),
    "a repeated constant": (repeated_constant, _BEYOND_THE_DEVICE),
    "many broadcasts": (many_broadcasts, "constants exceed the limit"),
    "reused weights": (reused_weights, "constants exceed the limit"),
    "a thin filter": (thin_filter, None),
    "an endless permutation": (endless_permutation, "node 0"),
}


def deep(count):
    nodes, first = [], tensor(2, 4)
    x = first
    for _ in range(count):
        nodes.append(node("SOFTMAX", [x], x := tensor(2, 4), beta=1.0))
    return model_of(nodes, [first])


def wide(count):
    """All the branches are alive together."""
    x = tensor(2, 4)
    nodes = [node("SOFTMAX", [x], tensor(2, 4), beta=1.0) for _ in range(count // 2)]
    return model_of(nodes + added_up([each.output for each in nodes]), [x])


def views_of_views(count):
    first = x = tensor(2, 4)
    nodes, parts = [], []
    for step in range(count // 3):
        shape = (4, 2) if step % 2 == 0 else (2, 4)
        nodes.append(node("RESHAPE", [x, ints(*shape)], x := tensor(*shape)))
        nodes.append(node("SUM", [x, ints(0, 1)], tensor()))
        parts.append(nodes[-1].output)
    return model_of(nodes + added_up(parts), [first])


def joined_and_read(count):
    x, parts = tensor(4), count // 3
    nodes = [node("SOFTMAX", [x], tensor(4), beta=1.0) for _ in range(parts)]
    nodes.append(node("CONCATENATION", [each.output for each in nodes], tensor(4 * parts)))
    readers = [node("SUM", [nodes[-1].output, ints(0)], tensor()) for _ in range(parts)]
    return model_of(nodes + readers + added_up([each.output for each in readers]), [x])


def many_ends(count):
    inputs = [tensor(4) for _ in range(count)]
    nodes = [node("NEG", [x], tensor(4)) for x in inputs]
    return model_of(nodes, inputs, [each.output for each in nodes])


def split_many_ways(count):
    x, parts = tensor(count, 4), [tensor(4) for _ in range(count)]
    unpack = dataclasses.replace(node("UNPACK", [x], parts[0], num=count), outputs=parts)
    return model_of([unpack, node("PACK", parts[::-1], tensor(count, 4), values_count=count)], [x])


def sizes_from_data(count):
    """Each node needs a size that the one before computes."""
    first = x = tensor(1, dtype="int32")
    nodes = []
    for _ in range(count):
        nodes.append(node("RESHAPE", [x, x], x := tensor(1, dtype="int32")))
    return model_of(nodes, [first])


LARGE_GRAPHS = [deep, wide, views_of_views, joined_and_read, many_ends, split_many_ways]
LARGE_GRAPHS += [sizes_from_data]
