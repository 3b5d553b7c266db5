"""Turns kernel bodies into OpenCL programs, and describes what a device lets them use."""
