"""The report of `verify`, as a JSON document and as text."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from cl_delegate.cli import common
from cl_delegate.diagnostics import node_checks, verification
from cl_delegate.diagnostics.deviation import Deviation
from cl_delegate.diagnostics.node_checks import Check
from cl_delegate.diagnostics.verification import Report
from cl_delegate.errors import one_of, printable
from cl_delegate.graph import Graph
from cl_delegate.options import Options

Entry = dict[str, Any]


def document(graph: Graph, report: Report, options: Options) -> Entry:
    def outputs(deviations: Sequence[Deviation]) -> list[Entry]:
        pairs = zip(graph.outputs, deviations, strict=False)
        return [{"name": value.name, "error": _error(deviation)} for value, deviation in pairs]

    culprit = None
    if report.culprit is not None:
        culprit = _node(report.culprit) | {"nodes": [node.index for node in report.culprit.nodes]}
    cure = {"options": report.cure, "outputs": outputs(report.cured_outputs)}
    lacking = {check.node.op for check in report.checks if check.used_default_resolver}
    return {
        "passed": report.passed,
        "finding": report.finding,
        "explanation": list(_explanation(report)),
        "device": report.device,
        "precision": options.precision,
        "tolerance": report.tolerance,
        "oracle": {
            "resolver": "default" if report.used_default_resolver else "reference",
            "operators_without_reference": sorted(lacking),
            "weights_dequantized": report.has_dequantized,
        },
        "outputs": outputs(report.outputs),
        "nodes": list(map(_node, report.checks)),
        "culprit": culprit,
        "cure": cure if report.cure else None,
    }


def _node(check: Check) -> Entry:
    return {
        "index": check.node.index,
        "operator": check.node.op,
        "name": check.node.output.name,
        "verdict": check.verdict,
        "error": _error(check.total),
        "own": check.own and _error(check.own),
        "inherited": check.inherited and _error(check.inherited),
    }


def _error(deviation: Deviation) -> Entry:
    """Convert a deviation to JSON, with None for infinity."""
    numbers = {"absolute": deviation.absolute, "relative": deviation.relative}
    finite = {key: number if math.isfinite(number) else None for key, number in numbers.items()}
    return finite | {"in_steps": deviation.in_steps}


def _explanation(report: Report) -> Iterator[str]:
    finding, culprit = report.finding, report.culprit
    for verdict, text in (
        (node_checks.OVERFLOWS, "Nodes that overflow in half precision"),
        (node_checks.LOSES_ACCURACY, "Nodes that underflow or cancel in half precision"),
        (node_checks.UNCHECKED, "Nodes that could not be checked on their own"),
    ):
        if indices := [check.node.index for check in report.checks if check.verdict == verdict]:
            yield f"{text}: {_spans(indices)}."
    if culprit is not None:
        assert culprit.own is not None and culprit.inherited is not None
        own, inherited = (_short(_error(part)) for part in (culprit.own, culprit.inherited))
        errors = f"its own error is {own}, and it inherits {inherited}"
        seen = {check.node for check in report.checks}
        kernel = one_of(node.label for node in culprit.nodes if node in seen)
        yield {
            verification.NODE: f"The first to go wrong is {culprit.node.label}: {errors}.",
            verification.FUSION: f"Every node is right alone. The first kernel to go wrong with "
            f"fusion is that of {kernel}: {errors}.",
            verification.CHAINING: f"Every node is right alone. The first kernel to go wrong in a "
            f"chain is that of {kernel}: {errors}.",
        }[finding]
    elif finding == verification.AGREES:
        yield "Every output is within the tolerance, and no node is wrong."
    elif finding == verification.AMPLIFIES_ROUNDING:
        yield "An output is beyond the tolerance, but every node is right on the inputs it got."
        yield "This model amplifies rounding, as it would between any two runtimes."
    elif finding == verification.HALF_PRECISION:
        yield "No node is wrong, but half precision takes an output beyond the tolerance."
        if kept := report.cure.get("float32_nodes"):
            yield f"The setting below keeps {len(kept)} of the nodes in float32."
    else:
        call = 1 + (report.first_wrong_call or 0)
        yield f"An output of call {call} is wrong, and no node was seen to be in the first."
        if finding != verification.UNLOCATED:
            yield f"It happens only with {finding}, and not while the tensors are watched."
        strayed = (c for c in report.checks if c.total.relative > report.tolerance)
        if first := next(strayed, None):
            yield f"The first result beyond the tolerance is that of {first.node.label}."


def print_document(found: Entry) -> None:
    rows = [
        (
            node["index"],
            node["operator"],
            *_columns(node["error"]),
            _short(node["own"]),
            _short(node["inherited"]),
            "" if node["verdict"] == node_checks.RIGHT else node["verdict"],
        )
        for node in found["nodes"]
    ]
    common.print_table(("node", "operator", "absolute", "relative", "own", "inherited", ""), rows)
    click.echo()
    _print_outputs(found["outputs"], found["cure"])
    lines = ["", *found["notes"], _oracle_text(found), *found["explanation"]]
    if found["cure"]:
        options = found["cure"]["options"]
        keywords = one_of(f"{key}={value!r}" for key, value in options.items())
        flags = " ".join(flags_for(options)) or "--precision f32"
        lines += ["This setting brings every output within the tolerance:"]
        lines += [f"  on the command line:       {flags}"]
        lines += [f"  for load and GpuDelegate:  {keywords}"]
    if saved := found["saved"]:
        outcome = "It fails alone too" if saved["fails_alone"] else "It does not fail alone"
        lines += [f"Wrote {' and '.join(saved['files'])}. {outcome}:", f"  {saved['command']}"]
    lines.append("PASSED" if found["passed"] else "FAILED")
    click.echo("\n".join(map(printable, lines)))


def _print_outputs(outputs: Sequence[Entry], cure: Entry | None) -> None:
    rows = [[output["name"], *_columns(output["error"])] for output in outputs]
    for row, output in zip(rows, cure["outputs"] if cure else (), strict=False):
        row.append(_short(output["error"]))
    header = ["output", "absolute", "relative", *(["with the setting"] if cure else [])]
    common.print_table(header, rows)


def _oracle_text(found: Entry) -> str:
    oracle, source = found["oracle"], "reference kernels"
    if oracle["resolver"] == "default":
        lacking = one_of(oracle["operators_without_reference"]) or "this model"
        source = f"default resolver, since its reference kernels cannot run {lacking}"
    weights = " The quantized weights of float operators were dequantized for it."
    text = f"Compared {found['precision']} on {found['device']} with LiteRT's {source}."
    return text + weights if oracle["weights_dequantized"] else text


def _number(number: float | None) -> str:
    return "inf" if number is None else f"{number:.2g}"


def _columns(error: Entry) -> tuple[str, str]:
    absolute = _short(error) if error["in_steps"] else _number(error["absolute"])
    return absolute, _number(error["relative"])


def _short(error: Entry | None) -> str:
    if error is None:
        return "-"
    if not error["in_steps"] or error["absolute"] is None:
        return _number(error["relative"])
    return f"{error['absolute']:.0f} step{'s' * (error['absolute'] != 1)}"


def flags_for(options: Mapping[str, Any]) -> list[str]:
    """Convert keywords of `load` to command-line flags, omitting those at their defaults."""
    flags = []
    for key, value in options.items():
        name = key.replace("_", "-")
        if value == getattr(Options(), key):
            continue
        if isinstance(value, bool):
            flags.append(f"--{name}" if value else f"--no-{name}")
        else:
            text = _spans(value) if key == "float32_nodes" else getattr(value, "name", str(value))
            flags += [f"--{name}", text]
    return flags


def _spans(indices: Sequence[int]) -> str:
    """Format sorted indices as ranges, such as 3,7,10-14."""
    runs = itertools.groupby(enumerate(indices), key=lambda entry: entry[1] - entry[0])
    spans = [[index for _, index in run] for _, run in runs]
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
