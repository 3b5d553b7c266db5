"""Operators that read or write elements at indices that a tensor holds."""
