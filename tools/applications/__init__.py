"""Runs real applications through the launcher, and compares their results with LiteRT's."""
