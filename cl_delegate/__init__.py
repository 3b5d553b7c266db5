"""Runs LiteRT (TFLite) models on any GPU, through OpenCL.

The public interface is what `__all__` names, here and in `cl_delegate.cl`.
"""

import lazy_loader

__version__ = "0.1.0"

# Each name in __init__.pyi is imported at its first use, so that this loads no OpenCL library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
