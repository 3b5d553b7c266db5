"""Replacements for LiteRT's Python classes, which need no LiteRT."""
