"""The shared library that TFLite's external-delegate interface loads, and its Python side."""
