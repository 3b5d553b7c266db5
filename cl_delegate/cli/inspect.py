"""The `cl-delegate inspect` command."""

import collections
import dataclasses
import math
from typing import Any

import click

from cl_delegate.cl import Environment
from cl_delegate.cli import language_models
from cl_delegate.cli.common import (
    json_option,
    member_option,
    model_options,
    print_json,
    print_table,
    shape_text,
    tuning_option,
)
from cl_delegate.cli.input_files import usable_metadata
from cl_delegate.cli.pass_log import PassLog
from cl_delegate.cli.shapes import shape_option, sized_graph
from cl_delegate.cli.targets import device_or_target, target_option
from cl_delegate.compiler.compilation import Compilation
from cl_delegate.compiler.control_flow.shape_inference import static_segments
from cl_delegate.compiler.pipeline import run_pipeline
from cl_delegate.errors import DeviceError, UnsupportedError, printable
from cl_delegate.graph import Shape, Value
from cl_delegate.options import Options
from cl_delegate.plan.summary import Plan, join_plans
from cl_delegate.tflite.metadata import Metadata
from cl_delegate.tflite.reader import read_network
from cl_delegate.tflite.source import content_of


@click.command()
@click.argument("model")
@shape_option
@language_models.step_option
@member_option
@model_options
@target_option
@tuning_option
@click.option("--passes", is_flag=True, help="Show each pass's time, and the graph after it.")
@click.option("--explain", is_flag=True, help="Say why fusions that nearly fit were declined.")
@json_option
def inspect(
    model: str,
    shapes: list[Shape],
    passes: bool,
    explain: bool,
    step: str | None,
    member: str | None,
    target: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Show a model's inputs, outputs and operators, and its plan or what is unsupported."""
    options["device"] = device_or_target(options["device"], target)
    chosen, notes = Options(**options), list[str]()
    if language_models.is_language_model(model):
        language_models.refuse_flags_of_other_models(shapes, member)
        found = language_models.LanguageStep(model, step, chosen)
        graph, signatures = found.graph, found.steps
        about = {"metadata": None, "language_model": found.document}
    else:
        language_models.refuse_step(step)
        content, origin = content_of(model, member=member)
        network = read_network(content, origin)
        graph, signatures = sized_graph(network, shapes, chosen), list(network.signatures)
        about = {"metadata": _metadata_document(usable_metadata(content, graph, notes))}
    try:
        segments, unsupported = static_segments(graph), []
    except UnsupportedError as error:
        segments, unsupported = [], list(error.reasons)
    report: dict[str, Any] = {
        "inputs": [_tensor(value) for value in graph.inputs],
        "outputs": [_tensor(value) for value in graph.outputs],
        "signatures": signatures,
        **about,
        "notes": notes,
        "operators": dict(collections.Counter(node.op for node in graph.nodes).most_common()),
        "unsupported": unsupported,
        "device": None,
    }
    plan, failure, log = None, None, PassLog(passes=passes, declines=explain)
    if not report["unsupported"]:
        try:
            environment = Environment.shared(options["device"])
            plans = []
            for segment in segments:
                state = Compilation(segment, [v.shape for v in segment.inputs], environment, chosen)
                plans.append(run_pipeline(state, log.observer()).plan())
            plan = join_plans(plans)
            report["device"] = environment.device.name
        except DeviceError as error:
            failure = error  # The rest needs no device, so it is still shown.
    if as_json:
        print_json(report | {"plan": plan and _plan_document(plan)} | log.document())
    else:
        _print_report(report, plan)
        log.print()
    if failure:
        raise failure


def _tensor(value: Value) -> dict[str, Any]:
    quantization = value.quantization
    return {
        "name": value.name,
        "shape": value.shape,
        "shape_signature": value.shape_signature or value.shape,
        "dtype": value.dtype.name,
        "quantization": dataclasses.asdict(quantization) if quantization else None,
    }


def _metadata_document(metadata: Metadata) -> dict[str, Any]:
    """Keep what a reader needs, with the number of labels and the sizes of the files."""
    return {
        "name": metadata.name,
        "inputs": [
            {"mean": _finite(entry.mean), "std": _finite(entry.std)} for entry in metadata.inputs
        ],
        "outputs": [{"labels": len(entry.labels)} for entry in metadata.outputs],
        "files": {name: len(content) for name, content in metadata.files.items()},
    }


def _finite(numbers: tuple[float, ...]) -> list[float | None]:
    return [number if math.isfinite(number) else None for number in numbers]


def _print_metadata(report: dict[str, Any]) -> None:
    metadata, lines = report["metadata"], list(report["notes"])
    if metadata["name"]:
        lines.append(f"The model is called {metadata['name']!r}.")
    for tensor, entry in zip(report["inputs"], metadata["inputs"], strict=True):
        if entry["mean"]:
            lines.append(f"{tensor['name']!r} wants (x - {entry['mean']}) / {entry['std']}.")
    for tensor, entry in zip(report["outputs"], metadata["outputs"], strict=True):
        if entry["labels"]:
            lines.append(f"Labels of {tensor['name']!r}: {entry['labels']}.")
    lines += [f"Attached: {name!r}, {size:,} bytes." for name, size in metadata["files"].items()]
    if lines:
        click.echo("\n  ".join(["\nMetadata:", *lines]))


def _plan_document(plan: Plan) -> dict[str, Any]:
    document = dataclasses.asdict(plan)
    for operation in document["operations"]:
        operation["storage"] = operation["storage"].name
    return document


def _print_report(report: dict[str, Any], plan: Plan | None) -> None:
    if "language_model" in report:
        language_models.print_language_model(report["language_model"])
    rows = [
        (role, tensor["name"], shape_text(tensor["shape_signature"]), tensor["dtype"])
        for role in ("input", "output")
        for tensor in report[f"{role}s"]
    ]
    print_table(("tensor", "name", "shape", "type"), rows)
    if report["signatures"]:
        click.echo(f"\nSignatures: {printable(', '.join(report['signatures']))}")
    if report["metadata"]:
        _print_metadata(report)
    click.echo()
    print_table(("operator", "count"), list(report["operators"].items()))
    if report["unsupported"]:
        click.echo("\n  ".join(["\nUnsupported:", *report["unsupported"]]))
    else:
        click.echo("\nEvery operator is supported.")
    if plan:
        click.echo(f"\nPlan on {report['device']}:\n{plan}")
