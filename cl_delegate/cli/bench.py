"""The `cl-delegate bench` command."""

import sys
import time
from pathlib import Path
from typing import Any

import click
import numpy as np

from cl_delegate.cli import common
from cl_delegate.cli.shapes import shape_option, sized_graph
from cl_delegate.diagnostics.sample_data import sample_array
from cl_delegate.graph import Shape
from cl_delegate.options import Options
from cl_delegate.runtime.model import Model, cached_contexts
from cl_delegate.tflite.reader import read_network

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


@click.command()
@click.argument("model", type=common.PATH)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 1e6),
    default=2.0,
    show_default=True,
    help="Time to measure.",
)
@shape_option
@common.member_option
@common.model_options
@common.tuning_option
@common.stored_plans_option
@common.json_option
def bench(
    model: Path,
    seconds: float,
    shapes: list[Shape],
    member: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure MODEL's load time, latency (numpy in, numpy out) and memory, on seeded noise."""
    start = time.perf_counter()
    with common.progress("Building kernels") as report:
        network, chosen = read_network(model, member=member), Options(**options, on_progress=report)
        network.graphs[0] = sized_graph(network, shapes, chosen)
        loaded = Model(network, chosen)
        inputs = [[sample_array(i.shape, i.dtype, seed) for i in loaded.inputs] for seed in (0, 1)]
        loaded.run(*inputs[0])
    load_seconds = time.perf_counter() - start
    _latencies(loaded, inputs, seconds / 4)
    times = _latencies(loaded, inputs, seconds)
    latency = {name: 1e3 * float(np.percentile(times, rank)) for name, rank in _PERCENTILES.items()}
    memory = _memory(loaded)
    if as_json:
        about = {"device": loaded.device.name, "load_seconds": load_seconds, "runs": len(times)}
        common.print_json(about | {"latency_ms": latency, "memory_bytes": memory})
        return
    rows = [("device", loaded.device.name), ("load to first result", f"{load_seconds:.2f} s")]
    rows += [("launches a run", str(loaded.plan.launches)), ("runs", str(len(times)))]
    rows += [(f"latency, {name}", f"{value:.3f} ms") for name, value in latency.items()]
    rows += [
        (f"memory, {name.replace('_', ' ')}", f"{size / 2**20:.1f} MiB")
        for name, size in memory.items()
    ]
    common.print_table(("measure", "value"), rows)


def _latencies(model: Model, inputs: list[list[Any]], seconds: float) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        model.run(*inputs[len(times) % 2])
        times.append(time.perf_counter() - start)
    return times


def _memory(model: Model) -> dict[str, int]:
    contexts = cached_contexts(model)
    blocks = {block for context in contexts for block in context.executable.constants}
    memory = {
        "device_arena": sum(context.summary.arena_bytes for context in contexts),
        "device_weights": sum(c.size for block in blocks for c in block.layout.constants),
        "device_inputs_and_outputs": sum(b.size for c in contexts for b in c.executable.io_buffers),
    }
    if sys.platform != "win32":
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        memory["host_peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return memory
