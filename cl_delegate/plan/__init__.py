"""Defines the plain data that the compiler emits and the executor loads."""
