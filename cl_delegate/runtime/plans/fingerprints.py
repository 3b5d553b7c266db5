"""Hashes what a stored plan was made from. A false match would give a wrong answer."""

from __future__ import annotations

import functools
import hashlib
import pickle
import sys
from importlib import resources
from pathlib import Path

import numpy as np

from cl_delegate.graph import Graph

MAX_MODEL_BYTES = 1 << 30


@functools.cache
def of_package() -> str | None:
    """Hash the package's source, since edits keep its version. Return None if it has no source."""
    own, folder = Path(__file__), Path(str(resources.files("cl_delegate.kernels")))
    if own.suffix != ".py" or not own.is_file():
        return None
    # The version is that of the running code, which an upgrade may have replaced on disk.
    digest = hashlib.sha256(f"{sys.modules['cl_delegate'].__version__} {np.__version__}".encode())
    try:
        sources = [*own.parents[2].rglob("*.py"), *own.parents[2].rglob("*.json")]
        for file in sorted({*sources, *folder.rglob("*.cl")}):
            digest.update(hashlib.sha256(file.read_bytes()).digest())
    except OSError:
        return None
    return digest.hexdigest()


def of_file(content: bytes) -> str | None:
    """Hash a model file and the package that reads it.

    Return None if it is too large to store, or if a user has redefined an operator that it may use.
    """
    custom = sys.modules.get("cl_delegate.ops.custom")  # Loaded if an operator was registered.
    if custom and custom.redefines_an_operator():
        return None
    package = of_package() if len(content) <= MAX_MODEL_BYTES else None
    return package and package + hashlib.sha256(content).hexdigest()


def of_graph(graph: Graph) -> str | None:
    """Hash every field and constant of a graph, by way of a pickle that is never loaded.

    Return None if the constants are too large, or if the graph has a user's operator.
    """
    from cl_delegate.ops.definition import CUSTOM_PREFIX  # Slow, and a stored model needs none.

    graphs, seen = [graph], {graph}
    for caller in graphs:
        for node in caller.nodes:
            if node.op.startswith(CUSTOM_PREFIX):
                return None
            graphs += set(node.callees) - seen
            seen.update(node.callees)
    arrays: list[pickle.PickleBuffer] = []
    try:
        digest = hashlib.sha256(pickle.dumps(graph, 5, buffer_callback=arrays.append))
    except RecursionError:  # Calls that are nested too deeply to be planned.
        return None
    if sum(array.raw().nbytes for array in arrays) > MAX_MODEL_BYTES:
        return None
    for array in arrays:
        digest.update(array.raw())
    return digest.hexdigest()
