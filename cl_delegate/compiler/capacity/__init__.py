"""Rewrites a graph so that one plan, made for a capacity, also runs all shorter inputs."""
