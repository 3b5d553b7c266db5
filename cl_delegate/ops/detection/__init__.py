"""Operators that choose among boxes."""

from cl_delegate.ops.definition import Operator

OPERATORS: tuple[Operator, ...] = ()
