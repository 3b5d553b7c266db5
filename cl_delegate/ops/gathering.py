"""Aliases that keep released imports working. New code uses `ops.indexing`."""

from cl_delegate.ops.indexing.gathering import flat_indices, indexed_axes

__all__ = ["flat_indices", "indexed_axes"]
