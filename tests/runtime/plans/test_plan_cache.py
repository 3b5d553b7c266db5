"""The bounds on the plans that one model keeps."""

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.runtime.plans import plan_cache


@pytest.fixture
def planned(monkeypatch):
    """Grows by one for each plan that is made."""
    graphs, prepare = [], plan_cache.prepare
    monkeypatch.setattr(
        plan_cache,
        "prepare",
        lambda graph, *rest, **more: graphs.append(graph) or prepare(graph, *rest, **more),
    )
    return graphs


def constant_bytes(model):
    segments = model._session.plans.segments.values()
    return sum(b.buffer.size_in_bytes for b in {b for p in segments for b in p.constant_blocks})


def test_constants_that_are_folded_for_each_shape_count(monkeypatch):
    monkeypatch.setattr(plan_cache, "_MAX_BYTES", 2 << 20)
    b = cld.ModelBuilder()
    x = b.input((None,))
    length = b.op("RESHAPE", b.op("SHAPE", x, out_type="INT32"), np.zeros(0, np.int32))
    steps = b.op("RANGE", np.int32(0), length, np.int32(1))
    causal = b.op("LESS_EQUAL", steps, b.op("EXPAND_DIMS", steps, np.int32(1)))
    masked = b.op("MUL", b.op("CAST", causal, out_data_type="FLOAT32"), x)
    model = cld.load(b.build(b.op("SUM", masked, [1])), bake_sizes=False)
    for n in range(100, 220, 2):
        assert model.run(np.ones(n, np.float32))[0][-1] == n
    assert 1 << 19 < constant_bytes(model) < 2 << 20


def test_weights_that_all_plans_share_do_not_count(monkeypatch):
    monkeypatch.setattr(plan_cache, "_MAX_BYTES", 1 << 16)
    b = cld.ModelBuilder()
    table = np.arange(1 << 16, dtype=np.float32)
    model = cld.load(b.build(b.op("GATHER", table, b.input((None,), np.int32))), bake_sizes=False)
    for n in range(1, 21):
        model.run(np.zeros(n, np.int32))
    assert len(model._session.plans.segments) == 20


def test_a_run_of_more_blocks_than_the_bound_is_planned_once(monkeypatch, planned):
    monkeypatch.setattr(plan_cache, "_MAX_PLANS", 10)
    b = cld.ModelBuilder()
    condition, y = b.input((), "bool"), b.input((1, 16))
    s = b.subgraph()
    branch = s.finish([s.op("NEG", s.input((1, 16)))])
    for _ in range(20):
        y = b.op("IF", condition, y, then_subgraph_index=branch, else_subgraph_index=branch)
        y = b.op("TANH", y[0] if isinstance(y, list) else y)
    model = cld.load(b.build(y))
    count = len(planned)
    for _ in range(2):
        model.run(np.array(True), np.ones((1, 16), np.float32))
    assert len(planned) == count > 20


def test_a_loop_through_more_shapes_than_the_bound_keeps_most(monkeypatch, planned):
    monkeypatch.setattr(plan_cache, "_MAX_PLANS", 10)
    b = cld.ModelBuilder()
    s = b.subgraph()
    left, _ = s.input((), np.int32), s.input((None,))
    condition = s.finish([s.op("GREATER", left, np.int32(0))])
    s = b.subgraph()
    left, x = s.input((), np.int32), s.input((None,))
    body = s.finish([s.op("SUB", left, np.int32(1)), s.op("PAD", x, [[0, 1]])])
    inputs = b.input((), np.int32), b.input((None,))
    results = b.op("WHILE", *inputs, cond_subgraph_index=condition, body_subgraph_index=body)
    model = cld.load(b.build(results[1]))
    counts = []
    for _ in range(3):
        assert model.run(np.int32(12), np.ones(1, np.float32))[0].shape == (13,)
        counts.append(len(planned))
    assert len(model._session.plans.segments) <= 11
    assert 0 < counts[2] - counts[1] <= 4  # Of the 13 that a run needs.
