"""Variables, control flow and recurrent layers."""

from cl_delegate.ops.stateful import control, variables

OPERATORS = (*control.OPERATORS, *variables.OPERATORS)
