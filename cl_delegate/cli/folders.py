"""The batch mode of `run`, which processes many files and writes a line of JSON for each."""

import json
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click

from cl_delegate.cli import common
from cl_delegate.errors import Error, InputError, printable

FORMAT = 1
SUFFIX = ".jsonl"
# Decoding a photo takes longer than inference on a GPU, and Pillow releases the GIL.
_READERS = min(8, os.cpu_count() or 1)
_Inputs = TypeVar("_Inputs")


class Totals(NamedTuple):
    files: int
    failed: int


def list_files(given: Sequence[Path], own: Sequence[Path]) -> list[Path]:
    """List the given files and, recursively and sorted by name, those in the given folders.

    Skip hidden files and the command's `own` files. A folder that cannot be listed is returned as
    if it were a file, so that it gets an error line.
    """
    seen = {os.path.realpath(path) for path in own}

    def below(folder: Path) -> Iterator[Path]:
        seen.add(os.path.realpath(folder))  # A symbolic link may form a cycle.
        try:
            names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
        except OSError:
            yield folder
            return
        for path in (folder / name for name in names):
            if os.path.realpath(path) not in seen:
                yield from below(path) if os.path.isdir(path) else [path]

    if missing := [path for path in given if not os.path.exists(path)]:
        raise InputError(f"cannot read {missing[0]}: it does not exist. Check the path.")
    found = [file for path in given for file in (below(path) if os.path.isdir(path) else [path])]
    if not found:
        raise InputError("there is no file to run the model on")
    return found


def partial_path(output: Path) -> Path:
    return output.with_name(output.name + ".partial")


def write_results(
    paths: Sequence[Path],
    read: Callable[[Path], _Inputs],
    compute: Callable[[_Inputs], list[dict[str, Any]]],
    output: Path,
) -> Totals:
    """Run each file and write its result as a line of JSON.

    An existing `output` is replaced only at the end. After an interruption, the lines so far are in
    the partial file.
    """
    output = Path(os.path.realpath(output)) if output.is_symlink() else output
    partial, done, failed = partial_path(output), 0, 0
    try:
        with (
            partial.open("w", encoding="ascii", buffering=1) as file,
            common.progress("Running") as report,
        ):
            for path, inputs in _read_ahead(paths, read):
                report(done, len(paths))
                line: dict[str, Any] = {"format": FORMAT, "file": str(path)}
                try:
                    line["outputs"] = compute(inputs.result())
                except Error as error:
                    line["error"] = message = str(error)
                    named = message if str(path) in message else f"{path}: {message}"
                    click.echo(f"Skipped: {printable(named)}", err=True)
                    failed += 1
                file.write(json.dumps(line, allow_nan=False) + "\n")
                done += 1
        partial.replace(output)
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from None
    finally:
        if done and partial.exists():
            click.echo(f"The results so far are in {partial}.", err=True)
    return Totals(done, failed)


def _read_ahead(
    paths: Sequence[Path], read: Callable[[Path], _Inputs]
) -> Iterator[tuple[Path, Future[_Inputs]]]:
    """Read the files in threads and yield them in order, keeping only a few in memory."""
    with ThreadPoolExecutor(_READERS) as pool:
        waiting: deque[tuple[Path, Future[_Inputs]]] = deque()
        for path in paths:
            waiting.append((path, pool.submit(read, path)))
            if len(waiting) > 2 * _READERS:
                yield waiting.popleft()
        yield from waiting
