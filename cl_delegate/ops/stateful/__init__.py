"""Variables, control flow and recurrent layers."""

from cl_delegate.ops.definition import Operator

OPERATORS: tuple[Operator, ...] = ()
