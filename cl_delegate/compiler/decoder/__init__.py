"""The rewrites that turn the layers of a transformer decoder with state into a few kernels each.

They run after composites are inlined, so they find the same steps with or without those.
"""
