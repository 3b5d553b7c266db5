"""Kernel fusion. docs/adding-a-fusion.md shows how to add a rule."""
