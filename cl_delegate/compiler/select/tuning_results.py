"""The tuning results of one device and driver. docs/tuning.md describes the file.

Users keep these files, so a change of the format, or of what a key is made from, needs a new FORMAT
and a migration from the old one.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cl_delegate import files
from cl_delegate.cl import Environment
from cl_delegate.cl.internals import cache_folder_of
from cl_delegate.compiler.select.selection import Choice, Tactics, cheapest
from cl_delegate.compiler.select.tuning_migration import ANY_WIDTH, migrated
from cl_delegate.errors import InputError
from cl_delegate.folders import cache_directory, tuning_file
from cl_delegate.graph import Graph, Node
from cl_delegate.ops.conv.problem import parts_of
from cl_delegate.ops.definition import Target
from cl_delegate.options import Options, TensorStorageType

FORMAT = 3
# The most kernels, and the most models: enough for hundreds of models, and quick to read at a load.
_MAX_ENTRIES = 10_000
_log = logging.getLogger("cl_delegate")
_GEOMETRY = ("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor")


def kernel_key(node: Node, target: Target, *, widths: bool = True) -> str:
    """Return a kernel's key. Without `widths`, int2 and int4 count as int8, as before format 3."""
    way = f"{'half' if target.half else 'float'} {'chained' if target.chained else 'alone'}"
    vendor = " ptx" * target.capabilities.inline_ptx
    problems = " + ".join(_problem(part, widths) for part in parts_of(node))
    return f"{problems}; {way} in {target.group_size}{vendor}"


def model_key(graph: Graph, options: Options, *, widths: bool = True) -> str:
    """Hash a model's structure, and the options that restrict the tuner's choice."""
    storage = options.storage.name if isinstance(options.storage, TensorStorageType) else None
    chosen = [options.precision != "f32", storage, options.conv_variant, options.fusion]
    chosen += [options.chaining, options.vendor_kernels, options.bake_sizes]
    chosen += [] if options.matrix_units else ["no matrix units"]  # Stored keys lack the default.
    text = json.dumps([chosen, [_problem(node, widths) for node in graph.nodes]])
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _problem(node: Node, widths: bool) -> str:
    shapes = ["x".join(map(str, value.shape)) for value in (*node.operands[:2], node.output)]
    geometry = [
        str(getattr(node.options, name)) for name in _GEOMETRY if hasattr(node.options, name)
    ]
    narrow = [v for v in node.operands[:2] if v.dtype.kind in "iu" and v.dtype.itemsize < 4]
    types = [
        v.dtype.name.replace("8", str(v.packed_bits)) if widths and v.packed_bits else v.dtype.name
        for v in narrow
    ]
    return " ".join([node.op, *shapes, *geometry, *types])


def _entry_for(
    entries: dict[str, dict[str, Any]], key: Callable[..., str]
) -> dict[str, Any] | None:
    """Return the entry under the current key, or else one migrated from an earlier format."""
    if not entries:
        return None
    return entries.get(key()) or entries.get(key(widths=False) + ANY_WIDTH)


@dataclasses.dataclass
class TuningResults:
    """A variant and a tiling for each `kernel_key`, and tactics for each `model_key`."""

    kernels: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    models: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)

    @staticmethod
    def path_for(environment: Environment) -> Path:
        return tuning_file(
            cache_directory(cache_folder_of(environment)),
            environment.device.name,
            environment.device.driver_version,
        )

    @classmethod
    def stored_for(cls, environment: Environment) -> TuningResults:
        """Load the device's results. If the file is unusable, log a warning and return none."""
        try:
            return cls.read(cls.path_for(environment))
        except InputError as error:
            _log.warning("%s", error)
            return cls()

    @classmethod
    def read(cls, path: Path) -> TuningResults:
        try:
            document = json.loads(path.read_bytes())
            if document["format"] in (1, 2):
                document = migrated(document)
            elif document["format"] != FORMAT:
                raise ValueError(f"its format is {document['format']!r}, from a later release")
            results = cls(dict(document["kernels"]), dict(document["models"]))
            for entry in results.kernels.values():
                _identity(entry)
            for entry in results.models.values():
                _tactics(entry)
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise InputError(f"cannot use the tuning results in {path}: {error!r}") from None
        return results

    def merge_into(self, path: Path) -> None:
        """Add these results to a file. Raise InputError rather than overwrite an unreadable one."""
        import filelock  # It imports asyncio, which would slow down every load.

        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(path.with_suffix(".lock")):
                stored = self.read(path)
                document = {
                    "format": FORMAT,
                    "kernels": _newest(stored.kernels, self.kernels),
                    "models": _newest(stored.models, self.models),
                }
                with files.replacing(path) as file:
                    file.write(json.dumps(document, indent=1).encode())
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None

    def tactics_for(self, graph: Graph, options: Options) -> Tactics | None:
        entry = _entry_for(self.models, functools.partial(model_key, graph, options))
        return None if entry is None else _tactics(entry)

    def record(self, node: Node, choice: Choice) -> None:
        entry = {"variant": choice.variant.name, "tiling": _named(choice.candidate.tiling)}
        self.kernels[kernel_key(node, choice.target)] = entry

    def choose(self, node: Node, choices: Sequence[Choice]) -> Choice:
        """Return the tuned choice, or the cheapest.

        A stale entry never selects outside `choices`.
        """
        if entry := _entry_for(
            self.kernels, functools.partial(kernel_key, node, choices[0].target)
        ):
            for choice in choices:
                if (choice.variant.name, _named(choice.candidate.tiling)) == _identity(entry):
                    return choice
        return cheapest(node, choices)


def _newest(stored: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    entries = [*(item for item in stored.items() if item[0] not in new), *new.items()]
    return dict(entries[-_MAX_ENTRIES:])


def _named(tiling: Any) -> dict[str, int]:
    return dict(tiling._asdict()) if tiling else {}


def _identity(entry: dict[str, Any]) -> tuple[str, dict[str, int]]:
    return entry["variant"], dict(entry["tiling"].items())


def _tactics(entry: dict[str, Any]) -> Tactics:
    tactics = Tactics(**entry)
    sizes = (tactics.group_size, tactics.chain_group_size)
    if not all(size is None or (isinstance(size, int) and size > 0) for size in sizes):
        raise ValueError(f"{sizes} are no group sizes")
    if not all(
        isinstance(on, bool) for on in (tactics.chaining, tactics.separable, tactics.winograd)
    ):
        raise ValueError("chaining, separable and winograd are true or false")
    if tactics.storage is not None and tactics.storage not in TensorStorageType.__members__:
        raise ValueError(f"{tactics.storage!r} is no storage")
    return tactics
