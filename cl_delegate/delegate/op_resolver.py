"""Defines LiteRT's choice of CPU kernels, apart from the modules that are slow to import."""

import enum


class OpResolverType(enum.Enum):
    """Names LiteRT's sets of CPU kernels. `Interpreter` uses none of them, and takes any."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3
