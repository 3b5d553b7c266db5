"""Moves that become strided views, and the dense layers that are merged to feed them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cl_delegate.graph import element_order
from cl_delegate.graph.element_order import Selection
from tests.layers import attend
from tests.support import (
    PRECISIONS,
    algorithms_of,
    case,
    check,
    compile_case,
    operators_of,
    variants_of,
    weights,
)


def visited(origin, loops):
    indices = np.array([origin])
    for count, step in loops:
        indices = np.add.outer(indices, step * np.arange(count)).ravel()
    return indices


@st.composite
def selections(draw, size):
    """Draws a reshape of so many elements, then a slice, a transpose and maybe a broadcast."""
    loops, origin, step = [], 0, 1
    while step < size:
        extent = draw(st.sampled_from([n for n in range(2, size + 1) if size // step % n == 0]))
        start, stride = draw(st.sampled_from([(0, 1), (0, 1), (1, 1), (0, 2), (extent // 2, 1)]))
        loops.append((len(range(start, extent, stride)), step * stride))
        origin, step = origin + start * step, step * extent
    loops += [(2, 0)] * draw(st.integers(0, 1))
    return Selection(origin, tuple(draw(st.permutations(loops))))


@settings(max_examples=300)
@given(st.data())
def test_a_selection_of_a_selection_visits_the_same_elements(data):
    first = data.draw(selections(data.draw(st.sampled_from([24, 64, 180]))))
    second = data.draw(selections(len(visited(*first))))
    if (found := element_order.within(first, *second)) is not None:
        assert visited(found[0], found[1][0]).tolist() == visited(*first)[visited(*second)].tolist()


def heads(op, x):
    return op("TRANSPOSE", op("RESHAPE", x, [2, 6, 3, 8]), [0, 2, 1, 3])


def layer(op, x, channels=8, seed=1):
    filters = weights(channels, x.shape[-1], seed=seed)
    return op("FULLY_CONNECTED", x, filters, weights(channels, seed=seed), keep_num_dims=True)


def window(op, x):
    return op("CONV_2D", x, weights(5, 3, 3, x.shape[-1]), weights(5))


MOVES = {
    "heads": heads,
    "merged heads": lambda op, x: op("RESHAPE", heads(op, x), [2, 3, 2, 24]),
    "channels": lambda op, x: op("SLICE", x, [0, 0, 0, 8], [2, 2, 3, 16]),
    "every other row": lambda op, x: op("STRIDED_SLICE", x, [0] * 4, [2, 2, 3, 24], [1, 1, 2, 1]),
    "one head": lambda op, x: op("SLICE", heads(op, x), [0, 1, 0, 0], [2, 1, 6, 8]),
    "backwards": lambda op, x: op("REVERSE_V2", x, [2]),
    "repeated": lambda op, x: op("TILE", x, [1, 3, 1, 1]),
    "blocks": lambda op, x: op("SPACE_TO_DEPTH", heads(op, x), block_size=3),
}
READERS = {
    "rows": layer,
    "pixels": window,
    "elements": lambda op, x: op("SUM", x, [1, 3]),
    "fused code": lambda op, x: op("MUL", op("SOFTMAX", x), x),
}


@pytest.mark.parametrize(
    ("move", "reader", "precision"),
    [
        (move, reader, PRECISIONS[(row + column) % 2])
        for row, move in enumerate(MOVES)
        for column, reader in enumerate(READERS)
        if row < 2 or (row + column) % 3 == 0
    ],
)
def test_a_move_folds_into_its_reader(move, reader, precision):
    subject = case(lambda op, x: READERS[reader](op, MOVES[move](op, op("TANH", x))), (2, 2, 3, 24))
    assert "remap" not in variants_of(check(subject, precision=precision))


@pytest.mark.parametrize(
    "move",
    [
        lambda op, x: op("TRANSPOSE", x, [0, 3, 1, 2]),
        lambda op, x: op("SLICE", x, [0, 0, 0, 2], [2, 2, 4, 8]),
        lambda op, x: op("SLICE", x, [0, 0, 0, 4], [2, 2, 4, 8]),
        lambda op, x: op("REVERSE_V2", x, [3]),
    ],
    ids=["channels move", "inside a slice", "inside a pair", "backwards"],
)
def test_a_move_that_breaks_slices_keeps_its_kernel(move):
    subject = case(lambda op, x: layer(op, move(op, op("TANH", x))), (2, 2, 4, 24))
    assert "remap" in variants_of(check(subject, precision="f32_f16"))


def test_the_owner_lives_as_long_as_its_view_is_read():
    def describe(op, x):
        early = heads(op, op("TANH", x))
        late = op("SOFTMAX", op("SOFTMAX", op("SOFTMAX", x)))
        return op("BATCH_MATMUL", early, heads(op, late), adj_y=True)

    assert "remap" not in variants_of(check(case(describe, (2, 2, 3, 24)), chaining=True))


def test_a_move_whose_result_is_an_output_is_stored():
    def describe(op, x):
        moved = heads(op, op("TANH", x))
        return [moved, layer(op, moved)]

    assert "remap" in variants_of(check(case(describe, (2, 2, 3, 24))))


def encoder_layer(op, x):
    def normalized(x):
        centered = op("SUB", x, op("MEAN", x, [-1], keep_dims=True))
        variance = op("MEAN", op("SQUARE", centered), [-1], keep_dims=True)
        return op("MUL", centered, op("RSQRT", op("ADD", variance, np.float32(1e-3))))

    y = normalized(x)
    q, k, v = (heads(op, layer(op, y, 24, seed)) for seed in range(3))
    mixed = op("RESHAPE", op("TRANSPOSE", attend(op, q, k, v), [0, 2, 1, 3]), [2, 6, 24])
    x = op("ADD", x, layer(op, mixed, 24))
    return op("ADD", x, layer(op, op("GELU", layer(op, normalized(x), 48)), 24))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_queries_keys_and_values_come_from_one_product(precision):
    plan = check(case(encoder_layer, (2, 6, 24)), precision=precision)
    assert [o.shape for o in plan.operations if o.operators == ("FULLY_CONNECTED",)] == [(2, 6, 72)]
    assert len(plan.operations) <= 7 and "attention" in algorithms_of(plan)


def test_a_layer_with_an_epilogue_or_kept_in_float_is_not_merged():
    def describe(op, x):
        q, k, v = (layer(op, x, 8, seed) for seed in range(3))
        return op("BATCH_MATMUL", op("BATCH_MATMUL", op("RELU", q), k, adj_y=True), v)

    def layers(**options):
        plan = check(case(describe, (2, 6, 24)), **options)
        return [name for name in operators_of(plan) if name.startswith("FULLY")]

    assert sorted(layers()) == ["FULLY_CONNECTED", "FULLY_CONNECTED+RELU"]
    assert len(layers(precision="f32_f16", float32_nodes=[1])) == 3
    assert len(layers(fusion=False)) == 3


@pytest.mark.parametrize(("columns", "copies"), [(64, 0), (2048, 2)])
def test_large_float_operands_are_rounded_to_half_once(h100, columns, copies):
    operands = np.zeros((1024, 1024), np.float32), np.zeros((1024, columns), np.float32)
    subject = case(lambda op, a, b: op("BATCH_MATMUL", a, b), *operands)
    *rounding, product = compile_case(subject, precision="f32_f16").plan().operations
    assert [operation.dtype for operation in rounding] == ["float16"] * copies
    assert product.operators == ("BATCH_MATMUL",)
