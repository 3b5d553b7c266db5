"""Aliases that keep released imports working. New code uses `ops.decomposition`."""

from cl_delegate.ops.decomposition import Decomposition as Parts
from cl_delegate.ops.decomposition import decomposed_operator as made_of_parts
from cl_delegate.ops.decomposition import typed_like

__all__ = ["Parts", "made_of_parts", "typed_like"]
