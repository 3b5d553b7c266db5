"""`cl-delegate tune`."""

from pathlib import Path
from typing import Any

import click

from cl_delegate.cl import Environment
from cl_delegate.cli import common
from cl_delegate.compiler.tuning_results import TuningResults
from cl_delegate.options import Options
from cl_delegate.tflite.reader import read_network
from cl_delegate.tuning.tuner import Tuner


@click.command()
@click.argument("model", type=common.PATH)
@click.option(
    "--seconds", type=click.IntRange(1), default=120, show_default=True, help="The time budget."
)
@common.model_options
@common.json_option
def tune(model: Path, seconds: int, as_json: bool, **options: Any) -> None:
    """Measures other kernels for MODEL on this device, and stores the faster ones.

    Later loads with the same options use them.
    """
    graph = read_network(model).graphs[0]
    environment = Environment.shared(options["device"])
    path = TuningResults.path_for(environment)
    TuningResults().merge_into(path)  # A file that cannot be kept should fail before the work.
    with common.progress("Tuning, in seconds") as report:
        tuner = Tuner(
            graph,
            environment,
            Options(**options),
            lambda used: report(min(int(used), seconds), seconds),
        )
        outcome = tuner.tune(seconds)
    if outcome.results is not None:
        outcome.results.merge_into(path)
    if as_json:
        figures = {
            key: getattr(outcome, key)
            for key in ("before_ms", "after_ms", "candidates", "rejected")
        }
        common.print_json(figures | {"stored_in": str(path) if outcome.results else None})
        return
    click.echo(
        f"Tried {outcome.candidates} candidates on {environment.device.name}; "
        f"{outcome.rejected} failed to build or to give the right output."
    )
    if outcome.results is None:
        click.echo(f"None made the model faster than its {outcome.before_ms:.3f} ms.")
    else:
        click.echo(f"{outcome.before_ms:.3f} ms became {outcome.after_ms:.3f} ms. Stored in {path}")
