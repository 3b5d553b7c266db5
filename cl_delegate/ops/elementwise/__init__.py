"""Elementwise operators, which are fused into the kernel that produces their input."""
