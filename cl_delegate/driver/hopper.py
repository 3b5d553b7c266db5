"""Builds programs for NVIDIA's target sm_90a, which the OpenCL compiler cannot be told to use.

That target has the warp-group matrix instructions, and more than 48 KiB of local memory. A built
program's binary is PTX text, so such a program is built twice. In the first build, the lines that
need sm_90a are comments. The PTX is then edited, and loaded again.
"""

import re

# In inline PTX, this begins a line that only the second build has.
MARK = "//sm_90a "
_FIRST_BUILD_ONLY = re.compile(rb"^.*//first build only$", re.MULTILINE)
_TARGET = re.compile(rb"^\.target sm_\d+", re.MULTILINE)


def retargeted(ptx: bytes) -> bytes:
    """Turn the PTX of the first build into that of the second."""
    ptx = _FIRST_BUILD_ONLY.sub(b"", ptx.replace(MARK.encode(), b""))
    return _TARGET.sub(b".target sm_90a", ptx)
