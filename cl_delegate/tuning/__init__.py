"""The tuner, which finds faster kernels and tactics by measuring."""
