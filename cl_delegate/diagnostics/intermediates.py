"""Runs of a model that also return its intermediate tensors."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.diagnostics.oracle import Arrays
from cl_delegate.graph import Network, Node, Value
from cl_delegate.options import Options
from cl_delegate.runtime.model import Model

# A run's outputs share one buffer, and every device can allocate this much.
_MAX_INTERMEDIATE_BYTES = 96 << 20


def run_with_intermediates(
    network: Network, options: Options, inputs: Sequence[NDArray[Any]], values: Sequence[Value]
) -> Arrays:
    """Run the model once, and return the given intermediate values as they were stored.

    If they are too large for one run, use several, each starting from a fresh state.
    """
    main = network.graphs[0]
    found = dict(zip(main.inputs, inputs, strict=True))
    for batch in _batches([value for value in values if value not in found]):
        # Making a float an output would keep it from being stored in half, so output a copy of it.
        copies = {v: v.intermediate("copy") for v in batch if v.dtype == np.float32}
        copy_nodes = [Node("COPY", [value], [copy]) for value, copy in copies.items()]
        extra_outputs = [copies.get(value, value) for value in batch]
        graph = dataclasses.replace(
            main, nodes=main.nodes + copy_nodes, outputs=main.outputs + extra_outputs
        )
        opened = dataclasses.replace(network, graphs=[graph, *network.graphs[1:]])
        with Model(opened, options) as model:
            found.update(zip(batch, model.run(*inputs)[len(main.outputs) :], strict=True))
    return found


def _batches(values: Sequence[Value]) -> Iterator[list[Value]]:
    batch: list[Value] = []
    total = 0
    for value in values:
        size = value.size * value.dtype.itemsize
        if batch and total + size > _MAX_INTERMEDIATE_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(value)
        total += size
    if batch:
        yield batch
