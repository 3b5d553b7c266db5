"""A model whose only calls are composites runs as one plan, through every entrance."""

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.runtime import staged_run
from cl_delegate.runtime.plans import plan_cache
from tests.compiler.composites.samples import attention, body_of, composite_model, composite_of
from tests.entrances import check_calls, declined_operators, delegated, litert, run
from tests.runtime.variables import SHAPE, assign, initialized, read
from tests.support import algorithms_of, assert_close, noise


@pytest.fixture
def no_stages(monkeypatch):
    monkeypatch.setattr(staged_run, "StagedGraph", None)


def call(op, index, *operands, name="any.name"):
    return op("STABLEHLO_COMPOSITE", *operands, name=name, decomposition_subgraph_index=index)


def check_beside_litert(model, *calls):
    return check_calls(model, calls, oracle=litert.Interpreter(model_content=model))


def test_nested_composites_are_one_plan_and_are_claimed(no_stages):
    report = check_beside_litert(composite_model(2), [noise((2, 5))])
    assert not report.declined


def test_the_attention_rule_applies_through_every_entrance(no_stages, tmp_path):
    subject = composite_of(*attention())
    assert algorithms_of(cld.load(subject.model).plan) == ["attention"]
    (path := tmp_path / "model.tflite").write_bytes(subject.model)
    delegate = cld.GpuDelegate()
    for interpreter in (
        cld.Interpreter(model_path=path),
        litert.Interpreter(model_path=str(path), experimental_delegates=[delegate]),
    ):
        assert_close(run(interpreter, subject.inputs), subject.expected)
    assert not delegate.report.declined


def test_the_second_load_restores_the_plan(monkeypatch, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(composite_model(1))
    x, options = noise((2, 5)), {"cache_dir": tmp_path / "cache", "store_plans": True}
    expected = cld.load(path, **options).run(x)
    monkeypatch.setattr(plan_cache, "PlanCache", None)
    assert_close(cld.load(path, **options).run(x), expected, tolerance=0)


def test_results_that_are_inputs_constants_or_listed_twice(no_stages):
    def describe(op, x, scalar):
        y = op("SIN", x)
        return [x, y, y, op("ADD", [1.0], [2.0]), scalar]

    b = cld.ModelBuilder()
    results = call(b.op, body_of(b, describe, (3,), ()), b.input((3,)), b.input(()))
    x, scalar = noise((3,)), noise(())
    outputs = cld.load(b.build([b.op("NEG", y) for y in results])).run(x, scalar)
    assert_close(outputs, [-x, -np.sin(x), -np.sin(x), np.float32([-3]), np.asarray(-scalar)])


@pytest.mark.parametrize("name", ["any.name", "odml.scaled_dot_product_attention"])
def test_a_size_in_a_decomposition_may_come_from_an_input(name):
    def describe(op, x, shape):
        return op("SIN", op("RESHAPE", x, shape, result_shape=[None, None]))

    b, sizes = cld.ModelBuilder(), ((2,), np.int32)
    index = body_of(b, describe, (6,), sizes)
    model = cld.load(b.build(call(b.op, index, b.input((6,)), b.input(*sizes), name=name)))
    x = noise((6,))
    for shape in ([2, 3], [6, 1]):
        assert_close(model.run(x, np.int32(shape)), [np.sin(x).reshape(shape)])


def test_the_rule_applies_in_a_branch():
    describe, *shapes = attention()
    b = cld.ModelBuilder()
    body = body_of(b, describe, *shapes)
    name = "odml.scaled_dot_product_attention"
    branch = body_of(b, lambda op, *inputs: call(op, body, *inputs, name=name), *shapes)
    inputs = [b.input((), bool), *map(b.input, shapes)]
    model = cld.load(
        b.build(b.op("IF", *inputs, then_subgraph_index=branch, else_subgraph_index=branch))
    )
    subject = composite_of(describe, *shapes)
    assert algorithms_of(model.plan) == ["attention"]
    assert_close(model.run(np.True_, *subject.inputs), subject.expected)


def test_a_composite_with_a_branch_in_it_is_left_to_litert():
    b = cld.ModelBuilder()
    sine, cosine = (body_of(b, lambda op, x, f=f: op(f, x), (3,)) for f in ("SIN", "COS"))

    def describe(op, choice, x):
        return op("IF", choice, x, then_subgraph_index=sine, else_subgraph_index=cosine)

    index = body_of(b, describe, ((1,), bool), (3,))
    model = b.build(call(b.op, index, b.input((1,), bool), b.input((3,))))
    report = check_beside_litert(model, *([np.array([on]), noise((3,))] for on in (True, False)))
    assert declined_operators(report) == ["IF", "STABLEHLO_COMPOSITE"]


def test_two_calls_of_a_composite_change_one_variable():
    b = initialized()
    body = b.subgraph()
    handle, x = body.handle(), body.input(SHAPE)
    before = read(body, handle)
    assign(body, body.op("ADD", before, x), handle)
    index, y = body.finish(before), b.input(SHAPE)
    total = b.op("VAR_HANDLE", shared_name="total")
    model = cld.load(b.build([call(b.op, index, total, y) for _ in range(2)]))
    step = noise(SHAPE)
    for added in (0, 2):
        assert_close(model.run(step), [1 + added * step, 1 + (added + 1) * step])


def test_an_operator_is_excluded_inside_a_composite_too():
    model, x = composite_model(1), noise((2, 5))
    delegate = cld.GpuDelegate(exclude_operators=["SIN"])
    assert_close(run(delegated(model, delegate), [x]), cld.load(model).run(x))
    assert "STABLEHLO_COMPOSITE" not in {node.operator for node in delegate.report.claimed}
    assert "SIN" in declined_operators(delegate.report)
