import _thread
import threading

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.compiler.composites.inlining import MAX_NESTING
from cl_delegate.tflite.reader import read_network
from tests.compiler.composites.samples import body_of, composite_model
from tests.entrances import check_calls, declined_operators, delegated, litert, run
from tests.support import assert_close, noise, weights
from tests.tflite.editing import edited

COUNTER = ((), np.int32)


def loop(step, shape):
    """Takes a number of iterations and a tensor."""
    b = cld.ModelBuilder()
    test = body_of(b, lambda op, n, x: op("GREATER", n, 0), COUNTER, shape)
    body = body_of(b, lambda op, n, x: [op("SUB", n, 1), step(op, x)], COUNTER, shape)
    inputs = b.input(*COUNTER), b.input(shape)
    _, y = b.op("WHILE", *inputs, cond_subgraph_index=test, body_subgraph_index=body)
    return b.build(b.op("ADD", y, y))


def branches(first, second, op="IF"):
    b = cld.ModelBuilder()
    one, other = (body_of(b, describe, (2, 5)) for describe in (first, second))
    if op == "IF":
        choice, options = (
            b.input((), bool),
            {"then_subgraph_index": one, "else_subgraph_index": other},
        )
    else:
        choice, options = b.input(*COUNTER), {"branch_subgraph_indices": [one, other]}
    return b.build(b.op("NEG", b.op(op, choice, b.op("TANH", b.input((2, 5))), **options)))


def test_while():
    model = loop(lambda op, x: op("TANH", op("FULLY_CONNECTED", x, weights(5, 5), None)), (2, 5))
    report = check_calls(model, [[np.int32(n), noise((2, 5), seed=n)] for n in (0, 1, 7)])
    assert declined_operators(report) == ["WHILE"] and len(report.claimed) == 5


def test_a_loop_whose_tensor_grows():
    model = loop(lambda op, x: op("CONCATENATION", x, op("SIN", x)), (None, 3))
    check_calls(model, [[np.int32(n), noise((1, 3), seed=n)] for n in (3, 0, 2)])


@pytest.mark.parametrize(
    "second",
    [lambda op, x: x, lambda op, x: op("SUM", x, [0], keep_dims=True)],
    ids=["same", "less"],
)
def test_if(second):
    model = branches(lambda op, x: op("EXP", x), second)
    calls = [[np.bool_(call_index % 2), noise((2, 5), seed=call_index)] for call_index in range(3)]
    assert declined_operators(check_calls(model, calls)) == ["IF"]


def test_case_takes_the_last_branch_for_any_other_index():
    model = branches(lambda op, x: op("EXP", x), lambda op, x: op("SIN", x), "STABLEHLO_CASE")
    calls = [[np.int32(index), noise((2, 5))] for index in (0, 1, 2, -1)]
    check_calls(model, calls, oracle=litert.Interpreter(model_content=model))


def test_composites_are_inlined_and_fuse():
    model = composite_model(1)
    check_calls(model, [[noise((2, 5))]], oracle=litert.Interpreter(model_content=model))
    (operation,) = cld.load(model).plan.operations
    assert (operation.operators, operation.nodes) == (("SIN", "MUL") * 4, (0, 1))


def test_endless_inlining_and_nesting_are_refused(monkeypatch):
    monkeypatch.setattr("cl_delegate.compiler.composites.inlining.MAX_INLINED_NODES", 1000)
    with pytest.raises(cld.ModelError, match="over 1000 nodes"):
        cld.load(composite_model(12))
    cld.load(composite_model(MAX_NESTING - 1, width=1))
    with pytest.raises(cld.ModelError, match="over 32 deep"):
        cld.load(composite_model(MAX_NESTING, width=1))


@pytest.mark.parametrize(
    ("index", "cause"), [(0, "in a circle"), (9, "the model lacks"), (1, "other outputs")]
)
def test_a_wrong_callee_is_named(index, cause):
    def redirect(model, main):
        main.operators[0].builtinOptions.bodySubgraphIndex = index

    with pytest.raises(cld.ModelError, match=cause):
        cld.load(edited(loop(lambda op, x: x, (3,)), redirect))


def test_what_a_branch_lacks_is_listed_at_load():
    network = read_network(branches(lambda op, x: op("EXP", x), lambda op, x: op("SIN", x)))
    network.graphs[2].nodes[0].op = "SKIP_GRAM"
    with pytest.raises(cld.UnsupportedError, match=r"node 0 of subgraph 2 \(SKIP_GRAM\)"):
        cld.Model(network, cld.Options())


@pytest.mark.parametrize("entrance", ["load", "delegate"])
def test_ctrl_c_stops_an_endless_loop(entrance):
    model, x = loop(lambda op, x: op("NEG", x), (3,)), noise((3,))
    interpreter, loaded = delegated(model, cld.GpuDelegate()), cld.load(model)

    def iterate(count):
        inputs = [np.int32(count), x]
        return loaded.run(*inputs) if entrance == "load" else run(interpreter, inputs)

    iterate(1)
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises((KeyboardInterrupt, RuntimeError)) as raised:
        iterate(2**31 - 1)
    assert "KeyboardInterrupt" in repr(raised.value)
    assert_close(iterate(3), [-2 * x])


def test_a_result_never_shares_memory_with_an_input():
    b = cld.ModelBuilder()
    same = body_of(b, lambda op, x: x, (3,))
    choice, x = b.input((), bool), b.input((3,))
    model = cld.load(
        b.build(b.op("IF", choice, x, then_subgraph_index=same, else_subgraph_index=same))
    )
    array = noise((3,))
    assert not np.shares_memory(model.run(np.True_, array)[0], array)
    given = cld.tensor(array)
    (result,) = model.run(np.True_, given, keep_on_gpu=True)
    given.release()
    assert_close([result.numpy()], [array])
