"""Operators on quantized tensors, in LiteRT's integer arithmetic."""

from cl_delegate.ops.definition import Operator

OPERATORS: tuple[Operator, ...] = ()
