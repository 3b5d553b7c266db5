"""Lowers groups to steps, and gives the steps their storage, order, memory and launches."""
