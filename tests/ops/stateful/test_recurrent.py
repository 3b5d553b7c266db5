import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cl_delegate as cld
from cl_delegate.compiler.select.selection import cheapest
from cl_delegate.ops.stateful.int16_functions import logistic_table, tanh_table
from cl_delegate.tflite.reader import read_network
from tests.entrances import check_calls, delegated, reference_of, run
from tests.ops.stateful.samples import SEQUENCE, Lstm, calls_of, first_lstm_call, scale
from tests.support import assert_close, check, compile_case, noise, weights

activations = st.sampled_from(["TANH", "TANH", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"])
sizes = st.sampled_from([1, 3, 4, 9, 40])
storages = st.sampled_from([None, None, None, "TEXTURE_2D"])


def lstms(**fixed):
    drawn = {"inputs": sizes, "cells": sizes, "projected": st.sampled_from([0, 0, 2, 11])}
    drawn |= dict.fromkeys(("coupled", "peepholes", "normalized"), st.booleans())
    return st.builds(Lstm, **drawn | {name: st.just(value) for name, value in fixed.items()})


def check_layer(model, **options):
    assert not check_calls(model, calls_of(model), **options).declined


@given(
    lstms(),
    activations.filter(lambda name: name != "NONE"),
    st.booleans(),
    st.sampled_from([0, 0.4]),
    storages,
)
def test_lstm_sequence(lstm, activation, time_major, clip, storage):
    options = {"cell_clip": 2 * clip, "proj_clip": clip, "time_major": time_major}
    model = lstm.model(SEQUENCE, (3, 2), fused_activation_function=activation, **options)
    check_layer(model, storage=storage)


def test_an_lstm_without_an_activation_follows_its_definition():
    """LiteRT is no oracle here: it leaves the candidate in the scratch where the cell should be."""
    model = Lstm().model(SEQUENCE, (3, 4), fused_activation_function="NONE", time_major=False)
    (node,), x = read_network(model).graphs[0].nodes, noise((3, 4, 5))
    state, cell, states = np.zeros((3, 6)), 0, []
    for step in x.swapaxes(0, 1):
        sums = [
            step @ node.constant(1 + i).T + state @ node.constant(5 + i).T + node.constant(12 + i)
            for i in range(4)
        ]
        opening, keeping, _, showing = (1 / (1 + np.exp(-total)) for total in sums)
        cell = keeping * cell + opening * sums[2]
        states.append(state := showing * cell)
    assert_close(cld.load(model).run(x), [np.stack(states, 1).astype(np.float32)])


@pytest.mark.parametrize(
    "lstm",
    [Lstm(projected=3, normalized=True), Lstm(cells=150, peepholes=True)],
    ids=["small", "large"],
)
def test_lstm_step(lstm):
    check_layer(lstm.model("LSTM", (2,)))


@pytest.mark.parametrize("lstm", [Lstm(5, 13, peepholes=True), Lstm(5, 6, 37, coupled=True)])
def test_work_items_share_the_recurrent_product(lstm):
    shared = []

    def choose(node, choices):
        if node.op == "RECURRENCE":
            shared.append(choices[-1].candidate.tiling.parts)
            return choices[-1]
        return cheapest(node, choices)

    check(first_lstm_call(lstm), choose)
    assert shared


@pytest.mark.parametrize("kind", ["float", "integer"])
def test_two_layers_in_one_chain(kind):
    lstm = Lstm(6, 6, peepholes=True, normalized=True, kind=kind)
    check_layer(lstm.model(SEQUENCE, (2, 3), layers=2), chaining=True)


@pytest.mark.parametrize(("steps", "is_chained"), [(10, True), (100_000, False)])
def test_a_long_loop_gets_a_launch_of_its_own(h100, steps, is_chained):
    compiled = compile_case(first_lstm_call(Lstm(), steps))
    (loop,) = (step for step in compiled.steps if step.variant == "recurrence")
    assert loop.target.chained == is_chained


def test_diagonal_lstm():
    check_layer(Lstm(diagonal=True).model(SEQUENCE, (2, 3), diagonal_recurrent_tensors=True))


def test_dynamic_range_lstm():
    model, oracle = (
        Lstm(projected=3, peepholes=True, kind=kind).model(SEQUENCE, (2, 3))
        for kind in ("hybrid", "dequantized")
    )
    check_layer(model, oracle=oracle)


@given(lstms(kind="integer"), st.sampled_from(["LSTM", SEQUENCE]), st.sampled_from([0, 0.4]))
def test_integer_lstm_is_exact(lstm, op, clip):
    if lstm.projected:  # LiteRT's peepholes then cover as many cells as there are outputs.
        lstm = dataclasses.replace(lstm, projected=lstm.cells if lstm.peepholes else lstm.projected)
    leading = (2,) if op == "LSTM" else (2, 7)
    check_layer(lstm.model(op, leading, cell_clip=2 * clip, proj_clip=clip))


@pytest.mark.parametrize("normalized", [False, True])
def test_rare_roundings_of_the_integer_cell(normalized):
    """One rounding in 100,000 is a tie, and only the 16-bit cell shows most of them."""
    lstm = Lstm(cells=22, peepholes=True, normalized=normalized, kind="integer")
    model = lstm.model(SEQUENCE, (20_000, 3))
    cell = [i for i, v in enumerate(read_network(model).graphs[0].tensors) if v.is_variable][1]
    interpreters = cld.Interpreter(model_content=model), reference_of(model)
    assert_close(*([*run(i, calls_of(model, 1)[0]), i.get_tensor(cell)] for i in interpreters))


def test_the_tables_follow_their_functions():
    x = np.arange(-32768, 32768) / 32768
    assert np.abs(logistic_table() / 32768 - 1 / (1 + np.exp(-8 * x))).max() < 4e-4
    for bits in range(7):
        assert np.abs(tanh_table(bits) / 32768 - np.tanh(x * 2**bits)).max() < 6e-4


@pytest.mark.parametrize("variables", [False, True])
def test_basic_lstm(variables):
    b = cld.ModelBuilder()
    state, cell = ((b.variable if variables else b.input)((2, 3)) for _ in range(2))
    options = {"kernel_type": "BASIC", "fused_activation_function": "TANH"}
    outputs = b.op("LSTM", b.input((2, 5)), state, weights(12, 8), weights(12), cell, **options)
    check_layer(b.build(outputs))


@given(
    lstms(normalized=False), st.booleans(), st.booleans(), st.sampled_from([None, "crossed", "own"])
)
def test_bidirectional_lstm(lstm, time_major, merge, second):
    def model(merge_outputs):
        maker, b, batch = dataclasses.replace(lstm), cld.ModelBuilder(), 2 if time_major else 3
        x, other = b.input((3, 2, lstm.inputs)), second and b.input((3, 2, lstm.inputs))
        crossed = [w for _ in range(2) for w in maker.gates(b, (lstm.cells, lstm.inputs))]
        states = *maker.states(b, batch), *maker.states(b, batch)
        outputs = b.op(
            "BIDIRECTIONAL_SEQUENCE_LSTM",
            *(x, *maker.tensors(b), *maker.tensors(b), *states, other),
            *(crossed if second == "crossed" else [None] * 8),
            fused_activation_function="TANH",
            time_major=time_major,
            merge_outputs=merge_outputs,
        )
        return b.build(
            b.op("CONCATENATION", *outputs, axis=2) if merge and not merge_outputs else outputs
        )

    # Merged and batch-major, LiteRT steps through its state by the merged width, and leaves it.
    check_layer(model(merge), oracle=model(merge and time_major))


def rnn_tensors(b, batch, units, seed):
    matrices = weights(units, 5, seed=seed), weights(units, units, seed=seed + 1)
    return *matrices, weights(units, seed=seed), b.variable((batch, units))


@given(sizes, activations, st.sampled_from([None, False, True]), storages)
def test_rnn(units, activation, time_major, storage):
    b = cld.ModelBuilder()
    if time_major is None:
        op, x, options = "RNN", b.input((3, 5)), {}
    else:
        op, x, options = (
            "UNIDIRECTIONAL_SEQUENCE_RNN",
            b.input((3, 2, 5)),
            {"time_major": time_major},
        )
    tensors = rnn_tensors(b, 2 if time_major else 3, units, 1)
    check_layer(
        b.build(b.op(op, x, *tensors, fused_activation_function=activation, **options)),
        storage=storage,
    )


@given(sizes, st.booleans(), st.booleans(), st.sampled_from([None, "crossed", "own"]))
def test_bidirectional_rnn(units, time_major, merge, second):
    time_major |= second == "own"
    b, batch = cld.ModelBuilder(), 2 if time_major else 3
    x, other = b.input((3, 2, 5)), second and b.input((3, 2, 5))
    outputs = b.op(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        *(x, *rnn_tensors(b, batch, units, 1), *rnn_tensors(b, batch, 3, 5), other),
        *((weights(units, 5), weights(3, 5)) if second == "crossed" else (None, None)),
        fused_activation_function="RELU",
        time_major=time_major,
        merge_outputs=merge,
    )
    check_layer(b.build(outputs))


@given(sizes, st.integers(1, 3), st.integers(1, 4), activations, st.booleans(), st.booleans())
def test_svdf(units, rank, memory, activation, has_bias, integer):
    b, filters, maker = (
        cld.ModelBuilder(),
        units * rank,
        Lstm(kind="integer" if integer else "float"),
    )
    tensors = [
        maker.tensor(b, (filters, 7)),
        maker.tensor(b, (filters, memory), np.int16, 1e-3),
        maker.tensor(b, (units,), np.int32, 1e-5) if has_bias else None,
    ]
    options = {"fused_activation_function": "RELU" if integer else activation, "rank": rank}
    if integer:
        x = b.input((2, 7), np.int8, quantization=scale(0.02, 5))
        state = b.variable((2, filters * memory), np.int16, quantization=scale(4e-4))
        options["result_quantization"] = scale(0.05, -9)
    else:
        x, state = b.input((2, 7)), b.variable((2, filters * memory))
    model = b.build(b.op("SVDF", x, *tensors, state, **options))
    assert not check_calls(model, calls_of(model, 5)).declined


def test_reset_all_variables_and_two_interpreters_on_one_delegate():
    model, delegate = Lstm().model(SEQUENCE, (2, 3)), cld.GpuDelegate()
    ours = [
        delegated(model, delegate),
        delegated(model, delegate),
        cld.Interpreter(model_content=model),
    ]
    oracles = [reference_of(model) for _ in ours]
    for call_index, inputs in enumerate(calls_of(model, 5)):
        for number, pair in enumerate(zip(ours, oracles, strict=True)):
            for interpreter in pair * (call_index == 1 + number):
                interpreter.reset_all_variables()
            assert_close(*(run(interpreter, inputs) for interpreter in pair))


def test_an_interpreter_reads_and_sets_a_variable_tensor():
    model = Lstm().model(SEQUENCE, (2, 3))
    index = [value.is_variable for value in read_network(model).graphs[0].tensors].index(True)
    results = []
    for interpreter in (cld.Interpreter(model_content=model), reference_of(model)):
        interpreter.allocate_tensors()
        interpreter.set_tensor(index, noise((2, 6)))
        results.append([*run(interpreter, calls_of(model)[0]), interpreter.get_tensor(index)])
    assert_close(*results)


@pytest.mark.parametrize(
    ("position", "cause"),
    [(2, "input weights"), (6, "recurrent weights"), (13, "biases"), (19, "variable")],
)
def test_a_missing_tensor_is_named(position, cause):
    network = read_network(Lstm().model(SEQUENCE, (2, 3)))
    network.graphs[0].nodes[0].inputs[position] = None
    with pytest.raises(cld.ModelError, match=cause):
        cld.Model(network, cld.Options())
