"""Which plan serves an input whose size keeps changing."""

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.runtime.plans import capacities, plan_cache
from cl_delegate.tflite.reader import read_network
from tests.compiler.capacity import samples
from tests.entrances import check_calls, reference_of, run
from tests.layers import self_attention
from tests.support import assert_close, noise, weights


@pytest.fixture
def planned(monkeypatch):
    """The shape of the first input of each plan that is made."""
    made, prepare = [], plan_cache.prepare

    def record(graph, shapes, *rest, **more):
        result = prepare(graph, shapes, *rest, **more)
        made.append(shapes[0])
        return result

    monkeypatch.setattr(plan_cache, "prepare", record)
    return made


def lengths_of(planned):
    return [shape[1] for shape in planned]


def changing(describe, shape=(2, None, 4)):
    builder = cld.ModelBuilder()
    return builder.build(describe(builder.op, builder.input(shape)))


DOUBLING = changing(lambda op, x: op("ADD", x, x), (None, None, 4))


def double(model, *shapes):
    for shape in shapes:
        x = noise((*shape, 4))
        assert_close(model.run(x), [2 * x], 0)


def test_every_entrance_runs_new_lengths_in_one_plan(planned):
    lengths = (20, 9, 3, 32, 1, 17, 20, 31)
    check_calls(self_attention(), [[noise((1, length, 8))] for length in lengths])
    assert sorted(set(lengths_of(planned))) == [1, 20, 32]
    assert lengths_of(planned).count(32) == 3


def test_a_capacity_grows_and_follows_other_axes(planned):
    double(cld.load(DOUBLING), (2, 5), (2, 7), (2, 40), (2, 33), (3, 20), (5, 60), (2, 6))
    assert [shape[:2] for shape in planned] == [(1, 1), (2, 5), (2, 8), (2, 64), (8, 64)]


def test_recurring_waste_buys_a_closer_plan_and_then_an_exact_one(
    planned, monkeypatch, environment
):
    work = 2e5 / environment.device.limits.compute_units
    for name in ("_BUILD_WORK_ON_CPU", "_BUILD_WORK_ON_GPU"):
        monkeypatch.setattr(capacities, name, work)
    model = cld.load(DOUBLING)
    double(model, (2, 200), *[(2, 40)] * 3)
    assert lengths_of(planned) == [1, 200, 256]
    double(model, *[(2, 40)] * 50)
    assert lengths_of(planned)[3:] == [48]
    double(model, *[(2, 40)] * 200, (2, 41), (2, 90))
    assert lengths_of(planned)[3:] == [48, 40]


def test_a_far_smaller_input_does_not_run_in_a_huge_plan():
    def describe(op, x):
        return op("BATCH_MATMUL", op("SOFTMAX", op("BATCH_MATMUL", x, x, adj_y=True)), x)

    graph = read_network(changing(describe, (1, None, 64))).graphs[0]
    known = capacities.Capacities(cld.cl.Environment.shared().device)
    known.note(((1, 1 << 15, 64),))
    known._build_work = 1e11
    assert known.fit(graph, ((1, 9, 64),)) is None
    assert known.fit(graph, ((1, 32000, 64),)).capacity.shapes == ((1, 1 << 15, 64),)


def test_a_capacity_stays_within_the_models_limit(planned):
    def describe(op, x):
        return op("ADD", x, op("SLICE", table, [0, 0], samples.pack(op, samples.size(op, x), 4)))

    table = weights(20, 4)
    model = cld.load(changing(describe))
    for length in (19, 5, 18, 11):
        assert_close(model.run(x := noise((2, length, 4))), [x + table[:length]])
    assert lengths_of(planned) == [1, 19, 19]
    with pytest.raises(cld.InputError, match="lies outside"):
        model.run(noise((2, 21, 4)))


def test_shapes_that_do_not_work_are_still_refused():
    builder = cld.ModelBuilder()
    model = cld.load(builder.build(builder.op("ADD", *(builder.input((None,)) for _ in "xy"))))
    for first, second in ((7, 7), (5, 5), (4, 1), (1, 6), (0, 0), (3, 3)):
        x, y = noise((first,)), noise((second,), seed=1)
        assert_close(model.run(x, y), [x + y])
    with pytest.raises(cld.InputError, match="do not work"):
        model.run(noise((3,)), noise((4,)))


@pytest.mark.parametrize(
    ("describe", "options"),
    [(samples.UNPROVABLE["resize"], {}), (samples.image, {"bake_sizes": False})],
)
def test_exact_plans_without_a_proof_or_on_request(planned, describe, options):
    model = cld.load(content := changing(describe), **options)
    for length in (7, 5, 3):
        assert_close(model.run(x := noise((2, length, 4))), run(reference_of(content), [x]))
    assert lengths_of(planned) == [1, 7, 5, 3]


def test_a_capacity_that_is_too_large_is_given_up(planned, monkeypatch):
    monkeypatch.setattr(plan_cache, "_MAX_BYTES", 1)
    double(cld.load(DOUBLING), (2, 7), (2, 5), (2, 3), (2, 4))
    assert lengths_of(planned) == [1, 7, 8, 7, 5, 3, 4]


def test_an_evicted_capacity_is_made_again(planned, monkeypatch):
    monkeypatch.setattr(plan_cache, "_MIN_PLANS", 1)
    monkeypatch.setattr(plan_cache, "_MAX_PLANS", 1)
    double(cld.load(DOUBLING), (2, 7), (2, 5), (0, 3), (2, 4))
    assert lengths_of(planned) == [1, 7, 8, 3, 8]


def test_tensors_destinations_and_streams(planned):
    def describe(op, x):
        return [op("RESHAPE", op("NEG", x), [-1, 3]), op("TRANSPOSE", x, [3, 2, 1, 0, 4])]

    model = cld.load(changing(describe, (None, None, None, None, 3)))
    inputs = [noise((*s, 3)) for s in ((2, 3, 4, 5), (3, 2, 5, 7), (4, 5, 2, 3), (8, 1, 8, 2))]
    for x, streamed in zip(inputs, list(model.stream(inputs)), strict=True):
        expected = [-x.reshape(-1, 3), x.transpose(3, 2, 1, 0, 4)]
        assert_close(streamed, expected, 0)
        assert all(result.flags.c_contiguous for result in streamed)
        assert_close(model.run(cld.tensor(x)), expected, 0)
        assert_close([y.numpy() for y in model.run(x, keep_on_gpu=True)], expected, 0)
        out = [np.zeros(y.shape, y.dtype) for y in expected]
        assert model.run(x, out=out)[0] is out[0]
        assert_close(out, expected, 0)
    with pytest.raises(cld.InputError, match=r"out\[0\] must be"):
        model.run(inputs[2], out=out)
    assert len(planned) == 3


def test_the_interpreter_reports_the_real_shapes():
    interpreter = cld.Interpreter(model_content=self_attention())
    for length in (9, 5, 6):
        run(interpreter, [noise((1, length, 8))])
    shapes = {tuple(detail["shape"]) for detail in interpreter.get_tensor_details()}
    assert shapes == {(1, 6, 8), (1, 6, 6), (1, 8), (8, 8), (1,)}
