"""The cost model, which chooses among kernels without measuring them."""
