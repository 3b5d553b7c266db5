"""The random operators, which follow LiteRT's streams."""

import numpy as np
import pytest

import cl_delegate as cld
from tests.entrances import check_calls, declined_operators, interpreter_of, reference_of, run
from tests.ops.stateful.samples import bits, classes
from tests.support import STORAGES, assert_close, case, check, noise

FLOAT_OPERATORS = ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"]


def floats(name, shape, **seeds):
    return case(lambda op: op(name, np.int32(shape), **seeds)).model


@pytest.mark.parametrize("name", FLOAT_OPERATORS)
@pytest.mark.parametrize(
    ("shape", "seed", "seed2"),
    [((), 1, 0), ((3, 6), 0, -7), ((2, 0), 1, 1), ((33, 5, 2), -(2**31), 2**40 + 3)],
)
def test_floats_follow_litert_from_run_to_run(name, shape, seed, seed2):
    assert not check_calls(floats(name, shape, seed=seed, seed2=seed2), [[]] * 3).declined


@pytest.mark.parametrize(
    ("shape", "count", "dtype"),
    [((1, 1), 2, "i8"), ((3, 5), 7, "i4"), ((2, 300), 10, "i8")],
)
def test_classes_follow_litert_from_run_to_run(shape, count, dtype):
    subject = classes(shape, count, seed=3, seed2=4, result_dtype=dtype)
    assert not check_calls(subject.model, [subject.inputs] * 3).declined


def test_no_samples():
    subject = classes((2, 3), 0, seed=1)
    assert cld.load(subject.model).run(*subject.inputs)[0].shape == (2, 0)


def test_logits_that_are_extreme_or_not_finite():
    logits = np.float32(
        [[0, -np.inf, 1, np.nan, np.inf], [-np.inf] * 5, [1e30, 1e30, -3e38, 0, 0], [-1e9] * 5]
    )
    subject = classes(logits, 50, seed=1)
    check_calls(subject.model, [subject.inputs])


def test_a_masked_class_is_never_drawn_from_a_vocabulary():
    logits = noise((2, 50_000))
    logits[:, ::2] = -np.inf
    subject = classes(logits, 200_000, seed=1)
    assert (cld.load(subject.model).run(logits)[0] % 2 == 1).all()


@pytest.mark.parametrize("storage", STORAGES)
def test_half_precision_leaves_uniform_numbers_below_one(storage):
    model = case(lambda op: op("FLOOR", op("RANDOM_UNIFORM", [100, 300], seed=2))).model
    assert not check_calls(model, [[]] * 2, storage=storage, precision="f16").declined


def test_a_seed_repeats_after_a_reset_and_no_seed_never():
    seeded, unseeded = (floats("RANDOM_UNIFORM", (8,), seed=seed) for seed in (9, 0))
    model = cld.load(seeded)
    first = [model.run()[0].tolist() for _ in range(2)]
    model.reset_state()
    assert [model.run()[0].tolist() for _ in range(2)] == first and first[0] != first[1]
    model = cld.load(unseeded)
    draws = [model.run(), model.run(), cld.load(unseeded).run()]
    model.reset_state()
    draws += [model.run(), *(run(interpreter_of(unseeded, cld.GpuDelegate()), []) for _ in "ab")]
    assert len({numbers.tobytes() for (numbers,) in draws}) == 6


def test_nodes_without_seeds_differ_from_each_other():
    model = case(lambda op: [op("RANDOM_UNIFORM", [8]) for _ in range(2)]).model
    assert not np.array_equal(*cld.load(model).run())


def test_a_shape_that_is_an_input():
    def describe(op, shape):
        return op("RANDOM_UNIFORM", shape, seed=1, result_shape=(None, None))

    calls = [[np.int32([rows, 3])] for rows in (2, 5, 2)]
    assert not check_calls(case(describe, *calls[0]).model, calls).declined


def test_a_number_of_samples_that_is_an_input():
    def describe(op, count):
        return op("MULTINOMIAL", noise((2, 5)), count, seed=2, result_shape=(2, None))

    calls = [[np.array(count, "i4")] for count in (2, 5, 2)]
    assert not check_calls(case(describe, *calls[0]).model, calls).declined


def test_each_turn_of_a_loop_draws_anew():
    builder = cld.ModelBuilder()
    test, body = builder.subgraph(), builder.subgraph()
    iteration, _ = test.input((), "i4"), test.input((5,))
    condition = test.finish(test.op("LESS", iteration, 3))
    iteration, total = body.input((), "i4"), body.input((5,))
    total = body.op("ADD", total, body.op("RANDOM_UNIFORM", [5], seed=6))
    step = body.finish([body.op("ADD", iteration, 1), total])
    start = builder.input((), "i4"), builder.input((5,))
    loop = builder.op("WHILE", *start, cond_subgraph_index=condition, body_subgraph_index=step)
    # LiteRT restarts a loop's stream at each run, so the oracle is three draws in a row.
    stream = reference_of(floats("RANDOM_UNIFORM", (5,), seed=6))
    model, delegate = builder.build(loop), cld.GpuDelegate()
    loaded, interpreter = cld.load(model), interpreter_of(model, delegate)
    inputs = [np.array(0, "i4"), np.zeros(5, "f4")]
    for _ in range(2):
        expected = [np.array(3, "i4"), sum(run(stream, [])[0] for _ in range(3))]
        assert_close(loaded.run(*inputs), expected)
        assert_close(run(interpreter, inputs), expected)
    assert declined_operators(delegate.report) == ["WHILE"]


def test_two_uses_of_a_composite_share_its_stream():
    builder = cld.ModelBuilder()
    body = builder.subgraph()
    index = body.finish(body.op("ADD", body.input((5,)), body.op("RANDOM_UNIFORM", [5], seed=6)))
    x = builder.input((5,))
    uses = [builder.op("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=index) for _ in "ab"]
    plain = cld.load(floats("RANDOM_UNIFORM", (5,), seed=6))
    found = cld.load(builder.build(uses)).run(np.zeros(5, "f4"))
    np.testing.assert_array_equal(found, [*plain.run(), *plain.run()])


@pytest.mark.parametrize(
    ("algorithm", "words"), [("DEFAULT", 2), ("PHILOX", 2), ("PHILOX", 3), ("THREEFRY", 2)]
)
@pytest.mark.parametrize(("shape", "dtype"), [((3, 7), "u4"), ((5,), "i8"), ((), "u8")])
def test_bit_generator(algorithm, words, shape, dtype):
    state = noise((words,), "u8")
    state[1] = 2**32 - 2  # The position's low word overflows.
    subject = bits(state, shape, dtype, algorithm)
    check(subject)
    assert not check_calls(subject.model, [subject.inputs]).declined
