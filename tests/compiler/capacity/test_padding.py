"""A padded graph gives LiteRT's answers at every length that it claims, whatever the padding."""

import itertools

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.compiler.capacity.layouts import Unprovable
from cl_delegate.compiler.capacity.padding import pad_graph
from cl_delegate.compiler.pipeline import compile_graph
from cl_delegate.runtime.plans.capacities import Capacity, Fit
from cl_delegate.runtime.plans.padded_run import PaddedRun
from cl_delegate.tflite.reader import read_network
from tests.compiler.capacity import samples
from tests.entrances import reference_of, run
from tests.support import TOLERANCE, assert_close, load_compiled, noise, weights

BATCH, LENGTH = ((0, 0),), ((0, 1),)


def compiled(graph, shapes=None, **options):
    shapes = shapes or [value.shape for value in graph.inputs]
    return compile_graph(graph, shapes, cld.cl.Environment.shared(), cld.Options(**options))


def padded_runner(model, largest, variables, **options):
    """Returns a function from an input to the results, or to None if its shape is not served."""
    graph, padding = pad_graph(read_network(model).graphs[0], [largest], variables)
    capacity = Capacity((largest,), variables, graph, padding)
    context = load_compiled(compiled(graph, **options))

    def run_padded(x, filler=np.nan):
        if (point := capacity.point_of((x.shape,))) is None:
            return None
        staging, fit = [np.full(largest, filler, x.dtype)], Fit(capacity, (x.shape,), point)
        return PaddedRun(cld.cl.Environment.shared(), context, staging, fit).run([x])

    return run_padded


def check_shapes(model, largest, variables, shapes, **options):
    """Returns the shapes that the padded plan serves."""
    run_padded, served = padded_runner(model, largest, variables, **options), []
    for shape in shapes:
        if (found := run_padded(x := noise(shape))) is not None:
            expected = run(reference_of(model), [x])
            assert_close(found, expected, TOLERANCE[options.get("precision", "f32")])
            for filler in (np.inf, -50.0, 50.0):
                assert_close(run_padded(x, filler), found, 0)
            served.append(shape)
    return served


@pytest.mark.slow
@pytest.mark.parametrize("describe", samples.PROVABLE)
def test_a_varying_length(describe):
    shapes = [(2, length, 4) for length in range(1, 12)]
    assert check_shapes(samples.model_of(describe), shapes[-1], (LENGTH,), shapes) == shapes


@pytest.mark.parametrize("describe", samples.PROVABLE)
def test_a_varying_batch_and_length(describe):
    shapes = list(itertools.product((1, 2, 3), range(1, 9), [4]))
    assert check_shapes(samples.model_of(describe), shapes[-1], (BATCH, LENGTH), shapes) == shapes


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"precision": "f16"}, {"fusion": False}, {"chaining": True}])
def test_attention_with_other_options(options):
    shapes, model = [(2, n, 4) for n in (1, 5, 33, 40)], samples.model_of(samples.attention)
    assert check_shapes(model, shapes[-1], (LENGTH,), shapes, **options) == shapes


@pytest.mark.parametrize("name", samples.PARTLY_PROVABLE)
def test_only_the_lengths_that_are_proved_are_served(name):
    (describe, lengths), shapes = samples.PARTLY_PROVABLE[name], [(2, n, 4) for n in range(14)]
    served = check_shapes(samples.model_of(describe), (2, 12, 4), (LENGTH,), shapes)
    assert [shape[1] for shape in served] == list(lengths)


@pytest.mark.parametrize("name", samples.UNPROVABLE)
def test_what_padding_would_change_is_refused(name):
    graph = read_network(samples.model_of(samples.UNPROVABLE[name])).graphs[0]
    with pytest.raises(Unprovable, match=r"^node "):
        pad_graph(graph, [(2, 12, 4)], [LENGTH])


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"conv_variant": "winograd"}])
def test_a_varying_height_and_width(options):
    def describe(op, x):
        x = op("CONV_2D", x, weights(32, 3, 3, 32), weights(32), padding="VALID")
        x = op("CONV_2D", x, weights(4, 3, 3, 32), weights(4), stride_w=2, stride_h=2)
        return op("AVERAGE_POOL_2D", x, filter_width=2, filter_height=3, stride_h=2)

    shapes = list(itertools.product([1], (3, 4, 7, 10), (3, 6, 9, 10), [32]))
    model = samples.model_of(describe, shapes[-1])
    assert check_shapes(model, shapes[-1], (LENGTH, ((0, 2),)), shapes, **options) == shapes


def test_an_index_beyond_the_real_length_gives_zero_and_a_real_nan_stays():
    def describe(op, x):
        return [op("GATHER", x, [1, 4], axis=1), op("SUM", x, [1]), op("ARG_MAX", x, 1)]

    model, x = samples.model_of(describe), noise((2, 3, 4))
    x[0, :, 0] = np.nan
    found = padded_runner(model, (2, 8, 4), (LENGTH,))(x, 7.0)
    assert_close(found, cld.load(samples.model_of(describe, x.shape)).run(x))
    assert not found[0][:, 1].any()


def test_an_operator_without_a_rule_may_read_what_does_not_vary():
    model = samples.model_of(lambda op, x: op("MATRIX_DIAG", op("SUM", x, [1])))
    assert check_shapes(model, (2, 8, 4), (LENGTH,), [(2, 3, 4)])


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_masks_add_no_stage_to_the_layers_of_a_transformer(shared, h100, precision):
    graph, shapes = (
        read_network(shared / "models/minilm_l6_dynrange.tflite").graphs[0],
        [(1, 64)] * 2,
    )
    exact = compiled(graph, shapes, precision=precision).plan()
    padded = compiled(pad_graph(graph, shapes, [((0, 1), (1, 1))])[0], precision=precision).plan()
    fused = [
        [o.variant for o in plan.operations if o.variant.startswith(("attention", "row_stat"))]
        for plan in (exact, padded)
    ]
    assert fused[0] == fused[1]
    assert sum(variant.startswith("attention") for variant in fused[1]) == 6
    assert len(padded.operations) <= len(exact.operations) + 2
