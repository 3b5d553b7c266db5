import contextlib
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cl_delegate as cld
from cl_delegate.ops.conv.convolution import VARIANT_NAMES
from cl_delegate.runtime.eager import dispatch
from cl_delegate.runtime.executor.executable import Executable
from tests.ops.strategies import broadcasting_shapes
from tests.support import STORAGES, assert_close, case, noise, weights

BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"]
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
TYPES = ["float32", "float16", "int32", "int64", "int8", "uint8", "int16", "bool"]
X, Y = noise((2, 6, 7, 5)), noise((7, 1), seed=1)


@contextlib.contextmanager
def counted_launches():
    launches, enqueue = [], Executable.enqueue
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Executable, "enqueue", lambda self: launches.extend(self.kernels) or enqueue(self)
        )
        yield launches


def on_device(function, *arguments, **options):
    with counted_launches() as launches:
        result = function(*arguments, **options)
    assert isinstance(result, cld.Tensor) and launches
    return result.numpy()


def assert_exact(found, wanted):
    np.testing.assert_array_equal(found, np.asarray(wanted), strict=True)


def operands(name, dtype, pair):
    a, b = (noise(shape, dtype, seed) for seed, shape in enumerate(pair))
    if "shift" in name:  # Counts from below zero to beyond the width.
        b = np.asarray(b % (8 * b.itemsize + 6) - 3).astype(dtype)
    return a, b


@pytest.mark.parametrize("storage", STORAGES)
@settings(max_examples=6)
@given(broadcasting_shapes(), st.sampled_from(BITWISE))
def test_bitwise_on_int32_in_every_storage(storage, pair, other):
    for name in ("bitwise_and", other):
        a, b = operands(name, "int32", pair)
        found = on_device(getattr(cld, name), cld.tensor(a, storage), cld.tensor(b, storage))
        assert_exact(found, getattr(np, name)(a, b))


@pytest.mark.parametrize("dtype", ["int32", "int64", "int8", "uint8"])
@pytest.mark.parametrize("name", [*BITWISE, "less", "equal"])
def test_on_the_host_and_on_the_device_alike(name, dtype):
    a, b = operands(name, dtype, [(9, 13), (9, 13)])
    a.flat[:3] = b.flat[:3]
    assert_exact(on_device(getattr(cld, name), a, b), getattr(np, name)(a, b))
    cld.set_host_threshold(a.size)
    with counted_launches() as launches:
        assert_exact(getattr(cld, name)(cld.tensor(a), b).numpy(), getattr(np, name)(a, b))
    assert not launches


def test_what_is_large_or_float_or_on_the_device_is_launched():
    cld.set_host_threshold(4)
    small, uploaded = np.arange(4, dtype=np.int32), cld.tensor(np.arange(4, dtype=np.int32))
    uploaded.data_to_gpu()
    assert_exact(
        on_device(cld.add, np.arange(5, dtype=np.int32), 1), np.arange(1, 6, dtype=np.int32)
    )
    assert_exact(on_device(cld.add, uploaded, small), 2 * small)
    assert_exact(on_device(cld.add, np.float32(1), 1), np.float32(2))


@pytest.mark.parametrize(
    "function",
    [
        *(
            getattr(operator, n)
            for n in ("add", "sub", "mul", "truediv", "lt", "le", "gt", "ge", "eq", "ne")
        )
    ],
)
def test_python_operators(function):
    for a, b, left, right in [
        (X, Y, cld.tensor(X), Y),
        (Y, X, Y, cld.tensor(X)),
        (0.5, X, 0.5, cld.tensor(X)),
    ]:
        assert_close([on_device(function, left, right)], [function(a, b)])


def test_python_operators_on_integers():
    a = noise((3, 5), "int32")
    for function in (
        lambda x: (~x | 5) ^ (x >> 3),
        lambda x: -(6 & x) << 29,
        lambda x: (x > 0) & ~(x > 2**30),
    ):
        assert_exact(on_device(function, cld.tensor(a)), function(a))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def litert(name, *constants, **options):
    return lambda x: case(lambda op, x: op(name, x, *constants, **options), x).oracle()[0]


WINDOW = {"filter_height": 3, "filter_width": 2, "stride_h": 2, "stride_w": 2}
PAIRS = {
    "abs": (lambda x: abs(cld.tensor(x)), np.abs),
    "chain": (lambda x: cld.log(cld.sqrt(cld.exp(-cld.tensor(x)) ** 2.0)), lambda x: -x),
    "round": (cld.round, np.rint),
    "extremes": (
        lambda x: cld.maximum(cld.minimum(x, 1), Y),
        lambda x: np.maximum(np.minimum(x, 1), Y),
    ),
    "where": (lambda x: cld.where(x > Y, x, 0), lambda x: np.where(x > Y, x, 0)),
    "relu": (cld.relu, litert("RELU")),
    "relu6": (lambda x: cld.relu6(9 * x), lambda x: np.clip(9 * x, 0, 6)),
    "leaky_relu": (lambda x: cld.leaky_relu(x, 0.3), litert("LEAKY_RELU", alpha=0.3)),
    "sigmoid": (cld.sigmoid, litert("LOGISTIC")),
    "tanh": (cld.tanh, np.tanh),
    "gelu": (lambda x: cld.gelu(x, approximate=True), litert("GELU", approximate=True)),
    "hard_swish": (cld.hard_swish, litert("HARD_SWISH")),
    "softmax": (cld.softmax, softmax),
    "sum": (cld.sum, lambda x: np.asarray(x.sum())),
    "mean": (
        lambda x: cld.mean(x, (1, -2), keepdims=True),
        lambda x: x.mean((1, 2), keepdims=True),
    ),
    "prod": (lambda x: cld.prod(x, 0), lambda x: x.prod(0)),
    "range": (lambda x: cld.max(x, -1) - cld.min(x, -1), lambda x: np.ptp(x, -1)),
    "argmax": (cld.argmax, lambda x: x.argmax(-1).astype("i4")),
    "argmin": (lambda x: cld.argmin(x, 1), lambda x: x.argmin(1).astype("i4")),
    "matmul": (lambda x: cld.tensor(x) @ weights(6, 5, 9), lambda x: x @ weights(6, 5, 9)),
    "max_pool2d": (
        lambda x: cld.max_pool2d(x, (3, 2), stride=2),
        litert("MAX_POOL_2D", padding="VALID", **WINDOW),
    ),
    "average_pool2d": (
        lambda x: cld.average_pool2d(x, (3, 2), stride=2, padding="SAME"),
        litert("AVERAGE_POOL_2D", **WINDOW),
    ),
    "depthwise_conv2d": (
        lambda x: cld.depthwise_conv2d(x, weights(1, 3, 3, 5), weights(5)),
        litert("DEPTHWISE_CONV_2D", weights(1, 3, 3, 5), weights(5), depth_multiplier=1),
    ),
    "resize": (
        lambda x: cld.resize(x, (9, 4)),
        litert("RESIZE_BILINEAR", [9, 4], half_pixel_centers=True),
    ),
    "nearest": (
        lambda x: cld.resize(x, (9, 4), method="nearest", align_corners=True),
        litert("RESIZE_NEAREST_NEIGHBOR", [9, 4], align_corners=True),
    ),
    "pad": (
        lambda x: cld.pad(x, [(0, 1)] * 4, 2.5),
        lambda x: np.pad(x, (0, 1), constant_values=2.5),
    ),
    "reshape": (lambda x: cld.reshape(x, (3, -1)), lambda x: x.reshape(3, -1)),
    "transpose": (lambda x: cld.transpose(x, (3, 0, 2, 1)), lambda x: x.transpose(3, 0, 2, 1)),
    "concatenate": (
        lambda x: cld.concatenate([x, cld.tensor(-x)], -1),
        lambda x: np.concatenate([x, -x], -1),
    ),
    "reverse_channels": (cld.reverse_channels, lambda x: x[..., ::-1]),
}


@pytest.mark.parametrize("name", PAIRS)
def test_function(name):
    ours, oracle = PAIRS[name]
    assert_close([on_device(ours, X)], [oracle(X)])


@pytest.mark.parametrize(
    "key",
    [1, (-1, ..., 2), (None, 0, slice(5, 1, -2)), (..., None), (slice(None), slice(-99, 2**40))],
)
def test_indexing(key):
    frame = noise(X.shape, "uint8")
    assert_exact(on_device(operator.getitem, cld.tensor(frame), key), frame[key])


@pytest.mark.parametrize("source", TYPES)
def test_cast(source):
    x = noise((3, 7), source) * (np.dtype(source).type(300) if "float" in source else True)
    for result in TYPES:
        saturates = "float" in source and "int" in result
        with np.errstate(over="ignore"):
            wanted = (
                np.clip(x.astype(float), np.iinfo(result).min, np.iinfo(result).max)
                if saturates
                else x
            ).astype(result)
        assert_exact(on_device(cld.cast, x, result), wanted)


@pytest.mark.parametrize("threshold", [0, 100])
def test_a_cast_saturates(threshold):
    cld.set_host_threshold(threshold)
    assert cld.cast(np.array([np.nan, np.inf, -1e30, -1.9], "f4"), "int32").numpy().tolist() == [
        0,
        2**31 - 1,
        -(2**31),
        -1,
    ]


@pytest.mark.parametrize("variant", [None, "naive", "matmul", "direct", "wide"])
@pytest.mark.parametrize("place", [np.asarray, cld.tensor])
def test_conv2d(variant, place):
    for seed in (1, 2):  # The plan holds packed weights, which must not go stale.
        w, bias = weights(6, 3, 2, 5, seed=seed), weights(6)
        found = on_device(
            cld.conv2d, X, place(w), bias, stride=(1, 2), dilation=(2, 1), variant=variant
        )
        assert_close([found], [litert("CONV_2D", w, bias, stride_w=2, dilation_h_factor=2)(X)])
    used = next(reversed(dispatch._plans.values())).summary.operations[0].variant
    assert used == variant or (variant is None and used in VARIANT_NAMES)


@pytest.mark.parametrize("threshold", [0, 1000])
@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: cld.bitwise_and(X, X), "BITWISE_AND: it has no kernel for float32"),
        (lambda: cld.left_shift(noise((2,), "int32"), 1.5), "1.5 is not a value of int32"),
        (lambda: cld.bitwise_and(noise((2,), "uint8"), 256), "256 is not a value of uint8"),
        (lambda: cld.add(noise((2,), "int32"), noise((2,), "int64")), "mixes int64 and int32"),
        (lambda: cld.less(X, noise((5,), "int32")), "compares float32 with int32"),
        (lambda: cld.bitwise_or(noise((2,), "int32"), noise((3,), "int32")), "do not broadcast"),
        (lambda: cld.add(np.zeros(2), 1), "not float64"),
        (lambda: cld.sum(X, 4), "axis 4"),
        (lambda: cld.tensor(X)[2], "cannot index"),
        (lambda: cld.tensor(X)[[0, 1]], "cannot index"),
        (lambda: cld.conv2d(X, weights(2, 1, 1, 5), padding="same"), "'SAME' or 'VALID'"),
        (lambda: cld.resize(X, (2.5, 3)), "integers"),
    ],
)
def test_mistakes(threshold, mistake, cause):
    cld.set_host_threshold(threshold)
    with pytest.raises(cld.InputError, match=cause):
        mistake()


@pytest.mark.parametrize("function", [cld.sum, cld.prod, cld.mean, lambda x: cld.divide(x, x)])
def test_what_numpy_would_widen_is_refused(function):
    with pytest.raises(cld.InputError, match="may not fit uint8; cast to"):
        function(np.full(3, 200, np.uint8))


def test_a_missing_capability_names_itself_and_the_operator(pretend):
    pretend(supports_int64=False, supports_ptx=False)
    with pytest.raises(cld.DeviceError, match=r"BITWISE_AND\) needs 64-bit integers"):
        cld.bitwise_and(noise((17,), "int64"), 1)
    with pytest.raises(cld.DeviceError, match=r"CONV_2D\) needs a matrix unit"):
        cld.conv2d(X, weights(2, 1, 1, 5), variant="mma")


def test_python_numbers_become_32_bits():
    tensors = [cld.tensor(numbers) for numbers in ([1, 2], [1.5], [2**40], [True])]
    assert [(t.dtype.name, len(t)) for t in tensors] == [
        ("int32", 2),
        ("float32", 1),
        ("int64", 1),
        ("bool", 1),
    ]


def test_resizing_a_video_frame():
    frame = noise((6, 8, 3), "uint8")
    means = frame.reshape(3, 2, 4, 2, 3).mean((1, 3))
    assert_exact(on_device(cld.resize, frame, (3, 4)), np.rint(means).astype(np.uint8))
