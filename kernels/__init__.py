"""OpenCL C sources, installed as `cl_delegate.kernels`. See docs/kernels.md."""
