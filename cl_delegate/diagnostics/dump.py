"""The kernel dump: a graph's kernels exactly as they are built, written to a folder."""

from __future__ import annotations

import copy
import dataclasses
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cl_delegate import cl
from cl_delegate.cl.arguments import Parameter
from cl_delegate.cl.planning import PlanningEnvironment
from cl_delegate.compiler.control_flow.shape_inference import static_segments
from cl_delegate.compiler.emission import emit_plan
from cl_delegate.compiler.pipeline import CompiledGraph, compile_graph
from cl_delegate.compiler.schedule.lowering import Step
from cl_delegate.compiler.select.selection import Chooser
from cl_delegate.errors import DeviceError, InputError
from cl_delegate.graph import Graph
from cl_delegate.options import Options
from cl_delegate.plan.format import ExecutionPlan
from cl_delegate.runtime.executor.constant_pool import ConstantPool
from cl_delegate.runtime.plans.building import prepare

INDEX = "index.json"
_OWN_FILE = re.compile(r"\d{3,}_[a-z0-9_]+\.(cl|ptx|bin)|index\.json")


@dataclasses.dataclass
class DumpedKernel:
    """One launch's source. `program` is None for a profile, and after a failed build."""

    source: str
    entry: dict[str, Any]
    program: cl.CLProgram | None = None


class _RecordingCache(cl.ProgramCache):
    """A cache that always builds from source, to get a log, and records each failed source."""

    def __init__(self, context: cl.CLContext) -> None:
        super().__init__(context)
        self.failures: dict[DeviceError, tuple[str, Sequence[str]]] = {}

    def get_program(self, source: str, options: Sequence[str] = ()) -> cl.CLProgram:
        try:
            return super().get_program(source, options)
        except DeviceError as error:
            self.failures[error] = source, options
            raise


def collect(
    graph: Graph, environment: cl.Environment, options: Options, chooser: Chooser | None = None
) -> list[DumpedKernel]:
    parts = static_segments(graph)
    return [kernel for part in parts for kernel in _of_part(part, environment, options, chooser)]


def _of_part(
    graph: Graph, environment: cl.Environment, options: Options, chooser: Chooser | None
) -> list[DumpedKernel]:
    """Return a kernel for each launch of a graph, or only the first one that fails to build."""
    shapes = [value.shape for value in graph.inputs]
    if isinstance(environment, PlanningEnvironment):
        compiled = compile_graph(graph, shapes, environment, options, chooser=chooser)
        return _described(compiled, emit_plan(compiled, environment.device))
    recording, cache = copy.copy(environment), _RecordingCache(environment.context)
    recording.program_cache = cache
    try:
        compiled, plan, context = prepare(
            graph, shapes, recording, options, ConstantPool(environment.context), chooser=chooser
        )
    except DeviceError as error:
        if error not in cache.failures:
            raise
        source, build_options = cache.failures[error]
        entry = {"build_options": list(build_options), "error": str(error), "operations": []}
        return [DumpedKernel(source, entry)]
    kernels = _described(compiled, plan)
    for kernel, bound in zip(kernels, context.executable.kernels, strict=True):
        kernel.program = bound.kernel.program
        kernel.entry["build_log"] = kernel.program.build_log
    return kernels


def _described(compiled: CompiledGraph, plan: ExecutionPlan) -> list[DumpedKernel]:
    """Return a kernel for each launch of a plan, without building any."""
    return [
        DumpedKernel(
            launch.program.source,
            {
                "kernel": launch.kernel_name,
                "groups": launch.groups,
                "group_size": launch.group_size,
                "build_options": list(launch.program.build_options),
                "build_log": "",
                "error": None,
                "operations": [_operation(step, compiled) for step in scheduled.steps],
            },
        )
        for scheduled, launch in zip(compiled.launches, plan.launches, strict=True)
    ]


def _operation(step: Step, compiled: CompiledGraph) -> dict[str, Any]:
    tensors = {}
    for name, value in (step.reads | step.writes).items():
        stored = compiled.storage.descriptor(value)
        tensors[name] = {
            "name": value.name,
            "shape": value.shape,
            "dtype": stored.dtype.name,
            "storage": stored.storage.name,
            "layout": stored.layout.name,
        }
    operation = step.operation
    baked = compiled.bake_sizes or step.target.chained
    return {
        "nodes": [
            {"index": n.index, "operator": n.op, "output": n.output.name} for n in step.group.nodes
        ],
        "variant": step.variant,
        "tunables": {name: int(value) for name, value in operation.defines.items()},
        "tiles": operation.tiles,
        "tensors": tensors,
        "arguments": [_argument(p, baked) for p in operation.parameters()],
    }


def _argument(parameter: Parameter, baked: bool) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": parameter.name, "type": parameter.c_type}
    if parameter.is_buffer:
        return entry | {"offset": parameter.value.offset}
    return entry | ({"value": parameter.literal, "baked": baked} if parameter.is_scalar else {})


def require_own_folder(folder: Path) -> None:
    """Raise unless the folder is missing, empty, or holds only an earlier dump."""
    try:
        names = [path.name for path in folder.iterdir()] if folder.exists() else []
    except OSError as error:
        raise InputError(f"cannot use {folder} as a folder: {error.strerror}") from None
    if names and (
        names == [INDEX] or INDEX not in names or not all(map(_OWN_FILE.fullmatch, names))
    ):
        raise InputError(f"{folder} holds other files; name an empty folder or a new one")


def write(
    kernels: Sequence[DumpedKernel], folder: Path, device: cl.CLDevice, binary: bool
) -> dict[str, Any]:
    """Write the files and return the index. No text from the model goes into a file's name."""
    require_own_folder(folder)
    files: dict[str, bytes] = {}
    for number, kernel in enumerate(kernels):
        variants = [operation["variant"] for operation in kernel.entry["operations"]]
        stem = f"{number:03}_{'chain' if len(variants) > 1 else next(iter(variants), 'failed')}"
        files[f"{stem}.cl"] = kernel.source.encode()
        kernel.entry["file"] = f"{stem}.cl"
        if binary and kernel.program is not None:
            content = kernel.program.binary
            is_ptx = b"\n.target sm_" in content[:1024]
            kernel.entry["binary"] = f"{stem}.{'ptx' if is_ptx else 'bin'}"
            files[kernel.entry["binary"]] = content.rstrip(b"\0") if is_ptx else content
    index = {
        "device": device.name,
        "driver": device.driver_version,
        "kernels": [k.entry for k in kernels],
    }
    files[INDEX] = json.dumps(index, indent=1).encode()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in list(folder.iterdir()):
            path.unlink()
        for name, content in files.items():
            (folder / name).write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return index
