"""Finds faster kernels and tactics by measuring."""
