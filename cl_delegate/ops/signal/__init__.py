"""Fourier and Hadamard transforms, and the front end of speech models."""
