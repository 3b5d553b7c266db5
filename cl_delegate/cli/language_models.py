"""Lets the commands that look into a model take a step of a .litertlm file."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Sequence
from typing import Any

import click
import numpy as np

from cl_delegate.cl import Environment
from cl_delegate.cli import common
from cl_delegate.cli.shapes import sized_graph
from cl_delegate.errors import DeviceError, InputError
from cl_delegate.graph import Graph, Shape
from cl_delegate.language.container import Container
from cl_delegate.language.layout import DECODE
from cl_delegate.language.metadata import read_metadata
from cl_delegate.language.step_plans import step_graphs
from cl_delegate.options import Options
from cl_delegate.tflite.reader import read_network
from cl_delegate.tflite.source import LANGUAGE_MODEL_MAGIC

# A measured decode step follows this many tokens, or half the cache if that is less.
PROMPT_TOKENS = 128

step_option = click.option(
    "--step",
    metavar="NAME",
    help="For a .litertlm file: decode (the default), or such as prefill_128.",
)


def is_language_model(path: str | os.PathLike[str]) -> bool:
    if os.fspath(path).endswith(".litertlm"):
        return True
    if os.path.isfile(path):  # Reading from a pipe would use its bytes up.
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return file.read(len(LANGUAGE_MODEL_MAGIC)) == LANGUAGE_MODEL_MAGIC
    return False


def refuse_flags_of_other_models(shapes: Sequence[Shape], member: str | None) -> None:
    if shapes or member is not None:
        raise InputError(
            f"{'--shape' if shapes else '--member'} does not apply to a .litertlm file"
        )


def refuse_step(step: str | None) -> None:
    if step is not None:
        raise InputError("--step applies only to a .litertlm file")


class LanguageStep:
    """Holds the graph of one step, and a description of the file that it comes from."""

    def __init__(self, path: str | os.PathLike[str], step: str | None, options: Options) -> None:
        container, max_buffer = Container(path), sys.maxsize
        with container.naming_errors():
            metadata = read_metadata(container)
        with contextlib.suppress(DeviceError):  # Most of `inspect` needs no device.
            max_buffer = Environment.shared(options.device).device.limits.max_allocation_size
        graphs, step = step_graphs(container, metadata, options, max_buffer), step or DECODE
        with container.naming_errors():
            self.graph = graphs.graph(step)
        layout = graphs.layout
        self.steps = [DECODE, *layout.prefills]
        position = min(PROMPT_TOKENS, layout.context // 2) if step == DECODE else 0
        # The control block of a typical run.
        self.inputs = {
            "position": np.array([position], np.int32),
            "count": np.array([layout.prefills.get(step, 1)], np.int32),
        }
        self.document: dict[str, Any] = {
            "step": step,
            "vocabulary": layout.vocabulary,
            "context": metadata.usable_tokens(layout.context),
            "cache_bytes": sum(layout.state_bytes),
            "has_chat_template": bool(metadata.template or metadata.affixes),
            "sections": [
                {"name": s.name, "bytes": len(s.content), "supported": not s.is_unsupported}
                for s in container.sections
            ],
        }


def chosen_graph(
    model: os.PathLike[str],
    member: str | None,
    step: str | None,
    shapes: Sequence[Shape],
    options: Options,
) -> tuple[Graph, dict[str, Any]]:
    """Return the graph that the flags name, and the inputs by name that must not be noise."""
    if not is_language_model(model):
        refuse_step(step)
        return sized_graph(read_network(model, member=member), shapes, options), {}
    refuse_flags_of_other_models(shapes, member)
    found = LanguageStep(model, step, options)
    return found.graph, found.inputs


def print_language_model(document: dict[str, Any]) -> None:
    rows = [
        (s["name"], f"{s['bytes']:,}", "" if s["supported"] else "unsupported: only text is run")
        for s in document["sections"]
    ]
    common.print_table(("section", "bytes", ""), rows)
    template = "a" if document["has_chat_template"] else "no"
    click.echo(
        f"\nA language model with a vocabulary of {document['vocabulary']:,} tokens and {template} "
        f"chat template.\nIts cache holds {document['context']:,} tokens in "
        f"{document['cache_bytes']:,} bytes."
        f"\nWhat follows is its step {document['step']}.\n"
    )
