"""The command `python -m cl_delegate.patch`.

It replaces itself with a new Python that is patched at its start, as workers are. The program
therefore sees the arguments, the `__main__` module and the signals that it would see without it.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from typing import Any

import click

from cl_delegate.delegate.text_options import parse_assignments
from cl_delegate.errors import Error
from cl_delegate.options import PRECISIONS
from cl_delegate.patch import settings


class _Launcher(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """End the launcher's own options at -m or -c, as Python ends its own there."""
        first = next((i for i, word in enumerate(args) if word[:2] in ("-m", "-c")), len(args))
        own = super().parse_args
        own(ctx, args[:first])
        ctx.params["program"] = (*ctx.params["program"], *args[first:])
        return []


@click.command(
    cls=_Launcher,
    context_settings={"allow_interspersed_args": False, "help_option_names": ["-h", "--help"]},
)
@click.option("--device", help="An index, part of a name, gpu or cpu.")
@click.option("--precision", type=click.Choice(PRECISIONS), help="The default is f32.")
@click.option(
    "-o",
    "--option",
    "assignments",
    multiple=True,
    metavar="NAME=VALUE",
    help="Any option of load or GpuDelegate. CL_DELEGATE_OPTIONS may hold more.",
)
@click.option("-v", "--verbose", is_flag=True, help="Say where each model runs.")
@click.argument("program", nargs=-1, metavar="(SCRIPT | COMMAND | -m MODULE | -c CODE) [ARGS]...")
def launch(
    program: tuple[str, ...], assignments: tuple[str, ...], verbose: bool, **flags: Any
) -> None:
    """Run a Python program with its LiteRT models on the GPU.

    The interpreters of tflite_runtime, ai_edge_litert and tensorflow.lite are replaced, in the
    program and in its workers, whether or not those packages are installed.
    """
    if not program:
        raise click.UsageError("name a script, an installed command, -m MODULE or -c CODE")
    if sys.flags.ignore_environment or sys.flags.no_site:
        raise click.UsageError(
            "Python's flags -E, -I and -S keep the patch from being applied. Leave them out, or "
            "call cl_delegate.patch_litert() in the program."
        )
    try:
        given = {name: value for name, value in flags.items() if value is not None}
        settings.update(parse_assignments(assignments) | given, verbose)
    except Error as error:
        raise click.UsageError(str(error)) from None
    command = _command_for(*program)
    if sys.platform == "win32":  # Its exec does not wait for the new process.
        sys.exit(subprocess.call(command))
    try:
        os.execv(command[0], command)
    except OSError as error:
        raise click.ClickException(f"cannot run {command[0]}: {error.strerror}") from None


def _command_for(target: str, *arguments: str) -> list[str]:
    if not target.startswith("-") and not os.path.exists(target):
        # Commands beside this Python come first, since its environment may not be activated.
        folders = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
        if installed := shutil.which(target, path=folders):
            return [installed, *arguments]
        raise click.UsageError(f"there is no script or command {target!r}")
    python_flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]  # noqa: SLF001
    unbuffered = ["-u"] * ("-u" in sys.orig_argv[: -len(sys.argv)])
    return [sys.executable, *python_flags, *unbuffered, target, *arguments]


def main() -> None:
    launch(prog_name="python -m cl_delegate.patch", windows_expand_args=False)
