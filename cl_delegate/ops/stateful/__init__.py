"""Variables, control flow and recurrent layers."""

from cl_delegate.ops.stateful import control, recurrence, recurrent, svdf, variables

OPERATORS = tuple(
    operator
    for family in (control, recurrence, recurrent, svdf, variables)
    for operator in family.OPERATORS
)
