"""Operators on quantized tensors, matching LiteRT's integer arithmetic.

`rules` lowers each quantized node to operators on the stored integers. Throughout this package,
"steps" are stored integers minus the zero point: real values in units of the scale.
"""

from cl_delegate.ops.quantized import conversion, formulas, reductions, resizing

OPERATORS = (
    *conversion.OPERATORS,
    *formulas.OPERATORS,
    *reductions.OPERATORS,
    *resizing.OPERATORS,
)
