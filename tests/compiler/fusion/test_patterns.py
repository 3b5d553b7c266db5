"""The pattern matcher, and the sentences of the rewrites that use it."""

import numpy as np
import pytest

from cl_delegate.compiler.fusion.groups import GroupIndex
from cl_delegate.compiler.fusion.patterns import (
    ANY,
    Capture,
    Elementwise,
    FollowedBy,
    Input,
    Match,
    OneOf,
    Op,
    optional,
    repeated,
    skipping_reshapes,
)
from cl_delegate.graph.editing import UseLists
from cl_delegate.tflite.reader import read_network
from tests.compiler.declines import declines_of
from tests.support import case, check, operators_of, weights


def matches(pattern, describe, root=-1):
    """Returns, for each match at one node, the indices of its nodes by name."""
    graph = read_network(case(describe, (2, 6)).model).graphs[0]
    index = GroupIndex(UseLists(graph), [])
    found = pattern.matches(index, graph.nodes[root].output, None, Match())
    return [
        {name: [g.lead.index for g in match.groups(name)] for name in "ab" if match.groups(name)}
        for match in found
    ]


def chain(*names):
    def describe(op, x):
        for name in names:
            x = op(name, x) if isinstance(name, str) else op("RESHAPE", x, name)
        return x

    return describe


EXP = Op("EXP", name="a")


@pytest.mark.parametrize(
    ("pattern", "names", "expected"),
    [
        (Op("SIN", EXP, name="b"), ["EXP", "SIN"], [{"a": [0], "b": [1]}]),
        (Op("SIN", EXP), ["SIN", "SIN"], []),
        (Op("SIN", ANY, EXP), ["EXP", "SIN"], []),
        (Op("EXP", where=lambda node: node.index == 0), ["EXP", "EXP"], []),
        (Op("SIN", optional(EXP)), ["EXP", "SIN"], [{"a": [0]}, {}]),
        (OneOf(Op("SIN", name="b"), EXP), ["EXP"], [{"a": [0]}]),
        (Op("SIN", Capture("x", Input("y"))), ["SIN"], [{}]),
        (Op("SIN", Input("x")), ["EXP", "SIN"], []),
        (skipping_reshapes(EXP), ["EXP", [1, 2, 6], [2, 1, 6]], [{"a": [0]}]),
        (skipping_reshapes(EXP), ["EXP", [3, 4]], []),
        (
            repeated(lambda x: Op("EXP", x, name="a"), ANY),
            ["EXP"] * 2,
            [{"a": [0, 1]}, {"a": [1]}, {}],
        ),
    ],
)
def test_what_a_pattern_matches(pattern, names, expected):
    assert matches(pattern, chain(*names)) == expected


def test_a_pattern_can_look_ahead_and_at_any_operand():
    ahead = FollowedBy(EXP, Op("SIN", name="b"))
    assert matches(ahead, chain("EXP", "SIN"), root=0) == [{"a": [0], "b": [1]}]
    assert matches(ahead, lambda op, x: [op("SIN", y := op("EXP", x)), y], root=0) == []
    assert matches(Elementwise(EXP), lambda op, x: op("SUB", x, op("EXP", x))) == [{"a": [0]}]


@pytest.mark.parametrize(
    "describe",
    [
        lambda op, x: op("ADD", y := op("EXP", x), y),
        lambda op, x: op("ADD", y := op("EXP", x), op("SIN", y)),
        lambda op, x: [y := op("EXP", x), op("ADD", y, x)],
    ],
)
def test_an_inner_result_has_a_single_use_unless_it_is_shared(describe):
    assert matches(Op("ADD", EXP), describe) == []
    assert matches(Op("ADD", Op("EXP", name="a", shared=True)), describe) == [{"a": [0]}]


def test_a_pad_that_two_windows_read_is_folded_into_both():
    def describe(op, x):
        padded = op("PAD", x, [[0, 0], [1, 2], [2, 1], [0, 0]])
        return [op("CONV_2D", padded, weights(n, 3, 3, 4), weights(n)) for n in (4, 5)]

    assert operators_of(check(case(describe, (1, 5, 5, 4)))) == ["CONV_2D"] * 2


def padded_with_ones(op, x):
    padded = op("PADV2", x, [[0, 0], [1, 1], [1, 1], [0, 0]], np.float32(1))
    return op("CONV_2D", padded, weights(4, 3, 3, 4), weights(4))


def layer_that_is_an_output(op, x):
    y = op("FULLY_CONNECTED", x, weights(3, 4), None)
    return [op("RESHAPE", y, [5, 5, 3]), y]


def pair_with_a_residual(op, x):
    y = op("DEPTHWISE_CONV_2D", x, weights(1, 3, 3, 4), weights(4))
    return [op("CONV_2D", y, weights(4, 1, 1, 4), weights(4)), op("SOFTMAX", y)]


@pytest.mark.parametrize(
    ("describe", "name", "sentence"),
    [
        (padded_with_ones, "fold_padding", "node 0 (PADV2) does not pad with a constant zero"),
        (padded_with_ones, "use_winograd", "it has fewer than 32 input or output channels"),
        (layer_that_is_an_output, "fold_layer_reshapes", "(FULLY_CONNECTED) is also an output"),
        (pair_with_a_residual, "fuse_convolution_pairs", "is also read by node 2 (SOFTMAX)"),
    ],
)
def test_a_near_miss_is_explained(describe, name, sentence):
    assert sentence in declines_of(case(describe, (1, 5, 5, 4)), name)
