"""Resource variables, which compiler/control_flow/staging.py turns into plan inputs and outputs."""

import dataclasses

from cl_delegate.graph import Node
from cl_delegate.ops.definition import require
from cl_delegate.ops.stateful.control import host_operator

# Each operator's number of inputs and outputs.
_COUNTS = {"VAR_HANDLE": (0, 1), "READ_VARIABLE": (1, 1), "ASSIGN_VARIABLE": (2, 0)}


@dataclasses.dataclass(frozen=True)
class VariableName:
    container: str = ""
    shared_name: str = ""


def check_access(node: Node) -> None:
    counts = len(node.operands), len(node.outputs)
    require(None not in node.inputs, "an input that it needs is missing")
    require(counts == _COUNTS[node.op], f"it has {counts[0]} inputs and {counts[1]} outputs")
    handle = (*node.operands, *node.outputs)[0]
    # Old converters numbered their variables.
    numbered = handle.data is not None and handle.size == 1 and handle.dtype.kind == "i"
    require(handle.is_handle or numbered, f"its tensor {handle.name!r} names no variable")


OPERATORS = (
    host_operator("VAR_HANDLE", VariableName, ""),
    host_operator("READ_VARIABLE", None, "an error if nothing was assigned"),
    host_operator("ASSIGN_VARIABLE", None, "the shape may change"),
)
NAMES = frozenset(_COUNTS)
