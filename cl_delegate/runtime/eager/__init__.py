"""Runs single operators on Tensors, without a model."""
