"""Reads label files, and matches their names to the classes of a model."""
