"""Cuts a graph with state, loops or branches into blocks that can each be compiled as one plan."""
