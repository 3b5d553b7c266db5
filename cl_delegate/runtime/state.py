"""Defines what a model remembers between runs."""

from collections.abc import Hashable
from typing import Any


class State(dict[Hashable, Any]):
    """Maps each variable to its content, and marks each subgraph that CALL_ONCE has run."""
