"""The kernels that multiply chunks in local memory, in float and in half arithmetic."""

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.ops.definition import Target
from tests.layers import attend
from tests.ops.matmul.layers import grant, recording
from tests.ops.variants import sample
from tests.support import (
    assert_close,
    case,
    check,
    compile_case,
    noise,
    run_case,
    variants_of,
    weights,
)

PRECISIONS = pytest.mark.parametrize("precision", ["f32", "f16"])


@pytest.fixture(autouse=True)
def _half_arithmetic(monkeypatch):
    grant(monkeypatch, half_arithmetic=True)


@pytest.fixture
def any_registers(monkeypatch):
    """With `--target`, a vendor's rule may leave tiled attention no tiling."""
    monkeypatch.setattr(Target, "has_registers", lambda self, count: True)


def taking(share):
    """Returns a chooser for the tiling that lies at that share of the variant's list."""

    def choose(node, choices):
        own = [choice for choice in choices if choice.variant.name.endswith("tiled")] or choices
        return own[int(share * len(own))]

    return choose


def check_tiled(subject, precision, share):
    seen = []
    chooser = recording("HALF_SUMS", seen, taking(share))
    plan = check(subject, chooser, precision=precision, chaining=False)
    assert any(name.endswith("tiled") for name in variants_of(plan))
    assert any(seen) == (precision == "f16")


@PRECISIONS
@pytest.mark.parametrize(
    ("share", "channels", "window", "groups"),
    [(0.1, 259, 1, 1), (0.45, 40, 3, 1), (0.7, 72, 3, 2), (0.99, 520, 1, 1)],
)
def test_convolutions(precision, share, channels, window, groups):
    filters = 70 if groups == 1 else 72

    def describe(op, x):
        own = weights(filters, window, window, channels // groups)
        return op("LEAKY_RELU", op("CONV_2D", op("NEG", x), own, weights(filters)), alpha=0.5)

    check_tiled(case(describe, (2, 7, 11, channels)), precision, share)


@PRECISIONS
@pytest.mark.parametrize(
    ("share", "depth", "width", "keys_are_rows"),
    [(0.1, 64, 64, True), (0.6, 19, 70, True), (0.2, 74, 6, False), (0.9, 8, 33, False)],
)
def test_attention(any_registers, precision, share, depth, width, keys_are_rows):
    def describe(op, q, k, v, mask):
        q, k, v = (op("TANH", x) for x in (q, k, v))
        scores = op("ADD", op("BATCH_MATMUL", q, k, adj_y=keys_are_rows), mask)
        return op("BATCH_MATMUL", op("SOFTMAX", scores, beta=0.25), v)

    keys = (2, 141, depth) if keys_are_rows else (2, depth, 141)
    check_tiled(case(describe, (2, 45, depth), keys, (2, 141, width), (45, 141)), precision, share)


@pytest.mark.optimized
@PRECISIONS
@pytest.mark.parametrize(("keys", "beta"), [(5, 1.0), (200, 1.0), (130, 0.0)])
def test_two_teams_share_the_keys(any_registers, precision, keys, beta):
    """The first team's keys are hidden from some queries, and the second team's from others."""
    mask = np.zeros((7, keys), np.float32)
    if beta and keys > 128:
        mask[0, :64], mask[0, 128:], mask[1, 32:] = -np.inf, -np.inf, -np.inf

    def describe(op, q, k, v, mask):
        q, k, v = (op("TANH", x) for x in (q, k, v))
        scores = op("ADD", op("BATCH_MATMUL", q, k, adj_y=True), mask)
        return op("BATCH_MATMUL", op("SOFTMAX", scores, beta=beta), v)

    def choose(node, choices):
        own = (c for c in choices if c.variant.name == "attention_tiled")
        return next((c for c in own if c.candidate.tiling == (2, 4, 2)), choices[0])

    subject = case(describe, (1, 7, 16), (1, keys, 16), (1, keys, 12), mask)
    plan = check(subject, choose, precision=precision, chaining=False)
    assert "attention_tiled" in variants_of(plan)


@pytest.mark.parametrize(("query_scale", "key_scale"), [(250, 250), (1e-3, 1e-3)])
def test_scores_in_half_arithmetic_neither_overflow_nor_vanish(query_scale, key_scale):
    """Each query equals one key, and that key's score exceeds the others by about 30."""
    signs = np.sign(noise((1, 9, 64)))
    values = noise((1, 9, 4))

    def describe(op, q, k, v):
        scores = op("BATCH_MATMUL", op("NEG", q), op("NEG", k), adj_y=True)
        shares = op("SOFTMAX", scores, beta=0.5 / (query_scale * key_scale))
        return op("BATCH_MATMUL", shares, op("NEG", v))

    subject, seen = case(describe, query_scale * signs, key_scale * signs, values), []
    found, _ = run_case(
        subject, recording("HALF_SUMS", seen, taking(0)), precision="f16", chaining=False
    )
    assert any(seen)
    assert_close(found, [-values], 2e-3)


def test_an_infinite_last_value_is_not_multiplied_by_the_spare_keys():
    values = noise((1, 5, 4))
    values[0, -1, 0] = np.inf
    subject = case(attend, noise((1, 3, 8)), noise((1, 5, 8)), values)
    (found,), _ = run_case(subject, taking(0), chaining=False)
    assert np.isposinf(found[..., 0]).all()
    assert np.isfinite(found[..., 1:]).all()


def test_forcing_it_takes_a_launch_of_its_own_and_excludes_forced_chains(h100):
    subject = sample("tiled", 8)
    (step,) = compile_case(subject, conv_variant="tiled").steps
    assert (step.variant, step.target.chained) == ("tiled", False)
    with pytest.raises(cld.UnsupportedError, match="with these options"):
        compile_case(subject, conv_variant="tiled", chaining=True)
