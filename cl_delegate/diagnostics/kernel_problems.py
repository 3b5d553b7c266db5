"""Known answers for the kernels other than convolutions whose work items cooperate."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cl_delegate.diagnostics.language_samples import attention_model
from cl_delegate.diagnostics.problems import IMAGE, Array, Problem, noise
from cl_delegate.graph import StateSlot
from cl_delegate.graph.state import with_state
from cl_delegate.tflite.builder import ModelBuilder
from cl_delegate.tflite.reader import read_network


def _problem(
    shape: tuple[int, ...], describe: Callable[[Any, Any], Any], answer: Callable[[Array], Array]
) -> Problem:
    """The operator gets a computed tensor, since half precision stores only those in half."""
    builder, given = ModelBuilder(), noise(*shape).astype(np.float16).astype(np.float32)
    model = builder.build(describe(builder.op, builder.op("NEG", builder.input(shape))))
    wanted = np.asarray(answer(-given.astype(np.float64)))
    return model, given, wanted.astype(np.float32 if wanted.dtype.kind == "f" else np.int32)


def _softmax(x: Array) -> Array:
    exponentials = np.exp(x)
    return np.asarray(exponentials / exponentials.sum(-1, keepdims=True))


def _product() -> Problem:
    return _problem(
        (2, 72, 48),
        lambda op, x: op("BATCH_MATMUL", x, op("ABS", x), adj_y=True),
        lambda x: x @ abs(x).swapaxes(1, 2),
    )


def _attention() -> Problem:
    def describe(op: Any, x: Any) -> Any:
        scores = op("MUL", op("BATCH_MATMUL", x, op("ABS", x), adj_y=True), np.float32(0.25))
        return op("BATCH_MATMUL", op("SOFTMAX", scores), x)

    return _problem((2, 136, 64), describe, lambda x: _softmax(x @ abs(x).swapaxes(1, 2) / 4) @ x)


def _cached_attention(tokens: int) -> Problem:
    length, start = 96, 60
    graph = read_network(attention_model(tokens, length)).graphs[0]
    keys, values, x = noise(1, 1, length, 8), noise(1, 1, 8, length)[..., ::-1], noise(tokens, 8)
    is_seen = np.arange(length) <= start + np.arange(tokens)[:, None]
    mask = np.where(is_seen, 0, -1e4).astype(np.float32)
    starts = np.array([[0, 0, start, 0], [0, 0, 0, start]], np.int32)
    given = keys.copy(), values.copy(), x[None, None], mask, *starts
    keys[0, 0, start : start + tokens], values[0, 0, :, start : start + tokens] = x, x.T
    answer = _softmax(x.astype(np.float64) @ keys.swapaxes(2, 3) + mask) @ values.swapaxes(2, 3)
    in_place = with_state(graph, {0: StateSlot(0, 0), 1: StateSlot(1, 0)}, {0: 0, 1: 1})
    return in_place, given, answer.astype(np.float32)


def _matrix_vector() -> Problem:
    builder, given, steps = ModelBuilder(), noise(1, 256), np.round(7 * noise(44, 256))
    scales = (1 + noise(44, 8) / 2).astype(np.float16)
    weights = builder.blockwise_constant(steps.astype(np.int8), (1, 32), scales, bits=4)
    model = builder.build(builder.op("FULLY_CONNECTED", builder.input((1, 256)), weights, None))
    answer = given @ (steps * scales.astype(np.float64).repeat(32, axis=1)).T
    return model, given, answer.astype(np.float32)


def _excitation() -> Problem:
    narrow, wide = noise(6, IMAGE[3]), noise(IMAGE[3], 6)[::-1].copy()

    def describe(op: Any, x: Any) -> Any:
        means = op("MEAN", x, [1, 2], keep_dims=True)
        for weights in (narrow, wide):
            means = op("FULLY_CONNECTED", means, weights, None, keep_num_dims=True)
        return op("MUL", x, means)

    return _problem(
        IMAGE, describe, lambda x: x * (x.mean((1, 2), keepdims=True) @ (wide @ narrow).T)
    )


_ROWS = (3, 700)
_PRODUCTS = ("batch_matmul", "batch_direct", "batch_staged", "batch_mma", "batch_pipelined")

PROBLEMS: dict[str, Callable[[], Problem]] = {
    **dict.fromkeys(_PRODUCTS, _product),
    **dict.fromkeys(
        ("attention", "attention_tiled", "attention_mma", "attention_pipelined"), _attention
    ),
    "cached_attention": partial(_cached_attention, 12),
    "cached_attention_mma": partial(_cached_attention, 32),
    "merge_attention": partial(_cached_attention, 1),
    "matrix_vector": _matrix_vector,
    "excitation": _excitation,
    "row_statistics": partial(
        _problem,
        (40, 300),
        lambda op, x: op("L2_NORMALIZATION", x),
        lambda x: x / np.linalg.norm(x, axis=1, keepdims=True),
    ),
    "softmax": partial(_problem, _ROWS, lambda op, x: op("SOFTMAX", x), _softmax),
    "reduce": partial(_problem, _ROWS, lambda op, x: op("SUM", x, [1]), lambda x: x.sum(1)),
    "scan": partial(_problem, _ROWS, lambda op, x: op("CUMSUM", x, 1), lambda x: x.cumsum(1)),
    "arg_extreme": partial(
        _problem,
        _ROWS,
        lambda op, x: op("ARG_MAX", x, 1, output_type="INT32"),
        lambda x: x.argmax(1),
    ),
    "sort_runs": partial(
        _problem, _ROWS, lambda op, x: op("TOPK_V2", x, 9)[0], lambda x: -np.sort(-x)[:, :9]
    ),
    "fft_rows": partial(
        _problem,
        (4, 128),
        lambda op, x: op("COMPLEX_ABS", op("RFFT2D", x, [4, 128])),
        lambda x: abs(np.fft.rfft2(x)),
    ),
}


def problem_of(variant: str) -> Problem:
    """Unlike the entries of PROBLEMS, a call of this can be sent to another process."""
    return PROBLEMS[variant]()
