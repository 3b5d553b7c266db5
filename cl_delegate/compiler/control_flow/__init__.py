"""Splitting of a graph with state or control flow into blocks that each compile to one plan."""
