"""Measures the time to a first result, and the size of the arena."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from tools.benchmark.workloads import Workload

_PROLOGUE = """
import sys, time, numpy
path, arrays, half = sys.argv[1], numpy.load(sys.argv[2]), sys.argv[3] == "True"
xs = [arrays[key] for key in arrays if key.startswith("x")]
"""
# Whole programs, as a user would write them. Each prints its seconds from the start of the load.
_PROGRAMS = {
    "cl-delegate": """
from cl_delegate import load
start = time.perf_counter()
model = load(path, precision="f32_f16" if half else "f32")
model.run(*xs)
""",
    "litert-gpu": """
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.gpu_options import GpuOptions
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.options import Options
start = time.perf_counter()
options = Options(HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=not half))
model = CompiledModel.from_file(path, options=options)
inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
inputs[0].write(xs[0])
model.run_by_index(0, inputs, outputs)
outputs[0].read(1, arrays["y0"].dtype.type)
""",
}
_STARTS = 3
_EPILOGUE = 'print("first result", time.perf_counter() - start, flush=True)'
_CACHE_VARIABLES = ("CL_DELEGATE_CACHE_DIR", "CUDA_CACHE_PATH", "POCL_CACHE_DIR", "XDG_CACHE_HOME")


def _first_result(
    engine: str, workload: Workload, half: bool, variables: dict[str, str]
) -> tuple[float, float] | None:
    """Return the seconds to a first result from the start of the process, and of the load."""
    program = _PROLOGUE + _PROGRAMS[engine] + _EPILOGUE
    command = [
        sys.executable,
        "-c",
        program,
        str(workload.path),
        str(workload.case_path(0)),
        str(half),
    ]
    start = time.perf_counter()
    with subprocess.Popen(
        command,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        for line in process.stdout or ():
            if line.startswith("first result"):
                return time.perf_counter() - start, float(line.split()[-1])
    return None


def warm_start_seconds(engines: Sequence[str], workload: Workload) -> dict[str, float | None]:
    """Return each engine's median seconds from process start to a result, in f32, warm."""
    times: dict[str, list[float]] = {engine: [] for engine in engines}
    for engine in [*engines] * _STARTS:
        if result := _first_result(engine, workload, False, {}):
            times[engine].append(result[0])
    return {engine: statistics.median(own) if own else None for engine, own in times.items()}


def cold_load_seconds(engine: str, workload: Workload, half: bool) -> float | None:
    """Return the seconds from `load` to a result, with our caches and the driver's empty."""
    empty = Path(workload.folder, f"{engine}.{workload.name}.{half}.cache")
    empty.mkdir()
    times = _first_result(engine, workload, half, dict.fromkeys(_CACHE_VARIABLES, str(empty)))
    return times and times[1]


def arena_of(workload: Workload) -> tuple[int, int]:
    return arena_bytes(workload.path, [x.shape for x in workload.cases()[0][0]])


def arena_bytes(
    model: Path | bytes, shapes: Sequence[tuple[int, ...]] = (), **options: object
) -> tuple[int, int]:
    """Return the arena's bytes, and the most bytes of its tensors that are alive at one step."""
    from cl_delegate.cl import Environment
    from cl_delegate.compiler.pipeline import compile_graph
    from cl_delegate.compiler.schedule.memory_plan import lifetimes_of
    from cl_delegate.options import make_options
    from cl_delegate.tflite.reader import read_network

    graph = read_network(model).graphs[0]
    shapes = shapes or [value.shape for value in graph.inputs]
    compiled = compile_graph(graph, shapes, Environment.shared(), make_options(**options))
    times = range(len(compiled.steps))
    tensors = [
        (life, compiled.storage.descriptor(value).size_in_bytes)
        for value, life in lifetimes_of(compiled.steps, times, compiled.storage).items()
        if compiled.memory.places[value].block in compiled.memory.arena
    ]
    alive = (sum(size for life, size in tensors if life.first <= t <= life.last) for t in times)
    return compiled.plan().arena_bytes, max(alive)
