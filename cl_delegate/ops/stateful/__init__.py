"""Variables, control flow, recurrent layers and random numbers."""

from cl_delegate.ops.stateful import control, random_numbers, recurrence, recurrent, svdf, variables

OPERATORS = tuple(
    operator
    for family in (control, random_numbers, recurrence, recurrent, svdf, variables)
    for operator in family.OPERATORS
)
