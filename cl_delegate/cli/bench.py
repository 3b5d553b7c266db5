"""The `cl-delegate bench` command."""

import sys
import time
from pathlib import Path
from typing import Any

import click
import numpy as np

from cl_delegate.cli import common, language_models
from cl_delegate.cli.shapes import shape_option, sized_graph
from cl_delegate.diagnostics.sample_data import sample_array
from cl_delegate.graph import Shape
from cl_delegate.language.layout import DECODE
from cl_delegate.language.model import LanguageModel, engine_of
from cl_delegate.language.timing import Timing, device_memory, time_text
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
    if language_models.is_language_model(model):
        language_models.refuse_flags_of_other_models(shapes, member)
        _bench_language_model(model, seconds, as_json, options)
        return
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
    about = {"device": loaded.device.name, "load_seconds": load_seconds, "runs": len(times)}
    rows = [("launches a run", str(loaded.plan.launches)), ("runs", str(len(times)))]
    _report(about, rows, times, _memory(loaded), as_json)


def _bench_language_model(
    path: Path, seconds: float, as_json: bool, options: dict[str, Any]
) -> None:
    """Time texts that follow a seeded prompt. A run is one token, until it reaches the host."""
    start = time.perf_counter()
    with common.progress("Building kernels") as report:
        engine = engine_of(LanguageModel(path, **options, on_progress=report))
        length = max(1, min(language_models.PROMPT_TOKENS, engine.context // 2))
        time_text(engine, length, 1)
    load_seconds, deadline = time.perf_counter() - start, time.perf_counter() + seconds
    texts: list[Timing] = []
    while not texts or time.perf_counter() < deadline:
        texts.append(time_text(engine, length, max(2, length)))
    times = [seconds for text in texts for seconds in text.token_seconds]
    first, rate = float(np.median([t.first_token_seconds for t in texts])), len(times) / sum(times)
    about = {
        "device": engine.environment.device.name,
        "load_seconds": load_seconds,
        "runs": len(times),
    }
    about |= {"prompt_tokens": length, "first_token_ms": 1e3 * first, "tokens_per_second": rate}
    rows = [
        (f"first token after a prompt of {length}", f"{1e3 * first:.3f} ms"),
        ("tokens a second", f"{rate:.1f}"),
        ("launches a token", str(engine.plans.get(DECODE).summary.launches)),
        ("tokens", str(len(times))),
    ]
    _report(about, rows, times, device_memory(engine), as_json)


def _report(
    about: dict[str, Any],
    rows: list[tuple[str, str]],
    times: list[float],
    memory: dict[str, int],
    as_json: bool,
) -> None:
    latency = {name: 1e3 * float(np.percentile(times, rank)) for name, rank in _PERCENTILES.items()}
    memory = memory | _host_memory()
    if as_json:
        common.print_json(about | {"latency_ms": latency, "memory_bytes": memory})
        return
    rows = [
        ("device", about["device"]),
        ("load to first result", f"{about['load_seconds']:.2f} s"),
        *rows,
    ]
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
    return {
        "device_arena": sum(context.summary.arena_bytes for context in contexts),
        "device_weights": sum(c.size for block in blocks for c in block.layout.constants),
        "device_inputs_and_outputs": sum(b.size for c in contexts for b in c.executable.io_buffers),
    }


def _host_memory() -> dict[str, int]:
    if sys.platform == "win32":
        return {}
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return {"host_peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}
