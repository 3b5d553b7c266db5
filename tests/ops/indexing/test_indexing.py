"""Gathers, scatters and updates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cl_delegate as cld
from tests.ops.properties import Call, check_call, each_type, indices, small, small_shapes
from tests.support import assert_close, case, check, noise, run_case

INDEX_TYPES = ["i4", "i8"]
MOVED_TYPES = ["f4", "i1", "i8", "bool"]


@each_type(dtype=MOVED_TYPES, index_type=INDEX_TYPES)
@given(st.data(), small_shapes(1, 4), small_shapes(0, 2))
def test_gather(dtype, index_type, data, shape, picks):
    axis = data.draw(st.integers(0, len(shape) - 1))
    batch = data.draw(st.integers(0, axis))
    chosen = indices(shape[:batch] + picks, shape[axis], index_type)
    options = {"axis": axis, "batch_dims": batch}
    if data.draw(st.booleans()):
        options = {"axis": axis - len(shape), "batch_dims": batch - chosen.ndim if picks else batch}
    check_call(data, Call("GATHER", [noise(shape, dtype), chosen], options))


@each_type(dtype=MOVED_TYPES, index_type=INDEX_TYPES)
@given(st.data(), small_shapes(1, 4), small_shapes(0, 2))
def test_gather_nd(dtype, index_type, data, shape, picks):
    count = data.draw(st.integers(1, len(shape)))
    chosen = indices((*picks, count), shape[:count], index_type)
    check_call(data, Call("GATHER_ND", [noise(shape, dtype), chosen]))


@given(st.data(), small_shapes(2, 4), st.integers(1, 40))
def test_embedding_lookup(data, shape, count):
    check_call(data, Call("EMBEDDING_LOOKUP", [indices((count,), shape[0]), noise(shape)]))


@given(st.data(), small_shapes(2, 3), small_shapes(2, 3), st.sampled_from(["SUM", "MEAN", "SQRTN"]))
def test_embedding_lookup_sparse(data, table, dense, combiner):
    places = np.unique(indices((12, len(dense)), dense), axis=0)  # LiteRT needs them in order.
    count = len(places)
    weights = np.abs(small((count,), "f4")) / 4 + 0.25
    operands = [indices((count,), table[0]), places, list(dense), weights, noise(table)]
    check_call(data, Call("EMBEDDING_LOOKUP_SPARSE", operands, {"combiner": combiner}))


@each_type(dtype=["f4", "u1"], index_type=INDEX_TYPES)
@given(st.data(), small_shapes(2, 5))
def test_reverse_sequence(dtype, index_type, data, shape):
    batch, along = data.draw(st.permutations(range(len(shape))))[:2]
    lengths = indices((shape[batch],), shape[along] + 1, index_type)
    options = {"seq_dim": along, "batch_dim": batch}
    check_call(data, Call("REVERSE_SEQUENCE", [noise(shape, dtype), lengths], options))


@each_type(dtype=["f4", "i1", "i8", "bool"])
@given(st.data(), small_shapes(1, 4), small_shapes(1, 2))
def test_scatter_nd(dtype, data, shape, picks):
    count = data.draw(st.integers(1, len(shape)))
    operands = [indices((*picks, count), shape[:count]), noise(picks + shape[count:], dtype)]
    check_call(data, Call("SCATTER_ND", [*operands, list(shape)]))


@each_type(dtype=["f4", "u1"], index_type=INDEX_TYPES)
@given(st.data(), small_shapes(1, 4), st.booleans())
def test_sparse_to_dense(dtype, index_type, data, shape, one_value):
    chosen = indices((11, len(shape)), shape, index_type)
    chosen = chosen[:, 0].copy() if len(shape) == 1 else chosen
    values, default = noise(() if one_value else (11,), dtype), noise((), dtype, seed=1)
    check_call(data, Call("SPARSE_TO_DENSE", [chosen, list(shape), values, default]))


@pytest.mark.parametrize("kind", ["SUM", "PROD", "MAX", "MIN"])
@each_type(dtype=["f4", "i4"])
@given(st.data(), small_shapes(1, 2), small_shapes(0, 2), st.integers(1, 30))
def test_unsorted_segments(kind, dtype, data, outer, inner, count):
    operands = [small(outer + inner, dtype), indices(outer, count, low=-1), count]
    call = Call(f"UNSORTED_SEGMENT_{kind}", operands)
    check_call(data, call, precision="f32")
    # Beside an empty segment's -3e38, the usual tolerance would let anything pass.
    subject = call.answered()
    np.testing.assert_allclose(run_case(subject)[0][0], subject.expected[0], rtol=1e-5)


@each_type(dtype=["f4", "i1", "i8"], index_type=INDEX_TYPES)
@given(st.data(), small_shapes(1, 6))
def test_dynamic_update_slice(dtype, index_type, data, shape):
    part = [data.draw(st.sampled_from([size, 1, (size + 1) // 2])) for size in shape]
    starts = indices((len(shape),), 7, index_type, low=-2)
    operands = [noise(shape, dtype), noise(part, dtype, seed=1), starts]
    check_call(data, Call("DYNAMIC_UPDATE_SLICE", operands))


@pytest.mark.optimized
@pytest.mark.parametrize("index_type", ["i4", "i8"])
@pytest.mark.parametrize("size", [3, 4, 7])
def test_an_update_of_one_element_at_every_start(size, index_type):
    subject = case(
        lambda op, *inputs: op("DYNAMIC_UPDATE_SLICE", *inputs),
        (1, size),
        (1, 1),
        np.zeros(2, index_type),
    )
    model, (base, update, starts) = cld.load(subject.model, bake_sizes=True), subject.inputs
    for starts[1] in range(-2, size + 2):
        right = np.where(np.arange(size) == np.clip(starts[1], 0, size - 1), update, base)
        np.testing.assert_array_equal(model.run(base, update, starts)[0], right)


@each_type(dtype=["f4", "i4"])
@given(small_shapes(1, 3), st.integers(1, 9), st.booleans())
def test_segment_sum(dtype, shape, limit, constant):
    """The number of segments is known only from the ids."""
    ids = np.unique(np.sort(indices(shape[:1], limit)), return_inverse=True)[1].astype("i4")
    call = Call("SEGMENT_SUM", [small(shape, dtype), ids.tolist() if constant else ids])
    call.options["result_shape"], call.reference = (None, *shape[1:]), False
    subject = call.answered()
    assert_close(cld.load(subject.model).run(*subject.inputs), subject.expected)


def test_a_long_scatter_sums_in_order():
    ids, values = indices((5000, 1), 300), noise((5000,)) * np.float32(1.1)
    subject = Call("SCATTER_ND", [ids, values, [300]]).answered()
    np.testing.assert_array_equal(run_case(subject)[0][0], subject.expected[0])


@pytest.mark.parametrize("dtype", ["i4", "i8"])
@given(data=st.data())
@settings(max_examples=1)
def test_indices_out_of_range(data, dtype):
    """In 32 bits, the last would look like 1 for int64, and products of the others would wrap."""
    limits = np.iinfo(dtype)
    bad = np.array(
        [-1, 4, limits.min, limits.max, 2**30, 2**32 + 1 if dtype == "i8" else 2**29], dtype
    )
    ids, table = np.append(bad, bad.dtype.type(2)), noise((4, 4, 5))
    pairs = np.stack([np.append(ids, np.full(7, 2)), np.append(np.full(7, 2), ids)], 1).astype(
        dtype
    )
    valid, sums = (pairs == 2).all(1), np.zeros((4, 4), "f4")
    sums[2, 2] = 2
    for name, operands, expected in [
        ("GATHER", [table, ids], np.where((ids == 2)[:, None, None], table[2], 0)),
        ("GATHER_ND", [table, pairs], np.where(valid[:, None], table[2, 2], 0)),
        ("SCATTER_ND", [pairs, np.ones(14, "f4"), [4, 4]], sums),
        ("UNSORTED_SEGMENT_SUM", [np.ones(7, "f4"), ids, 4], sums[2] / 2),
        ("ONE_HOT", [ids, 4, 1.0, 0.0], np.outer(np.arange(4) == 2, ids == 2).astype("f4")),
        (
            "DYNAMIC_UPDATE_SLICE",
            [np.zeros((2, 3), "f4"), np.ones((1, 1), "f4"), ids[[2, 5]]],
            np.array([[0, 0, 1], [0, 0, 0]], "f4"),
        ),
        (
            "REVERSE_SEQUENCE",
            [table[0, :, :2].copy(), ids[2:4].copy()],
            np.stack([table[0, :, 0], table[0, ::-1, 1]], 1),
        ),
    ]:
        options = {"batch_dim": 1} if name == "REVERSE_SEQUENCE" else {}
        check_call(data, Call(name, operands, options, [expected]))


def test_empty_tables_and_updates():
    none, two = np.zeros(0, "i4"), np.zeros(2, "i4")
    for call in [
        Call("GATHER", [noise((0, 3)), two], expected=[np.zeros((2, 3), "f4")]),
        Call("GATHER", [noise((2, 3)), none], expected=[np.zeros((0, 3), "f4")]),
        Call(
            "GATHER_ND", [noise((3,)), none.reshape(2, 0)], expected=[np.stack([noise((3,))] * 2)]
        ),
        Call("UNSORTED_SEGMENT_PROD", [noise((0, 3)), none, 2], expected=[np.ones((2, 3), "f4")]),
        Call("DYNAMIC_UPDATE_SLICE", [noise((2, 3)), noise((0, 3)), two], expected=[noise((2, 3))]),
    ]:
        check(call.answered())
