"""The `cl-delegate verify` command."""

import math
import shlex
import sys
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from cl_delegate.cli import common, verify_text
from cl_delegate.cli.input_files import read_inputs, usable_metadata
from cl_delegate.cli.photos import parse_scaling
from cl_delegate.diagnostics.bug_report import arrays_path, write_bug_report
from cl_delegate.diagnostics.sample_data import sample_array
from cl_delegate.diagnostics.verification import verify_model
from cl_delegate.errors import InputError
from cl_delegate.graph import Value
from cl_delegate.options import Options
from cl_delegate.runtime.model import Model
from cl_delegate.tflite.reader import read_network
from cl_delegate.tflite.source import content_of


@click.command()
@click.argument("model", type=common.PATH)
@click.argument("inputs", nargs=-1, type=common.PATH, metavar="[INPUT]...")
@click.option("--mean", metavar="M", help="Subtracted from pixels of 0 to 255; or R,G,B.")
@click.option("--std", metavar="S", help="Divides them after that; or R,G,B.")
@click.option(
    "--tolerance",
    type=float,
    metavar="SHARE",
    help="Relative to an output's max-abs. Default: 1e-4, 0.03 in half, one step if quantized.",
)
@click.option(
    "--save-node",
    type=common.PATH,
    metavar="FILE.tflite",
    help="Write a wrong node as a model, and its inputs as FILE.npz, for a bug report.",
)
@common.member_option
@common.model_options
@common.tuning_option
@common.json_option
def verify(
    model: Path,
    inputs: tuple[Path, ...],
    mean: str | None,
    std: str | None,
    tolerance: float | None,
    save_node: Path | None,
    member: str | None,
    as_json: bool,
    **keywords: Any,
) -> None:
    """Compare MODEL with LiteRT, node by node, and name the cause of a difference.

    The inputs are those of `run`, or else seeded noise. The exit status is 3 if it finds a fault.
    """
    if tolerance is not None and not 0 < tolerance < math.inf:
        raise InputError(f"--tolerance is a relative error above 0, not {tolerance}")
    content, origin = content_of(model, member=member)
    options, network = Options(**keywords), read_network(content, origin)
    graph, notes, scaling = network.graphs[0], list[str](), parse_scaling(mean, std)
    if inputs:
        arrays = read_inputs(inputs, graph, usable_metadata(content, graph, notes), scaling, notes)
    elif scaling is not None:
        raise InputError("--mean and --std scale photos, and no input is given")
    else:
        Model(network, options).close()  # Refuse oversized inputs before allocating noise for them.
        arrays = [_noise(value, seed) for seed, value in enumerate(graph.inputs)]
        notes.append("The inputs were seeded noise. Real ones tell more about accuracy.")
    if save_node is not None:
        if save_node.suffix != ".tflite":
            raise InputError(f"--save-node takes a name that ends in .tflite, not {save_node}")
        for path in (save_node, arrays_path(save_node)):
            common.require_writable(path, [model, *inputs])

    saved = None
    with common.progress("Comparing") as on_step:
        report = verify_model(content, network, arrays, options, tolerance, on_step)
        if save_node is not None and report.culprit is not None:
            its_options, fails = write_bug_report(save_node, content, network, report, options)
            paths = [str(save_node), str(arrays_path(save_node))]
            flags = verify_text.flags_for({key: getattr(its_options, key) for key in keywords})
            command = shlex.join(["cl-delegate", "verify", *paths, *flags])
            saved = {"files": paths, "fails_alone": fails, "command": command}
        elif save_node is not None:
            notes.append(f"No node is wrong, so {save_node} was not written.")
    document = verify_text.document(graph, report, options) | {"saved": saved, "notes": notes}
    if as_json:
        common.print_json(document)
    else:
        verify_text.print_document(document)
    if not report.passed:
        sys.exit(common.FAULT_STATUS)


def _noise(value: Value, seed: int) -> NDArray[Any]:
    """Generate an input. Plain integers may be indices, so only uint8 and quantized span a type."""
    if value.quantization is None and value.dtype != np.uint8:
        return sample_array(value.shape, value.dtype, seed)
    limits, generator = np.iinfo(value.dtype), np.random.default_rng(seed)
    return np.asarray(generator.integers(limits.min, limits.max, value.shape, value.dtype, True))
