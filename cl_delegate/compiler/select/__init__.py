"""Chooses a kernel variant and a tiling for each group, by estimate or from tuning results."""
