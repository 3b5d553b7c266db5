import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.ops.properties import each_type
from tests.ops.strategies import images
from tests.support import case, channel_counts, check, check_drawn, noise, shapes

TYPES = ["float32", "int32", "uint8", "int64"]


def axes_of(shape):
    return st.integers(-len(shape), len(shape) - 1)


@each_type(dtype=TYPES)
@given(st.data(), shapes(1, 5), st.booleans())
def test_pad(dtype, data, shape, filled):
    amounts = [[data.draw(st.sampled_from([0, 0, 1, 3])) for _ in "ab"] for _ in shape]
    name, fill = ("PADV2", [np.array(7, dtype)]) if filled else ("PAD", [])
    check_drawn(data, case(lambda op, x: op(name, x, amounts, *fill), noise(shape, dtype)))


@each_type(dtype=TYPES)
@given(st.data(), shapes(1))
def test_transpose(dtype, data, shape):
    order = data.draw(st.permutations(range(len(shape))))
    check_drawn(data, case(lambda op, x: op("TRANSPOSE", x, order), noise(shape, dtype)))


@each_type(dtype=TYPES)
@given(st.data(), shapes(1))
def test_broadcast(dtype, data, shape):
    source = [1 if data.draw(st.booleans()) else size for size in shape][data.draw(st.booleans()) :]
    check_drawn(data, case(lambda op, x: op("BROADCAST_TO", x, shape), noise(source, dtype)))


@pytest.mark.parametrize("name", ["DEPTH_TO_SPACE", "SPACE_TO_DEPTH"])
@each_type(dtype=TYPES)
@given(st.data(), images, channel_counts, st.integers(1, 3))
def test_block_moves(name, dtype, data, image, channels, block):
    b, h, w = image
    shape = (
        (b, h, w, channels * block**2) if name[0] == "D" else (b, h * block, w * block, channels)
    )
    check_drawn(data, case(lambda op, x: op(name, x, block_size=block), noise(shape, dtype)))


@each_type(dtype=TYPES)
@given(st.data(), shapes())
def test_reshaping(dtype, data, shape):
    target = list(data.draw(st.permutations([*shape, 1])))[: max(len(shape), 1) + (len(shape) < 5)]
    target[0] = -1
    axis = data.draw(axes_of((*shape[:5], 1)))

    def describe(op, x):
        flat = op(
            "RESHAPE", x, [*shape[:4], -1][: max(1, len(shape))] if len(shape) > 4 else list(shape)
        )
        expanded = op("EXPAND_DIMS", flat, axis)
        results = [op("RESHAPE", x, target), op("RESHAPE", x, new_shape=target), expanded]
        return [*results, op("SQUEEZE", expanded, squeeze_dims=[axis]), op("SQUEEZE", x)]

    check_drawn(data, case(describe, noise(shape, dtype)))


@each_type(dtype=TYPES)
@given(st.data(), shapes(1, 5))
def test_slice(dtype, data, shape):
    begin = [data.draw(st.integers(0, size - 1)) for size in shape]
    sizes = [
        data.draw(st.just(-1) | st.integers(1, n - b)) for n, b in zip(shape, begin, strict=True)
    ]
    check_drawn(data, case(lambda op, x: op("SLICE", x, begin, sizes), noise(shape, dtype)))


@settings(max_examples=8 * settings().max_examples)
@given(st.data(), shapes(1, 4))
def test_strided_slice(data, shape):
    count = data.draw(st.integers(1, len(shape)))
    masks = {f"{name}_mask": data.draw(st.integers(0, 2**count - 1)) for name in ("begin", "end")}
    kinds = [
        data.draw(st.sampled_from(["range"] * 3 + ["shrink_axis", "new_axis", "ellipsis"]))
        for _ in range(count)
    ]
    assume(kinds.count("ellipsis") <= 1 and len(shape) + kinds.count("new_axis") <= 5)
    for name in ("shrink_axis", "new_axis", "ellipsis"):
        masks[f"{name}_mask"] = sum(1 << i for i, kind in enumerate(kinds) if kind == name)
    begin = [
        data.draw(st.integers(-1, 0) if k == "shrink_axis" else st.integers(-8, 8)) for k in kinds
    ]
    end = [data.draw(st.integers(-8, 40)) for _ in kinds]
    strides = [
        data.draw(st.sampled_from([1, 1, 2, 3, -1, -2] if k == "range" else [1])) for k in kinds
    ]
    check(case(lambda op, x: op("STRIDED_SLICE", x, begin, end, strides, **masks), shape))


def test_strided_slice_by_offset():
    check(case(lambda op, x: op("STRIDED_SLICE", x, [1, -4], [2, 3], [1, 2], offset=True), (5, 9)))


@each_type(dtype=TYPES)
@given(st.data(), shapes(1, 4), st.integers(1, 5))
def test_splits(dtype, data, shape, count):
    axis, shape = data.draw(axes_of(shape)), list(shape)
    shape[axis] *= count

    def describe(op, x):
        pieces = op("SPLIT_V", x, [shape[axis] // 3, -1], axis, num_splits=2)
        return [*pieces, *op("SPLIT", axis, x, num_splits=count)]

    check_drawn(data, case(describe, noise(shape, dtype)))


@each_type(dtype=TYPES)
@given(st.data(), shapes(1), st.lists(channel_counts, min_size=1, max_size=7))
def test_concatenation(dtype, data, shape, sizes):
    axis = data.draw(axes_of(shape))
    parts = [
        noise([n if i == axis % len(shape) else s for i, s in enumerate(shape)], dtype, n)
        for n in sizes
    ]
    check_drawn(data, case(lambda op, *xs: op("CONCATENATION", *xs, axis=axis), *parts))


@given(st.data(), shapes(0, 4), st.integers(1, 5))
def test_pack_and_unpack(data, shape, count):
    axis = data.draw(axes_of((*shape, 1)))

    def describe(op, *parts):
        packed = op("PACK", *parts, axis=axis, values_count=count)
        return [packed, *op("UNPACK", packed, axis=axis, num=count)]

    check_drawn(data, case(describe, *[shape] * count))


def test_empty_tensors():
    def describe(op, x, empty):
        joined = op("CONCATENATION", empty, x, axis=0)
        return [joined, op("PAD", empty, [[1, 1], [0, 0]]), op("RELU", empty)]

    def expected(x, empty):
        return [x, np.zeros((2, 3), np.float32), empty]

    for storage in (None, "TEXTURE_2D"):
        check(case(describe, (2, 3), (0, 3), expected=expected), storage=storage)


@pytest.mark.parametrize("name", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@settings(max_examples=3 * settings().max_examples)
@given(st.data(), images, channel_counts, st.lists(st.integers(1, 30), min_size=2, max_size=2))
def test_resize(name, data, image, channels, size):
    modes = [(False, False), (True, False), (False, True)] + [(True, True)] * ("NEAREST" in name)
    corners, centres = data.draw(st.sampled_from(modes))
    options = {"align_corners": corners, "half_pixel_centers": centres}
    check_drawn(data, case(lambda op, x: op(name, x, size, **options), (*image, channels)))
