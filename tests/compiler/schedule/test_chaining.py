import collections
import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given, settings

import cl_delegate as cld
from cl_delegate.codegen import chain
from cl_delegate.codegen.chain_table import Table
from cl_delegate.compiler import pipeline
from cl_delegate.compiler.emission import emit_plan
from cl_delegate.compiler.schedule import scheduling
from cl_delegate.compiler.schedule.scheduling import LaunchPlan
from cl_delegate.compiler.select import selection
from cl_delegate.runtime import faults
from tests.compiler.random_graphs import random_graphs
from tests.layers import TWO_LAYERS
from tests.support import assert_close, case, check, compile_case, load_compiled, run_case, weights


@pytest.mark.parametrize("precision", ["f32", "f32_f16"])
@pytest.mark.parametrize(("variant", "storage"), [(None, None), ("matmul", "BUFFER")])
def test_two_layers_in_one_launch_equal_two_launches(environment, variant, storage, precision):
    """The same bodies in both wrappers, so they are equal bit for bit."""
    options = {
        "storage": storage,
        "precision": precision,
        "conv_variant": variant,
        "bake_sizes": True,
    }
    compiled = compile_case(TWO_LAYERS, chaining=True, **options)
    separate = [LaunchPlan([step], [()]) for step in compiled.steps]
    together, apart = (
        load_compiled(plan) for plan in (compiled, dataclasses.replace(compiled, launches=separate))
    )
    assert (together.summary.launches, apart.summary.launches) == (1, 4 if storage else 2)
    for scale in range(1, 20):  # The counters must be ready again after each launch.
        x = TWO_LAYERS.inputs[0] * scale
        np.testing.assert_array_equal(together.run([x])[0], apart.run([x])[0])


@given(random_graphs())
def test_chained_graphs_equal_the_oracle(subject):
    assert_close(run_case(subject, chaining=True)[0], subject.oracle())


@settings(max_examples=100)
@given(random_graphs(8, 20))
def test_steps_that_share_memory_are_ordered(subject):
    compiled = compile_case(subject, chaining=True)
    places = compiled.memory.places
    for launch in compiled.launches:
        before = []
        for waits in launch.waits:
            before.append(set(waits).union(*(before[earlier] for earlier in waits)))
        for (i, first), (j, second) in itertools.combinations(enumerate(launch.steps), 2):
            pairs = [
                *itertools.product(first.writes.values(), second.values),
                *itertools.product(first.values, second.writes.values()),
            ]
            if any(a in places and b in places and places[a].overlaps(places[b]) for a, b in pairs):
                assert i in before[j]


def test_a_wait_that_times_out_is_an_error(environment, monkeypatch):
    def one_task_too_many(records):
        return Table([r._replace(waits=[(s, tasks + 1) for s, tasks in r.waits]) for r in records])

    cld.load(TWO_LAYERS.model, chaining=True)  # Passes the self-test first.
    monkeypatch.setattr(chain, "Table", one_task_too_many)
    monkeypatch.setattr(chain, "GPU_TIMEOUT_POLLS", 100)
    monkeypatch.setattr(chain, "CPU_TIMEOUT_POLLS", 100)
    monkeypatch.setattr(faults, "_words", {})
    model = cld.load(TWO_LAYERS.model, chaining=True)
    with pytest.raises(cld.DeviceError, match="chaining=False"):
        model.run(*TWO_LAYERS.inputs)
    (resident,) = model.run(*TWO_LAYERS.inputs, keep_on_gpu=True)
    after = cld.load(case(lambda op, x: op("RELU", x), resident.shape).model)
    for use in (resident.numpy, cld.synchronize, lambda: after.run(resident)):
        with pytest.raises(cld.DeviceError, match="chaining=False"):
            use()


def test_chaining_is_honoured_or_refused(monkeypatch):
    for conflict in ({"storage": "TEXTURE_2D"}, {"bake_sizes": False}):
        with pytest.raises(cld.InputError, match="chaining=True needs"):
            cld.load(TWO_LAYERS.model, chaining=True, **conflict)
    monkeypatch.setattr(pipeline, "chaining_works", lambda *arguments: False)
    assert cld.load(TWO_LAYERS.model).plan.launches == 2
    with pytest.raises(cld.DeviceError, match="self-test"):
        cld.load(TWO_LAYERS.model, chaining=True)


def test_a_stage_that_waits_for_several(environment):
    """The work group waits before it calls the stage's function, and again inside it."""

    def describe(op, x):
        heads = [op("CONV_2D", x, weights(8, 1, 1, 64, seed=i), weights(8)) for i in range(3)]
        sums = op("CONV_2D", heads[0], weights(8, 1, 1, 8), weights(8))
        return [op("ADD", op("MUL", sums, heads[1]), heads[2]), *heads]

    subject = case(describe, (1, 19, 19, 64))
    assert max(map(len, compile_case(subject, chaining=True).launches[0].waits)) == 3
    check(subject, chaining=True, precision="f32_f16")


@pytest.mark.parametrize(
    ("limit", "size", "distinct", "lengths"),
    [
        ("_MAX_BODIES", 4, True, [3, 3]),
        ("_MAX_BODIES", 4, False, [6]),
        ("_MAX_INSTRUCTIONS", 250, True, [2, 2, 2]),
    ],
)
def test_a_chain_that_is_slow_to_build_is_cut(monkeypatch, limit, size, distinct, lengths):
    def describe(op, x):
        for _ in range(6):
            padding = "VALID" if distinct else "SAME"
            x = op("MAX_POOL_2D", x, filter_width=2, filter_height=2, padding=padding)
        return x

    monkeypatch.setattr(scheduling, limit, size)
    plan = check(case(describe, (1, 9, 9, 4)), chaining=True)
    assert list(collections.Counter(o.launch for o in plan.operations).values()) == lengths


def repeated_layers(count):
    def describe(op, x):
        for seed in range(count):
            y = op("FULLY_CONNECTED", x, weights(8, 8, seed=seed), weights(8, seed=seed))
            x = op("SOFTMAX", y)
        return x

    return case(describe, (5, 8))


def test_equal_layers_add_records_and_no_code(environment):
    def launch(layers):
        compiled = compile_case(repeated_layers(layers), chaining=True)
        (only,) = emit_plan(compiled, environment.device).launches
        return only

    short, long = launch(140), launch(150)
    assert long.operation_count == 300
    assert long.program.source.count("DEFINE_BODY(body_") == 2
    assert len(long.program.source.splitlines()) == len(short.program.source.splitlines())
    assert check(repeated_layers(150), chaining=True).launches == 1


def test_buffers_are_limited_only_by_the_device(pretend):
    def describe(op, x, *terms):
        for term in terms:
            x = op("SOFTMAX", op("ADD", x, term))
        return x

    subject = case(describe, *[(3, 4)] * 80)
    check(subject, chaining=True)
    pretend(max_parameter_size=4096)
    assert len(compile_case(subject, chaining=True).launches) == 1
    pretend(max_parameter_size=1024)
    assert len(compile_case(subject, chaining=True).launches) == 2


def test_long_steps_leave_a_chain_only_together(h100, monkeypatch):
    """One gains less from a launch of its own than it costs to start the chain again."""
    choices_for = selection.Selector._choices_for

    def with_set_times(self, node, target):
        cycles = 30_000 - 5_000 * (not target.chained) if node.op == "SOFTMAX" else 3_000
        choice = choices_for(self, node, target)[0]
        return [choice._replace(candidate=dataclasses.replace(choice.candidate, cycles=cycles))]

    def launches(long_steps):
        def describe(op, x):
            for name in ["MAX_POOL_2D", *["SOFTMAX"] * long_steps, "MAX_POOL_2D"]:
                x = op(
                    name, x, **({"filter_width": 2, "filter_height": 2} if "POOL" in name else {})
                )
            return x

        return len(compile_case(case(describe, (1, 4, 4, 8))).launches)

    monkeypatch.setattr(selection.Selector, "_choices_for", with_set_times)
    assert [launches(1), launches(2), launches(3)] == [1, 1, 5]
