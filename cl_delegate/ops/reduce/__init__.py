"""Operators that combine, scan, search or sort the elements along some axes."""
