"""Sample graphs for the operators with state, subgraphs or boxes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cl_delegate.graph import Graph
from cl_delegate.tflite.builder import ModelBuilder, Symbol
from cl_delegate.tflite.reader import read_network

_Describe = Callable[[ModelBuilder, Symbol], Any]


def _graph(describe: _Describe) -> Graph:
    builder = ModelBuilder()
    return read_network(builder.build(describe(builder, builder.input((1, 8))))).graphs[0]


def _unary(builder: ModelBuilder, op: str) -> int:
    body = builder.subgraph()
    return body.finish(body.op(op, body.input((1, 8))))


def _is_small(builder: ModelBuilder, x: Symbol) -> Any:
    return builder.op("LESS", builder.op("SUM", x, [0, 1]), 100.0)


def _if(builder: ModelBuilder, x: Symbol) -> Any:
    branches: dict[str, Any] = {
        "then_subgraph_index": _unary(builder, "EXP"),
        "else_subgraph_index": _unary(builder, "NEG"),
    }
    return builder.op("IF", _is_small(builder, x), x, **branches)


def _case(builder: ModelBuilder, x: Symbol) -> Any:
    branches = [_unary(builder, "EXP"), _unary(builder, "NEG")]
    index = builder.input((), np.int32)
    return builder.op("STABLEHLO_CASE", index, x, branch_subgraph_indices=branches)


def _while(builder: ModelBuilder, x: Symbol) -> Any:
    test = builder.subgraph()
    index = test.finish(_is_small(test, test.input(x.shape)))
    return builder.op(
        "WHILE", x, cond_subgraph_index=index, body_subgraph_index=_unary(builder, "EXP")
    )


def _composite(builder: ModelBuilder, x: Symbol) -> Any:
    return builder.op("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=_unary(builder, "EXP"))


def _running_total(builder: ModelBuilder, x: Symbol) -> Any:
    start = builder.subgraph()
    start.op("ASSIGN_VARIABLE", start.op("VAR_HANDLE"), np.zeros(x.shape, np.float32))
    builder.op("CALL_ONCE", init_subgraph_index=start.finish([]))
    handle = builder.op("VAR_HANDLE")
    total = builder.op("ADD", x, builder.op("READ_VARIABLE", handle, result_shape=x.shape))
    builder.op("ASSIGN_VARIABLE", handle, total)
    return total


_DESCRIPTIONS: dict[str, _Describe] = {
    "IF": _if,
    "STABLEHLO_CASE": _case,
    "WHILE": _while,
    "STABLEHLO_COMPOSITE": _composite,
    **dict.fromkeys(
        ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"), _running_total
    ),
}
GRAPHS: dict[str, Callable[[], Graph]] = {
    op: functools.partial(_graph, describe) for op, describe in _DESCRIPTIONS.items()
}
