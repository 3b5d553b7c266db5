"""Keeps plans on disk, so that a later start neither compiles graphs nor packs weights.

There are three kinds of file: a plan, a block of constants that plans may share, and the outline of
a model, which leads from its bytes to its first plan. The keys of plans and outlines cover the
package's own source, so no release reads another's.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import json
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl import CLDevice
from cl_delegate.cl.internals import driver_identity, failed_features
from cl_delegate.driver.cache_files import SealedFiles, key_of
from cl_delegate.dtypes import dtype_named
from cl_delegate.folders import cache_directory, calibration_file, tuning_file
from cl_delegate.graph import Graph, Network, Quantization, Shape, Signature, Value
from cl_delegate.options import Options
from cl_delegate.plan.format import ConstantBlock, ExecutionPlan
from cl_delegate.plan.serialization import deserialize, serialize
from cl_delegate.runtime.plans import fingerprints

_HEADER = b"cl-delegate plan\n"
_MAX_BYTES_ON_DISK = 2 << 30
_OWNER_ONLY = 0o700
_OPTIONS_WITHOUT_EFFECT = ("device", "cache_dir", "on_progress", "store_plans", "quick_start")


class StoredPlans:
    """Stores plans for one device and one set of options. A damaged file counts as missing."""

    def __init__(self, device: CLDevice, options: Options) -> None:
        self._device, self._options = device, options
        self._caches = cache_directory(options.cache_dir)
        self._files = SealedFiles(self._caches / "plans", _HEADER, _MAX_BYTES_ON_DISK, _OWNER_ONLY)
        self._digests = weakref.WeakKeyDictionary[Graph, str | None]()

    def key_for(self, graph: Graph, shapes: Sequence[Shape]) -> str | None:
        """Return the key of a graph's plan at those shapes, or None if it cannot be stored."""
        if graph not in self._digests:
            self._digests[graph] = fingerprints.of_graph(graph)
        return self._digests[graph] and self.key(self._digests[graph], list(shapes))

    def has(self, key: str | None) -> bool:
        return bool(key and self._files.read(key))

    def read(self, key: str | None, file: memoryview | None = None) -> ExecutionPlan | None:
        """Return a stored plan. `file` is the mapped model, if the plan refers to its weights."""
        content = self._files.read(key) if key else None
        return None if content is None else deserialize(bytes(content), self._files.read, file)

    def write(
        self,
        key: str,
        plan: ExecutionPlan,
        content_of: Callable[[ConstantBlock], NDArray[np.uint8]],
    ) -> None:
        """Store a plan, and those of its constant blocks that are not on disk yet."""

        def bytes_of(block: ConstantBlock) -> memoryview:
            return content_of(block).data

        for block in plan.constants:
            if not block.lies_in_file and self._files.read(block.key) is None:
                self._files.write(block.key, functools.partial(bytes_of, block))
        self._files.write(key, lambda: serialize(plan))

    def read_model(self, file_digest: str) -> tuple[Network, ExecutionPlan] | None:
        """Return a model without its nodes, and its main graph's plan at the declared shapes."""
        outline = self.read_json(self.key(file_digest))
        if outline is None or (plan := self.read(outline["plan"])) is None:
            return None
        graphs = [
            Graph([], list(map(_value, inputs)), list(map(_value, outputs)))
            for inputs, outputs in outline["graphs"]
        ]
        signatures = {name: Signature(**fields) for name, fields in outline["signatures"].items()}
        return Network(graphs, signatures), plan

    def write_model(self, file_digest: str, network: Network) -> None:
        """Store the outline of a model whose main graph is one plan."""
        main = network.graphs[0]
        plan = self.key_for(main, [value.shape for value in main.inputs])
        if plan is not None and (key := self.key(file_digest)):
            outline = {
                "plan": plan,
                "graphs": [
                    [list(map(_fields, graph.inputs)), list(map(_fields, graph.outputs))]
                    for graph in network.graphs
                ],
                "signatures": {name: vars(entry) for name, entry in network.signatures.items()},
            }
            self.write_json(key, outline)

    def key(self, *subject: object) -> str | None:
        """Hash `subject` with the package, options, device and tuning results that a plan needs."""
        device, package, tuning = self._device, fingerprints.of_package(), b""
        results = tuning_file(self._caches, device.name, device.driver_version)
        for path in (results, calibration_file(results)) if self._options.use_tuning else ():
            with contextlib.suppress(OSError):
                tuning += path.read_bytes()
        return package and key_of(
            subject,
            package,
            [
                item
                for item in vars(self._options).items()
                if item[0] not in _OPTIONS_WITHOUT_EFFECT
            ],
            driver_identity(device),
            device.limits,
            sorted(failed_features(device)),
            hashlib.sha256(tuning).digest(),
        )

    def write_json(self, key: str, document: Any) -> None:
        self._files.write(key, lambda: json.dumps(document).encode())

    def read_json(self, key: str | None) -> Any:
        content = key and self._files.read(key)
        return json.loads(bytes(content)) if isinstance(content, memoryview) else None


def _fields(value: Value) -> list[Any]:
    quantization = value.quantization and dataclasses.astuple(value.quantization)
    signature = value.shape_signature
    return [value.name, value.shape, value.dtype.name, quantization, signature, value.has_rank]


def _value(fields: list[Any]) -> Value:
    name, shape, dtype, quantization, signature, has_rank = fields
    value = Value(name, tuple(shape), dtype_named(dtype), has_rank=has_rank)
    if quantization is not None:
        scales, zero_points, axis = quantization
        value.quantization = Quantization(tuple(scales), tuple(zero_points), axis)
    if signature is not None:
        value.shape_signature = tuple(signature)
    return value
