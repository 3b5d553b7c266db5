"""Pooling and resizing, and the geometry of sliding windows."""
