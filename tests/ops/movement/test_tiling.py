"""Tiling, mirroring, reversing, dilating, and the moves between space and batch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.properties import Call, check_call, each_type, small_shapes
from tests.support import check, noise

MOVED_TYPES = ["f4", "i1", "i8"]


def for_each_axis(data, shape, strategy):
    return [data.draw(strategy(size)) for size in shape]


@each_type(dtype=MOVED_TYPES)
@given(st.data(), small_shapes(1))
def test_tile(dtype, data, shape):
    repeats = for_each_axis(data, shape, lambda _: st.integers(1, 3))
    check_call(data, Call("TILE", [noise(shape, dtype), repeats]))


def test_tile_of_every_axis_and_to_nothing():
    check(Call("TILE", [noise((2,) * 6), [2, 3, 2, 1, 2, 2]]).answered())
    check(Call("TILE", [noise((2, 3)), [0, 2]], expected=[np.zeros((0, 6), "f4")]).answered())


@each_type(dtype=MOVED_TYPES)
@given(st.data(), small_shapes(1, 5), st.sampled_from(["REFLECT", "SYMMETRIC"]))
def test_mirror_pad(dtype, data, shape, mode):
    def amounts(size):
        return st.tuples(*[st.integers(0, size - (mode == "REFLECT"))] * 2)

    operands = [noise(shape, dtype), for_each_axis(data, shape, amounts)]
    check_call(data, Call("MIRROR_PAD", operands, {"mode": mode}))


@each_type(dtype=MOVED_TYPES)
@given(st.data(), small_shapes(1))
def test_reverse(dtype, data, shape):
    first = data.draw(st.integers(0, len(shape) - 1))
    axes = range(first, data.draw(st.integers(first + 1, len(shape))))  # LiteRT's must be a run.
    check_call(
        data, Call("REVERSE_V2", [noise(shape, dtype), [axis - len(shape) for axis in axes]])
    )


@each_type(dtype=MOVED_TYPES)
@given(st.data(), small_shapes(1))
def test_dilate(dtype, data, shape):
    factors = for_each_axis(data, shape, lambda _: st.integers(1, 3))
    check_call(data, Call("DILATE", [noise(shape, dtype), factors, noise((), dtype)]))


@pytest.mark.parametrize("name", ["SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"])
@each_type(dtype=["f4", "i8"])
@given(st.data(), small_shapes(3, 4))
def test_space_and_batch(name, dtype, data, shape):
    batch, *space, channels = shape
    blocks = for_each_axis(data, space, lambda _: st.integers(1, 3))
    margins = for_each_axis(data, blocks, lambda n: st.tuples(*[st.integers(0, (n - 1) // 2)] * 2))
    margins[0] = (blocks[0] - 1, 0)
    if name == "SPACE_TO_BATCH_ND":
        space = [
            n * block - sum(pair) for n, block, pair in zip(space, blocks, margins, strict=True)
        ]
    else:
        batch *= int(np.prod(blocks))
    check_call(data, Call(name, [noise((batch, *space, channels), dtype), blocks, margins]))
