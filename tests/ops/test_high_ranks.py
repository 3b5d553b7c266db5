"""Ranks 7 and 8. numpy is the oracle, since LiteRT stops lower for many operators."""

import numpy as np
import pytest

import cl_delegate as cld
from tests.entrances import CONFIGURATIONS, check_every_entrance
from tests.support import case, check, noise

SHAPES = [(2, 3, 2, 2, 3, 2, 5), (3, 2, 2, 3, 2, 2, 2, 3)]


def alternating(x, first):
    return [size if axis % 2 == first else 1 for axis, size in enumerate(x.shape)]


def coordinates(x):
    return np.int32([np.unravel_index(i, x.shape) for i in (0, 77, x.size - 1, x.size // 2)])


def updated(x, start):
    result, update = x.copy(), noise([size - 1 for size in x.shape])
    result[(slice(1, None),) * x.ndim] = update
    return (update, start), result


def scattered(x):
    result = np.zeros_like(x)
    result[tuple(coordinates(x).T)] = [1, 2, 3, 4]
    return result


def cases(x):
    """For each operator: its further operands, its options, and its result."""
    rank, order = x.ndim, [*range(x.ndim - 1, 1, -1), 0, 1]
    ones, amounts = [1] * rank, [[axis % 2, 1 - axis % 2] for axis in range(rank)]
    other, even = noise(alternating(x, 0), seed=1), tuple(range(0, rank, 2))
    inner, repeats = [size - 1 for size in x.shape], [1 + axis % 2 for axis in range(rank)]
    softmax = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    return {
        "TRANSPOSE": ([order], {}, x.transpose(order)),
        "PAD": ([amounts], {}, np.pad(x, amounts)),
        "MIRROR_PAD": ([amounts], {}, np.pad(x, amounts, "reflect")),
        "SLICE": ([ones, inner], {}, x[(slice(1, None),) * rank]),
        "STRIDED_SLICE": ([inner, [-9] * rank, [-1] * rank], {}, np.flip(x)),
        "REVERSE_V2": ([list(even)], {}, np.flip(x, even)),
        "TILE": ([repeats], {}, np.tile(x, repeats)),
        "CONCATENATION": ([x + 1], {"axis": 1}, np.concatenate([x, x + 1], 1)),
        "GATHER": ([[1, 0, 1]], {"axis": 1}, x.take([1, 0, 1], 1)),
        "GATHER_ND": ([coordinates(x)], {}, x[tuple(coordinates(x).T)]),
        "DYNAMIC_UPDATE_SLICE": (list(updated(x, ones)[0]), {}, updated(x, ones)[1]),
        "SUB": ([other], {}, x - other),
        "GREATER": ([other], {}, x > other),
        "SUM": ([list(even)], {}, x.sum(even)),
        "MEAN": ([[axis + 1 for axis in even[:3]]], {}, x.mean((1, 3, 5))),
        "REDUCE_MAX": ([list(range(1, rank, 2))], {}, x.max(tuple(range(1, rank, 2)))),
        "REDUCE_MIN": ([[0]], {}, x.min(0)),
        "ARG_MAX": ([1], {"output_type": "INT64"}, x.argmax(1)),
        "CUMSUM": ([1], {}, x.cumsum(1)),
        "SOFTMAX": ([], {}, softmax),
        "UNPACK": ([], {"num": x.shape[1], "axis": 1}, list(np.moveaxis(x, 1, 0))),
        "TOPK_V2": ([1], {}, [x.max(-1)[..., None], np.int32(x.argmax(-1)[..., None])]),
    }


@pytest.mark.parametrize("shape", SHAPES, ids=len)
@pytest.mark.parametrize("name", cases(noise(SHAPES[0])))
def test_operators(name, shape):
    operands, options, result = cases(noise(shape))[name]
    results = result if isinstance(result, list) else [result]
    check(case(lambda op, x: op(name, x, *operands, **options), shape, expected=lambda x: results))


@pytest.mark.parametrize("shape", SHAPES, ids=len)
def test_operators_that_make_such_a_rank(shape):
    x = noise(shape)
    part, places, updates = noise(alternating(x, 1)), coordinates(x), np.float32([1, 2, 3, 4])

    def describe(op, part, places, first):
        return [
            op("BROADCAST_TO", part, list(shape)),
            op("SCATTER_ND", places, updates, list(shape)),
            op("SPARSE_TO_DENSE", places, list(shape), updates, 0.0),
            op("PACK", first, first, axis=2, values_count=2),
        ]

    results = [np.broadcast_to(part, shape), scattered(x), scattered(x), np.stack([x[0]] * 2, 2)]
    check(case(describe, part, places, x[0], expected=lambda *_: results))


@pytest.mark.parametrize("options", CONFIGURATIONS, ids=str)
def test_every_entrance_and_configuration(options):
    def describe(op, x):
        return op("TANH", op("TRANSPOSE", op("RELU", x), [7, 0, 6, 1, 5, 2, 4, 3]))

    subject = case(describe, SHAPES[1])
    check_every_entrance(subject.model, subject.inputs, subject.oracle(), **options)


def test_a_product_of_rank_8_broadcasts_every_batch_axis():
    shapes = (2, 1, 2, 1, 2, 1, 3, 5), (1, 2, 1, 2, 2, 2, 5, 4)
    check(case(lambda op, *xs: op("BATCH_MATMUL", *xs), *shapes, expected=lambda a, b: [a @ b]))


def test_what_no_kernel_has_the_axes_for_is_refused():
    with pytest.raises(cld.UnsupportedError, match="rank 9, above 8"):
        cld.load(case(lambda op, x: x, (1,) * 9).model)
