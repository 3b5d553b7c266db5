"""Loads an execution plan onto a device, and runs it."""
