from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cl_delegate as cld
from cl_delegate.compiler.pipeline import compile_graph
from cl_delegate.compiler.select.selection import Tactics
from cl_delegate.diagnostics.model_check import preferring
from cl_delegate.tflite.reader import read_network
from tests.ops.matmul.layers import grant, recording
from tests.ops.strategies import images, paddings
from tests.support import case, check, check_drawn, noise, operators_of, weights


@settings(max_examples=3 * settings().max_examples)
@given(st.data(), images, paddings, st.tuples(*[st.integers(1, 9)] * 2), st.integers(0, 2))
def test_winograd(data, image, padding, slices, pad):
    inputs, filters = 4 * slices[0], 4 * slices[1]

    def describe(op, x):
        x = op("PAD", x, [[0, 0], [pad, 2], [2, pad], [0, 0]]) if pad or padding == "VALID" else x
        y = op("CONV_2D", x, weights(filters, 3, 3, inputs), weights(filters), padding=padding)
        return op("RELU", op("ADD", y, noise(y.shape)))

    plan = check_drawn(data, case(describe, (*image, inputs)), conv_variant="winograd")
    kernels = [name for name in operators_of(plan) if name != "COPY"]
    assert kernels == ["WINOGRAD_INPUT", "CONV_2D", "WINOGRAD_OUTPUT+ADD+RELU"]


def test_winograd_is_chosen_where_it_saves_time_and_costs_no_memory(environment):
    def is_chosen(channels, neighbour=1024, compact=False, tactics=None):
        def describe(op, x):
            w = weights(channels, 3, 3, channels)
            w = op("DEQUANTIZE", w.astype(np.float16)) if compact else w
            x = op("CONV_2D", x, weights(channels, 1, 1, neighbour), weights(channels))
            return op("CONV_2D", x, w, weights(channels))

        shape, builder = (32, 14, 14, neighbour), cld.ModelBuilder()
        graph = read_network(builder.build(describe(builder.op, builder.input(shape)))).graphs[0]
        options = cld.Options(vendor_kernels=False)
        steps = compile_graph(graph, [shape], environment, options, tactics=tactics).steps
        return steps[-1].variant == "winograd"

    assert is_chosen(256, neighbour=2048)
    assert not is_chosen(256, neighbour=2048, tactics=Tactics(winograd=False))
    assert not is_chosen(256, neighbour=2048, compact=True)
    assert not is_chosen(256) and not is_chosen(16)


def forms(subject, precision):
    """Checks the case. Returns whether its blocks are stored in half, and summed in half."""
    seen = []
    options = {"conv_variant": "winograd", "chaining": False, "precision": precision}
    plan = check(subject, recording("HALF_SUMS", seen, partial(preferring, "matmul")), **options)
    (blocks,) = (o for o in plan.operations if o.operators == ("WINOGRAD_INPUT",))
    return blocks.dtype == "float16", any(seen)


@pytest.mark.parametrize(
    ("precision", "channels", "after", "expected"),
    [
        ("f16", 260, "RELU", (True, True)),
        ("f16", 32, "RELU", (True, True)),
        ("f16", 12, "RELU", (False, False)),
        ("f16", 260, "L2_NORMALIZATION", (False, False)),
        ("f32_f16", 260, "RELU", (False, False)),
    ],
)
def test_it_is_rounded_only_where_the_layer_would_be_summed_in_half(
    monkeypatch, precision, channels, after, expected
):
    def describe(op, x):
        return op(after, op("CONV_2D", op("NEG", x), weights(20, 3, 3, channels), weights(20)))

    grant(monkeypatch, half_arithmetic=True)
    assert forms(case(describe, (2, 5, 7, channels)), precision) == expected


def test_transformed_inputs_do_not_overflow_half(monkeypatch):
    """Each input fits half, and the sum of two does not."""
    filters = np.zeros((4, 3, 3, 32), np.float32)
    filters[range(4), 1, 1, range(4)] = 0.5
    image = np.full((1, 6, 6, 32), 60_000, np.float32)
    grant(monkeypatch, half_arithmetic=True)
    subject = case(lambda op, x: op("CONV_2D", x, filters, np.zeros(4, np.float32)), image)
    assert forms(subject, "f16") == (True, True)
