"""The `cl-delegate dump-kernels` command."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from cl_delegate.cl import CLProgram, Environment
from cl_delegate.cli import common
from cl_delegate.cli.language_models import chosen_graph, step_option
from cl_delegate.cli.shapes import shape_option
from cl_delegate.cli.targets import device_or_target, target_option
from cl_delegate.codegen.capabilities import capabilities_for
from cl_delegate.compiler.select.selection import Choice, cheapest
from cl_delegate.diagnostics import dump
from cl_delegate.diagnostics.samples import sample_graph
from cl_delegate.errors import DeviceError, InputError
from cl_delegate.graph import Node, Shape
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.conv.convolution import VARIANT_NAMES
from cl_delegate.ops.definition import Variant
from cl_delegate.options import Options


@click.command("dump-kernels")
@click.argument("model", type=common.PATH, required=False)
@click.option(
    "-o", "--output", type=common.PATH, required=True, metavar="DIR", help="A folder of its own."
)
@click.option("--op", metavar="NAME", help="Instead of a model: each variant of this operator.")
@click.option(
    "--all", "everything", is_flag=True, help="Instead of a model: those of every operator."
)
@click.option("--binary", is_flag=True, help="Add the driver's output, which is PTX on NVIDIA.")
@click.option("--check", is_flag=True, help="Build each written file again, on its own.")
@shape_option
@step_option
@common.member_option
@common.model_options
@target_option
@common.tuning_option
@common.json_option
def dump_kernels(
    model: Path | None,
    output: Path,
    op: str | None,
    everything: bool,
    binary: bool,
    check: bool,
    shapes: list[Shape],
    step: str | None,
    member: str | None,
    target: str | None,
    as_json: bool,
    **keywords: Any,
) -> None:
    """Write each kernel of MODEL exactly as it is built, with an index."""
    if (model is not None) + (op is not None) + everything != 1:
        raise InputError("give one of MODEL, --op NAME and --all")
    if op is not None and op not in REGISTRY:
        raise InputError(f"there is no operator {op!r}; docs/operators.md lists them")
    if model is None and keywords["conv_variant"]:
        raise InputError("--conv-variant needs a MODEL; without one, every variant is written")
    of_a_model = {
        "--float32-nodes": keywords["float32_nodes"],
        "--shape": shapes,
        "--step": step,
        "--member": member,
    }
    for flag, given in of_a_model.items():
        if model is None and given:
            raise InputError(f"{flag} needs a MODEL")
    if target and (binary or check):
        raise InputError(f"{'--binary' if binary else '--check'} needs a device, not a --target")
    keywords["device"] = device_or_target(keywords["device"], target)
    graph = (
        None if model is None else chosen_graph(model, member, step, shapes, Options(**keywords))[0]
    )
    dump.require_own_folder(output)
    environment = Environment.shared(keywords["device"])
    with common.progress("Building kernels") as report:
        if graph is not None:
            kernels = dump.collect(graph, environment, Options(**keywords, on_progress=report))
        else:
            kernels = _of_registry(
                [op] if op else list(REGISTRY), environment, Options(**keywords), report
            )
        index = dump.write(kernels, output, environment.device, binary)
        failures = [(k["file"], k["error"]) for k in index["kernels"] if k["error"]]
        if check and not failures:
            failures = _build_again(index["kernels"], output, environment, report)
    if as_json:
        common.print_json(index)
    else:
        _print_index(index["kernels"])
        click.echo(f"Wrote {len(kernels)} kernels and {dump.INDEX} to {output}.")
    if failures:
        raise DeviceError("\n".join(f"{output / file}: {error}" for file, error in failures))


def _of_registry(
    names: Sequence[str],
    environment: Environment,
    options: Options,
    report: Callable[[int, int], None],
) -> list[dump.DumpedKernel]:
    capabilities = capabilities_for(environment.device, options)
    kernels, left_out = [], set()
    for done, name in enumerate(names):
        report(done, len(names))
        variants = REGISTRY[name].variants
        left_out |= {v.name for v in variants if v.unmet_need(capabilities)}
        # A fully connected layer has no window.
        unfit = left_out | ({"direct"} if name == "FULLY_CONNECTED" else set())
        if not variants:
            kernels += dump.collect(sample_graph(name), environment, options)
        for variant in (v for v in variants if v.name not in unfit):
            kernels += _of_variant(name, variant, environment, options)
    if left_out:
        click.echo(
            f"Left out, since they need a matrix unit: {', '.join(sorted(left_out))}", err=True
        )
    return kernels


def _of_variant(
    op: str, variant: Variant, environment: Environment, options: Options
) -> list[dump.DumpedKernel]:
    """Return the kernels of an operator's sample, or none if the variant cannot run that sample."""
    graph = sample_graph(op, variant.name)
    if variant.name in VARIANT_NAMES:
        forced = dataclasses.replace(options, conv_variant=variant.name)
        return dump.collect(graph, environment, forced)
    if variant.only_alone and options.chaining is None:
        options = dataclasses.replace(options, chaining=False)
    offered: list[Choice] = []

    def prefer_variant(node: Node, choices: Sequence[Choice]) -> Choice:
        own = [choice for choice in choices if choice.variant.name == variant.name]
        offered.extend(own)
        return cheapest(node, own or choices)

    kernels = dump.collect(graph, environment, options, prefer_variant)
    return kernels if offered else []


def _build_again(
    entries: Sequence[dict[str, Any]],
    folder: Path,
    environment: Environment,
    report: Callable[[int, int], None],
) -> list[tuple[str, str]]:
    failures = []
    for done, entry in enumerate(entries):
        report(done, len(entries))
        source = (folder / entry["file"]).read_text(encoding="utf-8")
        try:
            CLProgram.from_source(environment.context, source, entry["build_options"])
        except DeviceError as error:
            failures.append((entry["file"], str(error)))
    return failures


def _print_index(entries: Sequence[dict[str, Any]]) -> None:
    rows = []
    for entry in entries:
        for operation in entry["operations"]:
            result = operation["tensors"]["dst"]
            rows.append(
                (
                    entry["file"],
                    "+".join(node["operator"] for node in operation["nodes"]),
                    operation["variant"],
                    common.shape_text(result["shape"]),
                    "dense" if result["layout"] == "DENSE" else result["storage"],
                    f"{entry['groups']} x {entry['group_size']}",
                )
            )
    common.print_table(("file", "operators", "variant", "result", "storage", "groups x size"), rows)
