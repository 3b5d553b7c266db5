"""`cl-delegate run`."""

import math
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from cl_delegate import files
from cl_delegate.cli import common
from cl_delegate.cli.input_files import read_inputs
from cl_delegate.cli.labels import read_labels
from cl_delegate.cli.photos import Scaling
from cl_delegate.cli.summaries import names_by_output, summarize
from cl_delegate.errors import InputError
from cl_delegate.options import Options
from cl_delegate.runtime.inputs import checked_array, info_of
from cl_delegate.runtime.model import Model
from cl_delegate.tflite.reader import read_network


@click.command()
@click.argument("model", type=common.PATH)
@click.argument("inputs", nargs=-1, type=common.PATH, metavar="INPUT...")
@click.option("--labels", type=common.PATH, metavar="FILE", help="Class names, one on each line.")
@click.option("--mean", metavar="M", help="Subtracted from pixels of 0 to 255; or R,G,B.")
@click.option("--std", metavar="S", help="Divides them after that; or R,G,B.")
@click.option("--output", type=common.PATH, metavar="FILE.npz", help="Save every output, by name.")
@common.model_options
@common.tuning_option
@common.json_option
def run(
    model: Path,
    inputs: tuple[Path, ...],
    labels: Path | None,
    mean: str | None,
    std: str | None,
    output: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Runs MODEL on photos, .npy or .npz files, given in the order of its inputs."""
    # All that can be checked without a build comes first.
    network = read_network(model)
    expected = network.graphs[0].inputs
    notes: list[str] = []
    arrays = read_inputs(inputs, [info_of(value) for value in expected], _scaling(mean, std), notes)
    arrays = [checked_array(array, value) for array, value in zip(arrays, expected, strict=True)]
    classes = None if labels is None else read_labels(labels)
    if output is not None:
        common.require_writable(output, [model, *inputs, *([labels] if labels else [])])

    with common.progress("Building kernels") as report:
        loaded = Model(network, Options(**options, on_progress=report))
        shapes = [info.shape for info in loaded.outputs]
        names = names_by_output(classes, shapes) if classes else [None] * len(shapes)
        loaded.run(*arrays)  # Some drivers finish compiling at the first launch.
    start = time.perf_counter()
    results = loaded.run(*arrays)
    milliseconds = 1e3 * (time.perf_counter() - start)

    keys = _distinct([info.name for info in loaded.outputs])
    if output is not None:
        _save(output, dict(zip(keys, results, strict=True)))
    summaries = list(map(summarize, keys, results, names))
    if as_json:
        about = {"device": loaded.device.name, "precision": options["precision"], "notes": notes}
        common.print_json(about | {"milliseconds": milliseconds, "outputs": summaries})
        return
    _print_summaries(summaries)
    timing = f"{milliseconds:.2f} ms on {loaded.device.name}, in {options['precision']}."
    click.echo("\n".join([*notes, timing]))


def _scaling(mean: str | None, std: str | None) -> Scaling | None:
    if mean is None and std is None:
        return None
    if mean is None or std is None:
        raise InputError("--mean and --std go together; --mean 0 --std 255 gives 0..1")
    try:
        scaling = Scaling(*(tuple(map(float, text.split(","))) for text in (mean, std)))
    except ValueError:
        raise InputError(f"--mean and --std take numbers, not {mean!r} and {std!r}") from None
    if not all(map(math.isfinite, scaling.mean + scaling.std)) or 0 in scaling.std:
        raise InputError("--mean and --std must be finite, and --std cannot be zero")
    return scaling


def _distinct(names: Sequence[str]) -> list[str]:
    usable = len(set(names)) == len(names) and all(name and name.isprintable() for name in names)
    return list(names) if usable else [f"out{position}" for position in range(len(names))]


def _save(path: Path, arrays: dict[str, NDArray[Any]]) -> None:
    """numpy.savez takes names as keywords, so it cannot store every one."""
    try:
        with files.replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _print_summaries(summaries: list[dict[str, Any]]) -> None:
    def number(value: float | None, form: str = ".4g") -> str:
        return "-" if value is None else format(value, form)

    for summary in (summary for summary in summaries if "top" in summary):
        batch = ["item"] if summary["top"][-1]["item"] else []
        rows = [
            (
                *(entry[key] for key in batch),
                number(entry["score"], ".3f"),
                entry["index"],
                entry["label"],
            )
            for entry in summary["top"]
        ]
        common.print_table((*batch, summary["measure"], "class", "label"), rows)
    rows = [
        (
            s["name"],
            common.shape_text(s["shape"]),
            s["dtype"],
            *(number(s[k]) for k in ("min", "max", "mean")),
        )
        for s in summaries
        if "top" not in s
    ]
    if rows:
        common.print_table(("output", "shape", "type", "min", "max", "mean"), rows)
    for summary in summaries:
        if summary["not_finite"]:
            click.echo(f"{summary['name']!r} has {summary['not_finite']} NaN or infinite values.")
