"""The `cl-delegate tune` command."""

import time
from pathlib import Path
from typing import Any

import click

from cl_delegate.cl import Environment
from cl_delegate.cli import common
from cl_delegate.cli.calibration import calibrate_device, calibration_text
from cl_delegate.cli.shapes import shape_option, sized_graph
from cl_delegate.compiler.control_flow.shape_inference import static_segments
from cl_delegate.compiler.select.tuning_results import TuningResults
from cl_delegate.graph import Shape
from cl_delegate.options import Options
from cl_delegate.tflite.reader import read_network
from cl_delegate.tuning.tuner import Tuner, TuningOutcome


@click.command()
@click.argument("model", type=common.PATH)
@click.option(
    "--seconds", type=click.IntRange(1), default=120, show_default=True, help="The time budget."
)
@click.option(
    "--calibrate",
    is_flag=True,
    help="First spend half the time on fitting the estimates for all models to this GPU.",
)
@shape_option
@common.member_option
@common.model_options
@common.json_option
def tune(
    model: Path,
    seconds: int,
    calibrate: bool,
    shapes: list[Shape],
    member: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure other kernels for MODEL on this device, and store the faster ones.

    Later loads with the same options use them.
    """
    chosen = Options(**options)
    graph = sized_graph(read_network(model, member=member), shapes, chosen)
    environment = Environment.shared(options["device"])
    path = TuningResults.path_for(environment)
    TuningResults().merge_into(path)  # Fail before tuning if the file cannot be written.
    outcomes = []
    segments = [segment for segment in static_segments(graph) if segment.nodes]
    with common.progress("Tuning, in seconds") as report:
        start = time.monotonic()

        def show_progress(_: float = 0) -> None:
            report(min(int(time.monotonic() - start), seconds), seconds)

        calibration = None
        if calibrate:
            calibration = calibrate_device(
                segments, environment, chosen, seconds / 2, show_progress
            )
        for done, segment in enumerate(segments):
            share = len(segment.nodes) / sum(len(later.nodes) for later in segments[done:])
            budget = share * (seconds - (time.monotonic() - start))
            outcomes.append(Tuner(segment, environment, chosen, show_progress).tune(budget))
    outcome = TuningOutcome.total(outcomes)
    if outcome.results is not None:
        outcome.results.merge_into(path)
    if as_json:
        figures = {
            key: getattr(outcome, key)
            for key in ("before_ms", "after_ms", "candidates", "rejected")
        }
        figures |= {"calibration": calibration} if calibration else {}
        common.print_json(figures | {"stored_in": str(path) if outcome.results else None})
        return
    if calibration:
        click.echo(calibration_text(calibration))
    click.echo(
        f"Tried {outcome.candidates} candidates on {environment.device.name}; "
        f"{outcome.rejected} failed to build or to give the right output."
    )
    if outcome.results is None:
        click.echo(f"None made the model faster than its {outcome.before_ms:.3f} ms.")
    else:
        click.echo(f"{outcome.before_ms:.3f} ms became {outcome.after_ms:.3f} ms. Stored in {path}")
