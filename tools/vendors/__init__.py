"""Checks kernels with other vendors' drivers and compilers, which install.sh puts into a folder."""
