"""Divisions, shifts and casts, and elementwise operators in types other than float32."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cl_delegate.ops import REGISTRY
from cl_delegate.ops.element_types import EVERY_TYPE, INTEGERS
from tests.ops.properties import Call, check_call, each_type, small, small_shapes
from tests.ops.strategies import broadcasting_shapes
from tests.support import Case, assert_close, case, check, noise, run_case


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


# In Python's unbounded integers; `bits` is the width.
EXACT = {
    "ADD": lambda a, b, bits: a + b,
    "SUB": lambda a, b, bits: a - b,
    "MUL": lambda a, b, bits: a * b,
    "DIV": lambda a, b, bits: truncated(a, b),
    "FLOOR_DIV": lambda a, b, bits: a // b if b else 0,
    "FLOOR_MOD": lambda a, b, bits: a % b if b else 0,
    "STABLEHLO_REMAINDER": lambda a, b, bits: a - b * truncated(a, b) if b else 0,
    "SQUARED_DIFFERENCE": lambda a, b, bits: (a - b) ** 2,
    "MAXIMUM": lambda a, b, bits: max(a, b),
    "MINIMUM": lambda a, b, bits: min(a, b),
    "RIGHT_SHIFT": lambda a, b, bits: a >> min(max(b, 0), bits - 1),
    "STABLEHLO_SHIFT_LEFT": lambda a, b, bits: a << b if 0 <= b < bits else 0,
    "STABLEHLO_AND": lambda a, b, bits: a & b,
    "POW": lambda a, b, bits: pow(a, abs(b), 2**bits) if b >= 0 or abs(a) == 1 else 0,
    "ABS": lambda a, b, bits: abs(a),
    "NEG": lambda a, b, bits: -a,
    "SQUARE": lambda a, b, bits: a * a,
    "SIGN": lambda a, b, bits: (a > 0) - (a < 0),
    "RELU_N1_TO_1": lambda a, b, bits: min(max(a, -1), 1),
}


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_at_their_edges(dtype):
    """Each result is also halved in the same kernel, which shows one that had not wrapped yet."""
    limits = np.iinfo(dtype)
    edges = [limits.min, limits.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, limits.bits, limits.max]
    numbers = np.array([n for n in edges if n >= limits.min], dtype)
    a, b = np.meshgrid(numbers, np.append(numbers, noise((5,), dtype)))
    for name, exact in EXACT.items():
        if dtype not in REGISTRY[name].types:
            continue
        wide = [
            exact(int(x), int(y), limits.bits) % 2**64 for x, y in zip(a.flat, b.flat, strict=True)
        ]
        expected = np.array(wide, np.uint64).astype(dtype).reshape(a.shape)
        operands = [a, b][: REGISTRY[name].inputs]

        def describe(op, *symbols, name=name):
            result = op(name, *symbols)
            return op("BITWISE_XOR", result, op("RIGHT_SHIFT", result, np.ones((), dtype)))

        subject = case(describe, *operands)
        check(Case(subject.model, subject.inputs, [expected ^ expected >> 1]))
        assert_close(run_case(Call(name, operands).case(constant=True))[0], [expected])


@pytest.mark.parametrize("name", ["DIV", "FLOOR_DIV", "FLOOR_MOD", "POW"])
@given(data=st.data(), pair=broadcasting_shapes())
def test_divisions_and_powers(name, data, pair):
    for dtype in ["i4"] if name in ("DIV", "POW") else ["i4", "f4"]:
        a, b = (small(shape[-4:], dtype, seed) for seed, shape in enumerate(pair))
        b = np.asarray(np.abs(b) if name == "POW" else np.where(b == 0, 5, b), dtype)
        check_call(data, Call(name, [a, np.asarray(b / 4) if dtype == "f4" else b]))


def test_a_float_quotient_is_floored_exactly():
    """1 / 0.1f rounds to 10 in float, and is below it."""
    a, b = np.meshgrid(
        np.array([1, 6, -6, 0, -0.0, 49, 1e30, -1e-30, np.inf], "f4"),
        np.array([0.1, 3, -3, 49, 1e-30, np.inf, -np.inf], "f4"),
    )
    for name in ("FLOOR_DIV", "FLOOR_MOD"):
        subject = Call(name, [a, b]).answered()
        np.testing.assert_allclose(run_case(subject)[0][0], subject.expected[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("ATAN2", "f4"), ("ADD_N", "f4"), ("ADD_N", "i4"), ("RIGHT_SHIFT", "i2"), ("SIGN", "f4")]
    + [(f"STABLEHLO_{name}", "f4") for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM")]
    + [
        ("STABLEHLO_AND", "i4"),
        ("STABLEHLO_SHIFT_LEFT", "i4"),
        ("STABLEHLO_ADD", "f2"),
        ("STABLEHLO_ADD", "bool"),
    ],
)
@given(data=st.data(), shape=small_shapes(1, 4))
def test_operands_of_one_shape(name, dtype, data, shape):
    count = 7 if name == "ADD_N" else REGISTRY[name].inputs
    operands = [small(shape, dtype, seed) for seed in range(count)]
    operands = [np.abs(x) for x in operands] if name.endswith("LEFT") else operands
    check_call(data, Call(name, operands, reference=not name.startswith("STABLEHLO")))


@given(st.data(), small_shapes())
def test_operators_that_litert_has_no_kernel_for(data, shape):
    x, y, low = noise(shape), np.abs(noise(shape, seed=1)) + 1, np.array(-0.5, "f4")
    x, y = np.asarray(x), np.asarray(y.astype("f2"), "f4")
    check_call(data, Call("STABLEHLO_CBRT", [x], expected=[np.cbrt(x)]))
    check_call(data, Call("STABLEHLO_REMAINDER", [y, x], expected=[np.fmod(y, x)]))
    check_call(data, Call("STABLEHLO_CLAMP", [low, x, y], expected=[np.clip(x, low, y)]))


@given(st.data(), small_shapes(), st.sampled_from([0, -0.3, -2]), st.integers(2, 16))
def test_fake_quant(data, shape, low, bits):
    options = {"min": low, "max": 1.7, "num_bits": bits}
    check_call(data, Call("FAKE_QUANT", [noise(shape)], options))


def test_a_narrow_fake_quant_has_a_step_fewer():
    x, options = noise((50,)) * 2, {"min": -3.0, "max": 3.0, "num_bits": 3, "narrow_range": True}
    expected = np.floor(np.clip(x, -3, 3) + 0.5)
    check(Call("FAKE_QUANT", [x], options, [expected]).answered())


@each_type(dtype=["f4", "i8"])
@given(st.data(), small_shapes(), st.lists(st.integers(-6, 6), max_size=11))
def test_bucketize(dtype, data, shape, boundaries):
    options = {"boundaries": sorted(number / 2 for number in boundaries)}
    check_call(data, Call("BUCKETIZE", [small(shape, dtype)], options))


@each_type(dtype=["f4", "i8"])
@given(st.data(), small_shapes(1, 5), st.sampled_from([0, 1, 6]))
def test_select(dtype, data, shape, rank):
    operands = [noise(shape[:rank], "bool"), noise(shape, dtype), noise(shape, dtype, seed=1)]
    check_call(data, Call("SELECT", operands))


@pytest.mark.parametrize(
    ("old", "new"),
    [("f4", "i4"), ("u4", "f4"), ("i1", "u1"), ("i8", "i2"), ("i1", "f4"), ("u1", "i2")],
)
@given(data=st.data(), shape=small_shapes(0, 4))
def test_bitcast(old, new, data, shape):
    ratio = np.dtype(new).itemsize // np.dtype(old).itemsize
    x = noise((*shape, ratio) if ratio > 1 else shape, old)
    x = (
        np.asarray(noise(shape) * np.float32(1.1)).reshape(-1).view(old).reshape(x.shape)
        if new == "f4"
        else x
    )
    subject = Call("BITCAST", [x], {"result_dtype": new})
    check_call(data, subject, precision="f32")
    assert run_case(subject.case())[0][0].tobytes() == x.tobytes()


@each_type(old=EVERY_TYPE, new=[*EVERY_TYPE[5:], *EVERY_TYPE[:5]])
@given(st.data(), small_shapes(1, 2))
def test_casts_between_all_types(old, new, data, shape):
    x = np.abs(noise(shape) * 20).astype("f2").astype(old)
    expected = (x if new == "complex64" else x.real).astype(new)
    check_call(data, Call("CAST", [x], {"result_dtype": new}, [expected]), precision="f32")


def test_a_product_of_complex_numbers():
    a, b = (small((3, 7, 2), "f4", seed).view("c8")[..., 0] for seed in (0, 1))
    check(Call("MUL", [a, b[0]]).answered())


def test_half_tensors_round_at_every_operator():
    def describe(op, x):
        return op("SUB", op("ADD", x, np.float16(2048)), np.float16(2048))

    check(case(describe, np.arange(8, dtype="f2"), expected=lambda x: [x + 2048 - 2048]))
