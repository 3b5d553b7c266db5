"""The collection and printing of compiler reports for `inspect --passes` and `--explain`."""

from typing import Any

import click

from cl_delegate.compiler.compilation import Compilation, Observer, PassReport
from cl_delegate.compiler.passes.listing import listing


class PassLog:
    """The passes' reports. A model with control flow is compiled in parts, numbered from 0."""

    def __init__(self, *, passes: bool, declines: bool) -> None:
        self._wants_passes, self._wants_declines = passes, declines
        self._passes: list[dict[str, Any]] = []
        self._declines: list[dict[str, Any]] = []
        self._parts = 0

    def observer(self) -> Observer | None:
        """Return the observer for the next part, or None if neither flag was given."""
        part, self._parts = self._parts, self._parts + 1
        previous: list[str] = []

        def observe(report: PassReport, state: Compilation) -> None:
            self._declines += [
                {"pass": report.name, "subgraph": decline.node.subgraph}
                | {"node": decline.node.index, "message": str(decline)}
                for decline in report.declines
            ]
            if self._wants_passes:
                lines = listing(state.graph, state.groups, [step.variant for step in state.steps])
                self._passes.append(
                    {"part": part, "name": report.name, "milliseconds": 1e3 * report.seconds}
                    | {"graph": None if lines == previous else lines}
                )
                previous[:] = lines

        return observe if self._wants_passes or self._wants_declines else None

    def document(self) -> dict[str, Any]:
        passes = {"passes": self._passes} if self._wants_passes else {}
        return passes | ({"declined": self._declines} if self._wants_declines else {})

    def print(self) -> None:
        if self._passes:
            click.echo()
        for entry in self._passes:
            part = f" of part {entry['part']}" if self._parts > 1 else ""
            heading = f"Pass {entry['name']}{part}, {entry['milliseconds']:.2f} ms:"
            lines = entry["graph"]
            click.echo(f"{heading} same graph" if lines is None else "\n  ".join([heading, *lines]))
        if self._wants_declines and self._parts:
            lines = [f"{entry['pass']}: {entry['message']}" for entry in self._declines]
            click.echo("\n  ".join(["\nDeclined:", *lines]) if lines else "\nNothing was declined.")
