import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cl_delegate.ops import REGISTRY
from cl_delegate.ops.elementwise import expressions
from tests.ops.strategies import activations, broadcasting_shapes
from tests.support import case, check, check_drawn, noise, run_case, shapes

PUBLIC = [
    operator
    for operator in (*expressions.OPERATORS, REGISTRY["DIV"], REGISTRY["POW"])
    if not operator.internal and not operator.name.startswith("STABLEHLO")
]
POSITIVE = ("SQRT", "RSQRT", "LOG", "POW", "DIV")


def operand(name, shape, seed=0):
    values = 4 * noise(shape, seed=seed)
    return np.asarray((np.abs(values) / 4 + 0.5).astype("f2") if name in POSITIVE else values, "f4")


@pytest.mark.parametrize("name", [op.name for op in PUBLIC if op.inputs == 1])
@given(data=st.data(), shape=shapes(1))
def test_unary(name, data, shape):
    options = {
        "LEAKY_RELU": {"alpha": data.draw(st.sampled_from([0.25, -0.5, 3.0]))},
        "GELU": {"approximate": data.draw(st.booleans())},
    }.get(name, {})
    x = operand(name, (*shape[:-1], shape[-1] + 16))
    check_drawn(data, case(lambda op, x: op(name, x, **options), x))


@pytest.mark.parametrize("name", [op.name for op in PUBLIC if op.inputs == 2])
@given(data=st.data(), pair=broadcasting_shapes(), constant=st.sampled_from([None, 0, 1]))
def test_binary_with_broadcasting(name, data, pair, constant):
    options = (
        {"fused_activation_function": data.draw(activations)} if REGISTRY[name].options else {}
    )
    if name in ("PRELU", "POW", "SQUARED_DIFFERENCE", "DIV", "MAXIMUM", "MINIMUM"):
        pair = [shape[-4:] for shape in pair]  # LiteRT's kernels go no higher.
    if name == "PRELU":  # LiteRT lets only the slopes broadcast.
        pair[0] = np.broadcast_shapes(*pair)
    arrays = [operand(name, shape, seed) for seed, shape in enumerate(pair)]

    def describe(op, *symbols):
        return op(
            name, *[arrays[i] if i == constant else s for i, s in enumerate(symbols)], **options
        )

    check_drawn(data, case(describe, *arrays))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("storage", [None, "TEXTURE_2D"])
def test_integers_are_exact_and_wrap(dtype, storage):
    on_host = {
        "ADD": np.add,
        "SUB": np.subtract,
        "MUL": np.multiply,
        "MAXIMUM": np.maximum,
        "MINIMUM": np.minimum,
    }
    subject = case(
        lambda op, a, b: [
            *(op(name, a, b) for name in on_host),
            op("ADD", a, b, fused_activation_function="RELU6"),
        ],
        noise((2, 3, 7), dtype),
        noise((3, 1), dtype),
        expected=lambda a, b: [*(f(a, b) for f in on_host.values()), np.clip(a + b, 0, 6)],
    )
    check(subject, storage=storage)


@pytest.mark.parametrize("name", ["LOGISTIC", "TANH", "ELU", "HARD_SWISH", "GELU"])
def test_activations_survive_large_inputs(name):
    x = np.array([-1e4, -200, -40, 0, 40, 200, 1e4], np.float32)
    subject = case(lambda op, x: op(name, x), x)
    np.testing.assert_allclose(run_case(subject)[0][0], subject.oracle()[0], rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", [op.name for op in PUBLIC if op.evaluate])
def test_folding_on_the_host_equals_the_oracle(name):
    constants = [operand(name, (3, 5), seed) for seed in range(REGISTRY[name].inputs)]
    plan = check(case(lambda op, x: op("ADD", x, op(name, *constants)), (3, 5)))
    assert [operation.operators for operation in plan.operations] == [("ADD",)]


@pytest.mark.parametrize("number", [np.inf, -np.inf, np.nan, 1e-30, -0.0])
def test_any_scalar_can_be_baked(number):
    check(case(lambda op, x: op("MUL", x, float(number)), (5,)), bake_sizes=True)
