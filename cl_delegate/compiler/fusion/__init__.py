"""Decides which nodes share a kernel. docs/adding-a-fusion.md shows how to add a rule."""
