"""Imports the libraries of the `llm` extra."""

import importlib
from typing import Any

from cl_delegate.errors import UnsupportedError


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UnsupportedError(
            f"language models need the `llm` extra: pip install 'cl-delegate[llm]' ({error})"
        ) from None
