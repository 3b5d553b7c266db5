"""Softmax, alone and inside attention, at the ends of float32's range."""

import numpy as np
import pytest

from tests.support import algorithms_of, case, check, noise

LOWEST = np.finfo(np.float32).min
STEPS = np.arange(7, dtype=np.float32)
ROWS = np.stack([1e6 + STEPS, -1e6 + STEPS, LOWEST + 0 * STEPS, 2e38 + 0 * STEPS, noise((7,))])


def softmax(x, beta):
    logits = beta * x.astype(np.float64)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("beta", [0.3, 2.0, 0.0, -30.0])
def test_beta_scales_the_distance_from_the_maximum(beta):
    def describe(op, x):
        return op("SOFTMAX", x, beta=beta)

    check(case(describe, ROWS, expected=lambda x: [softmax(x, beta)]))


@pytest.mark.parametrize("beta", [0.3, 2.0, 0.0, -30.0])
def test_beta_inside_attention(beta):
    def describe(op, queries, keys, values, mask):
        scores = op("ADD", op("BATCH_MATMUL", queries, keys, adj_y=True), mask)
        return op("BATCH_MATMUL", op("SOFTMAX", scores, beta=beta), values)

    inputs = np.zeros((1, 5, 4), np.float32), (1, 7, 4), (1, 7, 4), ROWS.clip(-3e38, 1e30)
    subject = case(describe, *inputs, expected=lambda q, k, v, mask: [softmax(mask, beta) @ v])
    assert algorithms_of(check(subject)) == ["attention"]
