import gc
import weakref

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.runtime.plans.plan_cache import PlanCache
from tests.entrances import check_calls, declined_operators, delegated, run
from tests.runtime.variables import SHAPE, assign, initialized, read
from tests.support import assert_close, noise

CALLS = [[noise(SHAPE, seed=seed)] for seed in range(4)]


def running_total():
    """Gives the total before and after. Each access has a handle of its own."""
    b = initialized()
    before = read(b)
    assign(b, b.op("ADD", b.op("MUL", before, 0.5), b.input(SHAPE)))
    return b.build([before, b.op("NEG", read(b))])


@pytest.mark.parametrize("storage", [None, "TEXTURE_2D"])
def test_a_variable_lasts_from_run_to_run(storage):
    report = check_calls(running_total(), CALLS, storage=storage)
    assert declined_operators(report) == ["CALL_ONCE"]


def test_reset_state_and_every_way_to_run():
    model = cld.load(running_total())
    expected = [model.run(*inputs) for inputs in CALLS]
    out = [np.empty(SHAPE, np.float32) for _ in range(2)]
    for results in (
        (model.run(*inputs, out=out) for inputs in CALLS),
        model.stream(x for (x,) in CALLS),
        ([y.numpy() for y in model.run(cld.tensor(x), keep_on_gpu=True)] for (x,) in CALLS),
    ):
        model.reset_state()
        for found, wanted in zip(results, expected, strict=True):
            assert_close(found, wanted, 0)


def test_a_failed_run_leaves_the_state_as_it_was():
    model, fresh = cld.load(running_total()), cld.load(running_total())
    for inputs in CALLS[:2]:
        with pytest.raises(cld.InputError, match="out must be"):
            model.run(*inputs, out=[])
        assert_close(model.run(*inputs), fresh.run(*inputs), 0)


def test_state_stays_on_the_device(monkeypatch):
    b = initialized()
    assign(b, b.op("ADD", read(b), b.input(SHAPE)))
    model = cld.load(b.build([]))
    model.run(*CALLS[0])
    monkeypatch.delattr(cld.Tensor, "numpy")
    monkeypatch.delattr(PlanCache, "_build")
    assert model.run(*CALLS[1]) == []


def test_a_variable_does_not_follow_the_callers_array():
    b = initialized()
    earlier = read(b)
    assign(b, b.input(SHAPE))
    model, x = cld.load(b.build(earlier)), noise(SHAPE)
    given = x.copy()
    model.run(given)
    given[...] = 0
    assert_close(model.run(given), [x], 0)


def test_a_variable_may_grow():
    b = initialized((1, 3))
    history = b.op("CONCATENATION", read(b, shape=(None, 3)), b.input(SHAPE))
    assign(b, history)
    model = cld.load(b.build(history))
    last = [model.run(*inputs) for inputs in CALLS][-1]
    assert_close(last, [np.concatenate([np.ones((1, 3), np.float32), *(x for (x,) in CALLS)])], 0)


def test_signatures_share_variables():
    b = cld.ModelBuilder()
    writer = b.subgraph()
    x = writer.input(SHAPE, name="x")
    assign(writer, writer.op("EXP", x))
    writer.finish({"echo": x}, "set")
    content = b.build({"y": read(b)})
    model, interpreter = cld.load(content), cld.Interpreter(model_content=content)
    for runner in (model.signature, interpreter.get_signature_runner):
        with pytest.raises(cld.InputError, match="before it has a value"):
            runner("serving_default")()
        runner("set")(x=CALLS[0][0])
        assert_close([runner("serving_default")()["y"]], [np.exp(CALLS[0][0])])


def test_handles_pass_into_a_branch_and_may_name_one_variable():
    b = initialized()
    branch = b.subgraph()
    first, second, x = branch.handle(), branch.handle(), branch.input(SHAPE)
    assign(branch, branch.op("ADD", read(branch, first), x), second)
    index = branch.finish(read(branch, first))
    handle = b.op("VAR_HANDLE", shared_name="total")
    y = b.op(
        "IF",
        True,
        handle,
        handle,
        b.input(SHAPE),
        then_subgraph_index=index,
        else_subgraph_index=index,
    )
    report = check_calls(b.build(y), CALLS)
    assert [node.operator for node in report.claimed] == ["ADD"]


@pytest.mark.parametrize(
    ("options", "on_device"),
    [
        ({"exclude_operators": ["ADD"]}, True),
        ({"exclude_operators": ["READ_VARIABLE"]}, False),
        ({"exclude_nodes": [2]}, False),
        ({"min_partition_size": 2}, False),
        ({"require_whole_graph": True}, True),
    ],
)
def test_the_delegate_takes_all_variables_or_none(options, on_device):
    delegate, oracle = cld.GpuDelegate(**options), cld.load(running_total())
    interpreter = delegated(running_total(), delegate)
    for inputs in CALLS:
        assert_close(run(interpreter, inputs), oracle.run(*inputs))
    elsewhere = delegate.report.declined if on_device else delegate.report.claimed
    assert not any("VAR" in node.operator for node in elsewhere)


def test_two_interpreters_on_one_delegate_have_a_state_each():
    delegate = cld.GpuDelegate()
    pairs = [(delegated(running_total(), delegate), cld.load(running_total())) for _ in range(2)]
    for call_index, inputs in enumerate(CALLS * 2):
        interpreter, oracle = pairs[call_index % 3 == 0]
        assert_close(run(interpreter, inputs), oracle.run(*inputs))
    state = weakref.ref(delegate._state())
    del pairs, interpreter
    gc.collect()
    assert state() is None
