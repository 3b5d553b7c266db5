"""The `--shape` flag, for the commands that generate their own inputs."""

import dataclasses
import re
from collections.abc import Sequence

import click

from cl_delegate.compiler.passes.precision import require_named_nodes
from cl_delegate.errors import InputError, one_of
from cl_delegate.graph import Graph, Network, Shape
from cl_delegate.options import Options


def _parse(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> list[Shape]:
    for text in texts:
        if not re.fullmatch(r"scalar|[0-9]{1,9}([x,][0-9]{1,9})*", text):
            raise InputError(f"--shape takes sizes such as 1x128, or 'scalar', not {text!r}")
    return [tuple(map(int, re.findall(r"\d+", text))) for text in texts]


shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="1x128",
    callback=_parse,
    help="Once for each input, in order, where the model lets sizes change.",
)


def sized_graph(network: Network, shapes: Sequence[Shape], options: Options) -> Graph:
    """Return the main graph, with `shapes` as its input shapes if any are given."""
    graph = network.graphs[0]
    require_named_nodes(graph, options)
    if not shapes:
        return graph
    if len(shapes) != len(graph.inputs):
        names = one_of(repr(value.name) for value in graph.inputs)
        raise InputError(f"give --shape once for each input of the model ({names})")
    sized = {}
    for value, shape in zip(graph.inputs, shapes, strict=True):
        if not value.allows(shape):
            allowed = value.describe_allowed_shapes()
            raise InputError(f"input {value.name!r} must have the shape {allowed}, not {shape}")
        sized[value] = dataclasses.replace(value, shape=shape, shape_signature=None)
    return graph.substituting(sized)
