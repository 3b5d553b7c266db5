"""StableHLO's gather, scatter, padding, broadcasting and windows."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cl_delegate as cld
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.tflite.reader import read_network
from cl_delegate.tflite.writer import write_network
from tests.ops.properties import Call, check_call, each_type, indices, small, small_shapes
from tests.support import assert_close, noise
from tools.accuracy import run_litert


def vector(data, length, low, high):
    return data.draw(st.lists(st.integers(low, high), min_size=length, max_size=length))


def some_axes(data, rank, least=0):
    return data.draw(st.lists(st.integers(0, rank - 1), min_size=least, unique=True))


@dataclasses.dataclass
class Windows:
    starts: np.ndarray
    vector_axis: int
    started: list
    dropped: list
    sizes: list
    window_axes: list
    shape: list

    @classmethod
    def drawn(cls, data, operand, picks, dtype, low):
        started, dropped = some_axes(data, len(operand), 1), sorted(some_axes(data, len(operand)))
        sizes = [1 if a in dropped else data.draw(st.integers(1, n)) for a, n in enumerate(operand)]
        window = [size for axis, size in enumerate(sizes) if axis not in dropped]
        places = data.draw(st.permutations(range(len(window) + len(picks))))
        window_axes, shape = sorted(places[: len(window)]), list(picks)
        for axis, size in zip(window_axes, window, strict=True):
            shape.insert(axis, size)
        vector_axis = data.draw(st.integers(0, len(picks)))
        starts = indices((*picks[:vector_axis], len(started), *picks[vector_axis:]), 8, dtype, low)
        return cls(starts, vector_axis, started, dropped, sizes, window_axes, shape)

    def elements(self):
        """By the specification: each place, with its start and its offset in the operand."""
        kept = [axis for axis in range(len(self.sizes)) if axis not in self.dropped]
        for place in np.ndindex(*self.shape):
            start, offset = np.zeros((2, len(self.sizes)), int)
            batch = tuple(i for axis, i in enumerate(place) if axis not in self.window_axes)
            start[self.started] = np.moveaxis(self.starts, self.vector_axis, -1)[batch]
            offset[kept] = [place[axis] for axis in self.window_axes]
            yield place, start, offset


@each_type(index_type=["i4", "i8"])
@given(st.data(), small_shapes(1, 3), small_shapes(1, 2), st.sampled_from([0, -3]))
def test_gather(index_type, data, shape, picks, low):
    windows, x = Windows.drawn(data, shape, picks, index_type, low), noise(shape)
    expected = np.zeros(windows.shape, "f4")
    for place, start, offset in windows.elements():
        expected[place] = x[tuple(np.clip(start, 0, np.subtract(shape, windows.sizes)) + offset)]
    options = {
        "offset_dims": windows.window_axes,
        "collapsed_slice_dims": windows.dropped,
        "start_index_map": windows.started,
        "index_vector_dim": windows.vector_axis,
        "slice_sizes": windows.sizes,
    }
    call = Call("STABLEHLO_GATHER", [x, windows.starts], options, [expected])
    if low == 0:  # LiteRT reads outside its tensor for a negative start.
        assert_close(call.case().oracle(), [expected])
    check_call(data, call)


def with_body(call, op, shape):
    """The call's model, with a subgraph that applies `op`, or else gives its second input."""
    call.options["result_shape"] = shape
    subject = call.case()
    network, dtype = read_network(subject.model), subject.inputs[0].dtype
    a, b, result = (Value(name, (), dtype) for name in "abc")
    body = Graph([Node(op, [a, b], [result])], [a, b], [result]) if op else Graph([], [a, b], [b])
    network.graphs.append(body)
    return write_network(network), subject.inputs


BODIES = ["STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"]


@given(st.data(), small_shapes(1, 3), small_shapes(1, 2), st.sampled_from([None, *BODIES]))
def test_scatter(data, shape, picks, body):
    windows = Windows.drawn(data, shape, picks, "i4", -2)
    x, updates = noise(shape, "i4"), noise(windows.shape, "i4", seed=1)
    combine = dict(zip(BODIES, [np.add, np.multiply, np.maximum, np.minimum], strict=True)).get(
        body
    )
    expected = x.copy()
    for place, start, offset in windows.elements():
        if all(0 <= i < size for i, size in zip(start + offset, shape, strict=True)):
            at = tuple(start + offset)
            expected[at] = combine(expected[at], updates[place]) if body else updates[place]
    options = {
        "update_window_dims": windows.window_axes,
        "inserted_window_dims": windows.dropped,
        "scatter_dims_to_operand_dims": windows.started,
        "index_vector_dim": windows.vector_axis,
        "update_computation_subgraph_index": 1,
    }
    call = Call("STABLEHLO_SCATTER", [x, windows.starts, updates], options)
    model, inputs = with_body(call, body, shape)
    assert_close(cld.load(model).run(*inputs), [expected])
    if windows.starts.min() >= 0:
        assert_close(run_litert(model, inputs, reference=True), [expected])


@given(st.data(), small_shapes(1, 4), st.sampled_from(BODIES))
def test_reduce_window_with_a_body(data, shape, body):
    rank, shape = len(shape), [size + 4 for size in shape]
    options = {"window_dimensions": vector(data, rank, 1, 2), "body_subgraph_index": 1}
    for name in ("window_strides", "base_dilations", "window_dilations"):
        options[name] = vector(data, rank, 1, 2) * data.draw(st.booleans())
    options["padding"] = vector(data, 2 * rank, -1, 2) * data.draw(st.booleans())
    call = Call("STABLEHLO_REDUCE_WINDOW", [noise(shape, "i4"), np.array(3, "i4")], options)
    model, inputs = with_body(call, body, [None] * rank)
    assert_close(cld.load(model).run(*inputs), run_litert(model, inputs, reference=True))


def test_another_body_is_refused():
    options = {"window_dimensions": [2], "body_subgraph_index": 1}
    call = Call("STABLEHLO_REDUCE_WINDOW", [noise((4,)), noise(())], options)
    with pytest.raises(cld.UnsupportedError, match="its body"):
        cld.load(with_body(call, "ATAN2", [3])[0])


@given(
    st.data(),
    small_shapes(1, 4),
    st.sampled_from(["ADD", "MUL", "MINIMUM", "MAXIMUM", "ALL", "ANY"]),
)
def test_reduce_window(data, shape, function):
    dtype = "bool" if function in ("ALL", "ANY") else "i4" if function == "MUL" else "f4"
    x = small([size + 4 for size in shape], dtype)
    vectors = [np.array(vector(data, len(shape), 1, most), "i8") for most in (3, 3, 2)]
    start = np.array(function != "ANY", dtype)
    check_call(data, Call("REDUCE_WINDOW", [x, start, *vectors], {"reduce_function": function}))


@each_type(dtype=["f4", "i1"])
@given(st.data(), small_shapes(1, 4, least=3))
def test_pad(dtype, data, shape):
    names = {"edge_padding_low": -1, "edge_padding_high": -1, "interior_padding": 0}
    options = {name: vector(data, len(shape), low, 2) for name, low in names.items()}
    check_call(data, Call("STABLEHLO_PAD", [noise(shape, dtype), noise((), dtype)], options))


@given(st.data(), small_shapes(1))
def test_broadcast_in_dim(data, shape):
    places = some_axes(data, len(shape))
    x = noise([data.draw(st.sampled_from([1, shape[axis]])) for axis in places])
    grid = np.indices(shape)
    expected = np.broadcast_to(
        x[tuple(grid[a] % n for a, n in zip(places, x.shape, strict=True))], shape
    )
    options = {"broadcast_dimensions": places, "result_shape": shape}
    check_call(data, Call("STABLEHLO_BROADCAST_IN_DIM", [x], options, [expected]))


def test_a_small_constant_is_not_folded_through_a_huge_one():
    options = {"edge_padding_high": [-(2**29)], "interior_padding": [2**29]}
    model = Call("STABLEHLO_PAD", [[1.0, 2.0], 0.0], options).case().model
    with pytest.raises(cld.UnsupportedError, match="too large a constant"):
        cld.load(model)
