"""The selection of each group's kernel variant and tiling, by estimate or tuning results."""
