"""The flags, progress display and output helpers that the commands share."""

import contextlib
import json
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from cl_delegate.errors import InputError, printable
from cl_delegate.ops.conv.convolution import VARIANT_NAMES
from cl_delegate.options import PRECISIONS, TensorStorageType

_Command = TypeVar("_Command", bound=Callable[..., Any])
_SECONDS_BETWEEN_LINES = 3.0
_UNWRAPPED_WIDTH = 1000

PATH = click.Path(path_type=Path, readable=False)

# The exit status of a check that ran and found something wrong. 1 is an error, and 2 bad usage.
FAULT_STATUS = 3

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")

member_option = click.option(
    "--member", metavar="NAME", help="The model to use, if MODEL is a bundle such as a .task file."
)

device_option = click.option(
    "--device", help='An index from `devices`, part of a name, "gpu" or "cpu".'
)


def _parse_nodes(context: click.Context, parameter: click.Parameter, text: str | None) -> list[int]:
    indices: set[int] = set()
    for part in text.split(",") if text else ():
        match = re.fullmatch(r"\s*(\d{1,6})(?:-(\d{1,6}))?\s*", part)
        span = match and range(int(match[1]), int(match[2] or match[1]) + 1)
        if not span:
            raise InputError(f"--float32-nodes takes indices such as 3,7,10-14, not {part!r}")
        indices.update(span)
    return sorted(indices)


_MODEL_OPTIONS = (
    device_option,
    click.option("--precision", type=click.Choice(PRECISIONS), default="f32", show_default=True),
    click.option(
        "--float32-nodes",
        metavar="3,7,10-14",
        callback=_parse_nodes,
        help="Nodes that stay in float32 in half precision. `verify` finds them.",
    ),
    click.option(
        "--storage",
        type=click.Choice(list(TensorStorageType.__members__), case_sensitive=False),
        help="Force one storage for the activations.",
    ),
    click.option(
        "--conv-variant",
        type=click.Choice(VARIANT_NAMES),
        help="Force one algorithm on every convolution that it can run.",
    ),
    click.option("--fusion/--no-fusion", default=True, help="Fuse operators into one kernel."),
    click.option(
        "--chaining/--no-chaining", default=None, help="Run many kernels in a single launch."
    ),
    click.option(
        "--vendor-kernels/--no-vendor-kernels",
        default=True,
        help="Use a vendor's own instructions.",
    ),
    click.option(
        "--matrix-units/--no-matrix-units", default=True, help="Use the GPU's matrix unit."
    ),
)


tuning_option = click.option(
    "--use-tuning/--no-use-tuning", default=True, help="Use what `tune` has stored."
)

stored_plans_option = click.option(
    "--store-plans/--no-store-plans",
    default=True,
    help="Keep the plan, with its weights, in the cache folder for the next start.",
)


def model_options(command: _Command) -> _Command:
    """Add the flags that correspond to keywords of `load`."""
    for option in reversed(_MODEL_OPTIONS):
        command = option(command)
    return command


@contextlib.contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Show a progress bar on a terminal, or else print a status line every few seconds.

    Yield a callback that takes (done, total), where a total of 0 means unknown.
    """
    console = Console(stderr=True)
    if console.is_terminal:
        columns = TextColumn(description), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        with Progress(*columns, console=console, transient=True) as bar:
            task = bar.add_task(description, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total or None)
        return
    state, finished = [""], threading.Event()

    def note(done: int, total: int) -> None:
        state[0] = f": {done} of {total}" if total else f": {done}"

    def print_lines() -> None:  # Runs in a thread, since a single build can take the whole wait.
        while not finished.wait(_SECONDS_BETWEEN_LINES):
            click.echo(description + state[0], err=True)

    printer = threading.Thread(target=print_lines, daemon=True)
    printer.start()
    try:
        yield note
    finally:
        finished.set()
        printer.join()


def require_writable(output: Path, sources: Sequence[Path]) -> None:
    if output.is_dir() or not os.access(output.parent, os.W_OK):
        raise InputError(f"cannot write {output}; name a file in a folder that can be written")
    if output.exists() and any(output.samefile(source) for source in sources):
        raise InputError(f"writing would overwrite {output}, which this command reads")


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table. Escape the cells, because their text may come from an untrusted model."""
    table = Table(*header, box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = _UNWRAPPED_WIDTH
    console.print(table)


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2, allow_nan=False))


def shape_text(shape: Sequence[int]) -> str:
    return "x".join("?" if size < 0 else str(size) for size in shape) or "scalar"
