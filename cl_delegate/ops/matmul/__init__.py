"""The matrix-product core, and the operators BATCH_MATMUL and ATTENTION.

A product's kernel is put together from parts: an input loader, a weight source with its decoder, a
tile multiply and an epilogue, under a schedule that divides the work. See docs/kernels.md.
"""
