"""Composites are matched by name, checked against their decomposition, and inlined."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cl_delegate.graph import element_order
from tests.compiler.composites.samples import SDPA, attention, composite_of
from tests.compiler.declines import declines_of
from tests.layers import rms_norm
from tests.support import algorithms_of, check, variants_of


@pytest.mark.parametrize(
    "sizes",
    [
        {},
        {"batch": 2, "heads": 6, "keys": 11},
        {"key_heads": 4},
        {"key_heads": 1, "queries": 1},
        *({"change": change} for change in ("cap", "adjoint", "no mask")),
    ],
    ids=str,
)
def test_the_attention_composite_is_one_kernel(sizes):
    subject = composite_of(*attention(**sizes))
    assert algorithms_of(check(subject)) == ["attention"]
    assert not declines_of(subject, "specialize")


@pytest.mark.parametrize("options", [{"precision": "f32_f16"}, {"fusion": False}], ids=str)
def test_the_rule_is_right_with_other_options(options):
    check(composite_of(*attention(batch=2, change="select")), **options)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("heads take turns", "takes the keys in another order"),
        ("keys reshaped", "takes the keys in another order"),
        ("queries reshaped", "takes the queries in another order"),
        ("values transposed", "takes the values in another order"),
        ("result reshaped", "gives the result in another order"),
        ("scaled values", "scales the values or the result"),
        ("huge scale", "too large or too small"),
        ("flat mask", "its ADD does not see the scores in the shape (1, 4, 5, 8)"),
        ("scale by channel", "a form that the rule does not know"),
        ("activation", "a form that the rule does not know"),
        ("logistic", "a form that the rule does not know"),
    ],
)
def test_the_decomposition_counts_and_not_the_name(change, reason):
    subject = composite_of(*attention(change=change))
    check(subject)
    declines = declines_of(subject, "specialize")
    assert declines.startswith(f"At node 0 (STABLEHLO_COMPOSITE): {SDPA} is inlined as it is")
    assert reason in declines


def test_only_a_known_name_selects_the_rule():
    subject = composite_of(*attention(), name="other.name")
    assert len(check(subject).operations) > 1 and not declines_of(subject, "specialize")


def test_the_norm_composite_is_one_kernel_without_a_rule():
    subject = composite_of(rms_norm, (3, 20), name="odml.rms_norm")
    assert variants_of(check(subject)) == ["row_statistics"]


@settings(max_examples=300)
@given(st.data(), st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=1, max_size=4))
def test_loops_give_the_order_that_numpy_does(data, shape):
    indices = np.arange(math.prod(shape)).reshape(shape)
    loops = element_order.merged([(indices.size, 1)])
    for step in data.draw(
        st.lists(st.sampled_from(["transpose", "repeat", "reshape"]), max_size=5)
    ):
        shape = indices.shape
        axes = data.draw(st.permutations(range(indices.ndim)))
        if step == "transpose":
            indices, loops = indices.transpose(axes), element_order.transposed(loops, shape, axes)
        elif step == "repeat":
            larger = (2, *(3 if size == 1 else size for size in shape))
            indices = np.broadcast_to(indices, larger)
            loops = element_order.broadcast(loops, shape, larger)
        else:
            indices = indices.reshape([shape[axis] for axis in axes])
    if loops is not None:
        visited = np.zeros(1, int)
        for count, step in loops:
            visited = (visited[:, None] + step * np.arange(count)).reshape(-1)
        np.testing.assert_array_equal(visited, indices.reshape(-1))
