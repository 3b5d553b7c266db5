"""Fits the coefficients of the cost model to times that it measures on this machine's GPU."""
