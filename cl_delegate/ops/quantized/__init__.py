"""Operators on quantized tensors, in LiteRT's integer arithmetic.

`rules` says how each operator treats them, and lowers a node into operators on stored integers.
"""

from cl_delegate.ops.quantized import conversion, formulas, reductions, resizing

OPERATORS = (
    *conversion.OPERATORS,
    *formulas.OPERATORS,
    *reductions.OPERATORS,
    *resizing.OPERATORS,
)
