"""The `cl-delegate profile` command."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import click

from cl_delegate.cl import Environment
from cl_delegate.cli import common
from cl_delegate.cli.language_models import chosen_graph, step_option
from cl_delegate.cli.shapes import shape_option
from cl_delegate.diagnostics.peak_rates import PeakRates, measure_peak_rates
from cl_delegate.diagnostics.profile import KernelProfile, profile_graph, trace_document
from cl_delegate.errors import InputError
from cl_delegate.graph import Shape
from cl_delegate.options import Options


@click.command()
@click.argument("model", type=common.PATH)
@click.option("--trace", type=common.PATH, metavar="FILE.json", help="Write a trace for Perfetto.")
@shape_option
@step_option
@common.member_option
@common.model_options
@common.tuning_option
@common.json_option
def profile(
    model: Path,
    trace: Path | None,
    shapes: list[Shape],
    step: str | None,
    member: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Show each kernel's time, FLOP/s and GB/s, beside the device's measured limits."""
    graph, inputs = chosen_graph(model, member, step, shapes, Options(**options))
    if trace is not None:
        common.require_writable(trace, [model])
    environment = Environment.shared(options["device"])
    with common.progress("Building kernels") as report:
        kernels = profile_graph(graph, environment, Options(**options, on_progress=report), inputs)
        peaks = measure_peak_rates(environment)
    if trace is not None:
        try:
            trace.write_text(json.dumps(trace_document(kernels)))
        except OSError as error:
            raise InputError(f"cannot write {trace}: {error.strerror}") from None
    if as_json:
        about = {"device": environment.device.name, "limits": peaks._asdict()}
        common.print_json(about | {"kernels": list(map(dataclasses.asdict, kernels))})
        return
    header = (
        "launch",
        "operators",
        "variant",
        "result",
        "µs",
        "GFLOP/s",
        "of limit",
        "GB/s",
        "of limit",
    )
    common.print_table(header, [_row(kernel, peaks) for kernel in kernels])
    total = max((kernel.start_us + kernel.duration_us for kernel in kernels), default=0.0)
    click.echo(
        f"{total:.0f} µs on {environment.device.name}. Its limits, which a cache or a matrix unit "
        f"can pass: {peaks.bytes_per_second / 1e9:.0f} GB/s in a copy, and "
        f"{peaks.flops_per_second / 1e9:.0f} GFLOP/s in float32."
    )


def _row(kernel: KernelProfile, peaks: PeakRates) -> list[object]:
    row: list[object] = [kernel.launch, "+".join(kernel.operators), kernel.variant]
    row += [common.shape_text(kernel.shape), f"{kernel.duration_us:.1f}"]
    for amount, peak in (
        (kernel.flops, peaks.flops_per_second),
        (kernel.bytes, peaks.bytes_per_second),
    ):
        rate = 1e6 * amount / kernel.duration_us if kernel.duration_us else None
        row += ["-", "-"] if rate is None else [f"{rate / 1e9:.1f}", f"{rate / peak:.0%}"]
    return row
