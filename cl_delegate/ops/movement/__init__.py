"""Operators that rearrange or generate elements in a pattern that shapes alone decide."""
