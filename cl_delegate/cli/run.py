"""The `cl-delegate run` command."""

import os
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from cl_delegate import files
from cl_delegate.cli import common, folders
from cl_delegate.cli.input_files import holds_arrays, read_inputs, usable_metadata
from cl_delegate.cli.labels.files import read_labels
from cl_delegate.cli.labels.matching import Labels
from cl_delegate.cli.photos import Scaling, parse_scaling, require_photo_input
from cl_delegate.cli.summaries import summarizer
from cl_delegate.dtypes import without_bfloat16
from cl_delegate.errors import InputError
from cl_delegate.graph import Network
from cl_delegate.options import Options
from cl_delegate.runtime.inputs import info_of
from cl_delegate.runtime.model import Model
from cl_delegate.tflite.metadata import Metadata
from cl_delegate.tflite.reader import read_network
from cl_delegate.tflite.source import content_of

_MAX_VALUES = 4096


@click.command()
@click.argument("model", type=common.PATH)
@click.argument("inputs", nargs=-1, type=common.PATH, metavar="INPUT...")
@click.option(
    "--labels", type=common.PATH, metavar="FILE", help="Class names: a list, CSV, JSON or YAML."
)
@click.option("--mean", metavar="M", help="Subtracted from pixels of 0 to 255; or R,G,B.")
@click.option("--std", metavar="S", help="Divides them after that; or R,G,B.")
@click.option(
    "--output",
    type=common.PATH,
    metavar="FILE",
    help="Save every output, by name, as .npz; or as .jsonl, a line for each of many files.",
)
@click.option(
    "--max-values",
    type=click.IntRange(min=0),
    metavar="N",
    help=f"In .jsonl, larger outputs are only summarized.  [default: {_MAX_VALUES}]",
)
@common.member_option
@common.model_options
@common.tuning_option
@common.stored_plans_option
@common.json_option
def run(
    model: Path,
    inputs: tuple[Path, ...],
    labels: Path | None,
    mean: str | None,
    std: str | None,
    output: Path | None,
    max_values: int | None,
    member: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run MODEL on photos, .npy or .npz files, given in the order of its inputs.

    Labels, mean and deviation come from the model's metadata, unless the flags give them.

    With --output FILE.jsonl, the model runs once for each file, and an INPUT may be a folder.
    """
    # Validate as much as possible before the slow kernel builds.
    content, origin = content_of(model, member=member)
    network, scaling = read_network(content, origin), parse_scaling(mean, std)
    graph, notes = network.graphs[0], list[str]()
    metadata = usable_metadata(content, graph, notes)
    classes = None if labels is None else read_labels(labels)
    sources = [model, *([labels] if labels else [])]
    if output is not None and output.suffix.lower() == folders.SUFFIX:
        paths = folders.list_files(inputs, [*sources, output, folders.partial_path(output)])
        common.require_writable(output, [*sources, *inputs])
        limit = _MAX_VALUES if max_values is None else max_values
        _run_each(
            network, metadata, paths, scaling, classes, output, limit, notes, as_json, options
        )
        return
    if max_values is not None or any(map(os.path.isdir, inputs)):
        raise InputError("a folder, and --max-values, need --output FILE.jsonl")
    arrays = read_inputs(inputs, graph, metadata, scaling, notes)
    if output is not None:
        common.require_writable(output, [*sources, *inputs])

    with common.progress("Building kernels") as report:
        loaded = Model(network, Options(**options, on_progress=report))
        summarize = summarizer(graph, loaded.outputs, classes, metadata, notes)
        loaded.run(*arrays)  # Some drivers finish compiling at the first launch.
    loaded.reset_state()
    start = time.perf_counter()
    results = loaded.run(*arrays)
    milliseconds = 1e3 * (time.perf_counter() - start)

    summaries = summarize(results)
    if output is not None:
        _save(output, {s["name"]: array for s, array in zip(summaries, results, strict=True)})
    if as_json:
        about = {"device": loaded.device.name, "precision": options["precision"], "notes": notes}
        common.print_json(about | {"milliseconds": milliseconds, "outputs": summaries})
        return
    _print_summaries(summaries)
    timing = f"{milliseconds:.2f} ms on {loaded.device.name}, in {options['precision']}."
    click.echo("\n".join([*notes, timing]))


def _run_each(
    network: Network,
    metadata: Metadata,
    paths: Sequence[Path],
    scaling: Scaling | None,
    classes: Labels | None,
    output: Path,
    max_values: int,
    first_notes: list[str],
    as_json: bool,
    options: dict[str, Any],
) -> None:
    graph = network.graphs[0]
    if output.exists() and not output.is_file():
        raise InputError(f"cannot write {output}: it is not a regular file")
    if scaling is not None:  # Report once what would fail for every photo.
        require_photo_input([info_of(value) for value in graph.inputs], scaling)
    with common.progress("Building kernels") as report:
        loaded = Model(network, Options(**options, on_progress=report))
    summarize = summarizer(graph, loaded.outputs, classes, metadata, first_notes, max_values)
    notes = dict.fromkeys(first_notes)

    def read(path: Path) -> list[NDArray[Any]]:
        own: list[str] = []
        arrays = read_inputs([path], graph, metadata, None if holds_arrays(path) else scaling, own)
        notes.update(dict.fromkeys(own))
        return arrays

    def compute(arrays: list[NDArray[Any]]) -> list[dict[str, Any]]:
        loaded.reset_state()  # A file's result must not depend on the files before it.
        return summarize(loaded.run(*arrays))

    start = time.perf_counter()
    totals = folders.write_results(paths, read, compute, output)
    seconds, device = time.perf_counter() - start, loaded.device.name
    if as_json:
        about = {"device": device, "precision": options["precision"], "notes": list(notes)}
        common.print_json(about | totals._asdict() | {"seconds": seconds})
    else:
        ran = f"Ran {totals.files - totals.failed} of {totals.files} files in {seconds:.1f} s"
        click.echo("\n".join([*notes, f"{ran} on {device}. The results are in {output}."]))
    if totals.failed:
        raise InputError(f"{totals.failed} of {totals.files} files failed; their lines say why")


def _save(path: Path, arrays: dict[str, NDArray[Any]]) -> None:
    """Write a .npz file. Avoid numpy.savez, whose own keywords can collide with the names."""
    try:
        with files.replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, without_bfloat16(array))  # .npy has no such type.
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
                *(number(edge, ".3f") for edge in entry.get("box", ())),
            )
            for entry in summary["top"]
        ]
        edges = ["top", "left", "bottom", "right"] * ("box" in summary["top"][0])
        common.print_table((*batch, summary["measure"], "class", "label", *edges), rows)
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
