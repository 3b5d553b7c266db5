"""Starts, finds and guards OpenCL drivers, below the public classes of `cl`."""
