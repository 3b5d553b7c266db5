"""Operators that call subgraphs. The host runs them; see compiler/control_flow/staging.py."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cl_delegate.errors import UnsupportedError
from cl_delegate.graph import Graph, Node, Shape, Value
from cl_delegate.ops.definition import Operator, require
from cl_delegate.ops.element_types import EVERY_TYPE

COMPOSITE = "STABLEHLO_COMPOSITE"
_ANY_NUMBER = range(1 << 16)


@dataclasses.dataclass(frozen=True)
class IfOptions:
    then_subgraph_index: int = 0
    else_subgraph_index: int = 0

    @property
    def callees(self) -> tuple[int, ...]:
        return self.then_subgraph_index, self.else_subgraph_index


@dataclasses.dataclass(frozen=True)
class CaseOptions:
    branch_subgraph_indices: tuple[int, ...] = ()

    @property
    def callees(self) -> tuple[int, ...]:
        return self.branch_subgraph_indices


@dataclasses.dataclass(frozen=True)
class WhileOptions:
    cond_subgraph_index: int = 0
    body_subgraph_index: int = 0

    @property
    def callees(self) -> tuple[int, ...]:
        return self.cond_subgraph_index, self.body_subgraph_index


@dataclasses.dataclass(frozen=True)
class CallOnceOptions:
    init_subgraph_index: int = 0

    @property
    def callees(self) -> tuple[int, ...]:
        return (self.init_subgraph_index,)


@dataclasses.dataclass(frozen=True)
class CompositeOptions:
    """STABLEHLO_COMPOSITE's options. The attributes and the version are not needed."""

    name: str = ""
    decomposition_subgraph_index: int = 0

    @property
    def callees(self) -> tuple[int, ...]:
        return (self.decomposition_subgraph_index,)


def arguments_of(node: Node) -> list[Value]:
    """Return the operands that are passed to the subgraph, which exclude a branch's selector."""
    return node.operands[node.op in ("IF", "STABLEHLO_CASE") :]


def check_call(node: Node) -> None:
    """Raise ModelError unless the node and its subgraphs agree in tensor counts and types."""

    def types(values: Sequence[Value]) -> list[np.dtype[np.generic]]:
        return [value.dtype for value in values]

    def require_fit(callee: Graph, results: list[np.dtype[np.generic]]) -> None:
        fits = types(callee.inputs) == types(arguments_of(node))
        require(fits, "its inputs differ from its subgraph's in number or type")
        require(types(callee.outputs) == results, "its subgraph has other outputs than it needs")

    require(node.callees, "it calls a subgraph that the model lacks")
    require(None not in node.inputs, "an input that it needs is missing")
    callees = node.callees
    if node.op == "WHILE":
        require(types(node.operands) == types(node.outputs), "its inputs and outputs differ")
        require_fit(callees[0], [np.dtype(bool)])
        callees = callees[1:]
    elif node.op == "CALL_ONCE":
        require(not node.inputs and not node.outputs, "it has inputs or outputs")
    elif node.op != COMPOSITE:
        wanted = np.dtype(bool if node.op == "IF" else np.int32)
        require(types(node.operands[:1]) == [wanted], f"its first input is not {wanted}")
    for callee in callees:
        require_fit(callee, types(node.outputs))


def host_operator(name: str, options: type | None, limits: str) -> Operator:
    def infer(node: Node) -> list[Shape]:
        raise UnsupportedError("it runs between kernels, and cannot be part of one plan")

    return Operator(
        name=name, infer=infer, inputs=_ANY_NUMBER, options=options, types=EVERY_TYPE, limits=limits
    )


OPERATORS = (
    host_operator("IF", IfOptions, "waits for its condition"),
    host_operator("STABLEHLO_CASE", CaseOptions, "an index out of range takes the last branch"),
    host_operator(
        "WHILE", WhileOptions, "waits for its condition in each iteration; shapes may change"
    ),
    host_operator("CALL_ONCE", CallOnceOptions, "runs again after `reset_state`"),
    host_operator(COMPOSITE, CompositeOptions, "its decomposition is inlined"),
)
NAMES = frozenset(operator.name for operator in OPERATORS)
