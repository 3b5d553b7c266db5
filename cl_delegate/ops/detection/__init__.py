"""Operators that search for boxes, nonzero elements and distinct values."""

from cl_delegate.ops.detection import finding, post_process, suppression

OPERATORS = (*finding.OPERATORS, *post_process.OPERATORS, *suppression.OPERATORS)
