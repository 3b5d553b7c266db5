import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.cl import ProgramCache
from cl_delegate.runtime.plans import plan_cache
from tests.entrances import check_calls
from tests.layers import self_attention
from tests.support import assert_close, noise
from tests.tflite.editing import edited


def test_exact_plans_share_programs_and_a_seen_length_needs_no_plan(monkeypatch):
    model, sources = cld.load(self_attention(), bake_sizes=False), set()
    build = ProgramCache.get_program
    monkeypatch.setattr(
        ProgramCache,
        "get_program",
        lambda cache, text, *rest: sources.add(text) or build(cache, text, *rest),
    )
    for length in (9, 40, 41):
        model.run(noise((1, length, 8)))
    known = set(sources)
    results = {length: model.run(noise((1, length, 8))) for length in range(34, 45)}
    assert sources == known
    monkeypatch.delattr(plan_cache, "prepare")
    for length, expected in results.items():
        assert_close(model.run(noise((1, length, 8))), expected, 0)


def test_the_oldest_plans_go_when_they_take_too_much_memory(monkeypatch):
    monkeypatch.setattr(plan_cache, "_MAX_BYTES", 1)
    b = cld.ModelBuilder()
    model = cld.load(b.build(b.op("NEG", b.input((None, 4)))), bake_sizes=False)
    for length in range(20):
        model.run(noise((length, 4)))
    assert len(model._session.plans.segments) == 8


def test_changing_lengths():
    check_calls(self_attention(), [[noise((1, length, 8))] for length in (3, 1, 8, 3)])


def test_a_size_that_is_an_input():
    b = cld.ModelBuilder()
    y = b.op(
        "RESHAPE", b.op("EXP", b.input((12,))), b.input((2,), np.int32), result_shape=(None, None)
    )
    model = b.build(y)
    calls = [[noise((12,)), np.array(shape, np.int32)] for shape in ((3, 4), (-1, 2), (3, 4))]
    assert not check_calls(model, calls).declined
    with pytest.raises(
        cld.InputError, match=r"\(RESHAPE\): \(12,\) cannot be reshaped to \(5, 5\)"
    ):
        cld.load(model).run(noise((12,)), np.array([5, 5], np.int32))


def test_sizes_that_follow_from_data_twice():
    """Cuts a vector at its peak, and then what is left at its trough."""
    b = cld.ModelBuilder()
    x = b.input((20,))
    outputs = [b.op("TANH", x)]
    for search in ("ARG_MAX", "ARG_MIN"):
        size = b.op("ADD", b.op("RESHAPE", b.op(search, x, 0), [1]), 1)
        x = b.op("SLICE", x, [0], size, result_shape=(None,))
        outputs.append(b.op("MUL", x, b.op("CAST", b.op("SHAPE", x), out_data_type="FLOAT32")))
    model = b.build(outputs)
    assert not check_calls(model, [[noise((20,), seed=seed)] for seed in range(5)]).declined
    assert [output.shape_signature for output in cld.load(model).outputs] == [(20,), (-1,), (-1,)]


def test_an_unpacked_shape_needs_no_wait():
    b = cld.ModelBuilder()
    x = b.input((None, 6))
    rows, columns = b.op("UNPACK", b.op("SHAPE", x), num=2)
    y = b.op("RESHAPE", x, b.op("PACK", columns, rows, values_count=2), result_shape=(6, None))
    model = cld.load(b.build(b.op("NEG", y)))
    assert [operation.operators for operation in model.plan.operations] == [("NEG",)]
    assert model.run(noise((5, 6)))[0].shape == (6, 5)


def test_a_model_loads_whose_placeholder_sizes_cannot_work():
    b = cld.ModelBuilder()
    model = b.build(b.op("RESHAPE", b.input((None,)), [2, -1], result_shape=(2, None)))
    assert not check_calls(model, [[noise((6,))]]).declined
    with pytest.raises(cld.InputError, match="cannot be reshaped"):
        cld.load(model).run(noise((5,)))


def test_a_damaged_model_is_refused_at_load_though_its_sizes_may_change():
    def make_cycle(model, graph):
        graph.operators[1].inputs = graph.operators[3].inputs

    with pytest.raises(cld.ModelError, match="before anything computes it"):
        cld.load(edited(self_attention(), make_cycle))
