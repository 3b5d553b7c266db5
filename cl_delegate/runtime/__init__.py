"""Runs compiled graphs."""
