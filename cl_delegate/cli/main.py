"""The `cl-delegate` command."""

import io
import sys
from typing import Any

import click

from cl_delegate import __version__
from cl_delegate.cli.bench import bench
from cl_delegate.cli.devices import devices
from cl_delegate.cli.doctor import doctor
from cl_delegate.cli.dump_kernels import dump_kernels
from cl_delegate.cli.generate import chat, generate
from cl_delegate.cli.inspect import inspect
from cl_delegate.cli.plugin import plugin
from cl_delegate.cli.profile import profile
from cl_delegate.cli.run import run
from cl_delegate.cli.tune import tune
from cl_delegate.cli.verify import verify
from cl_delegate.errors import Error


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a label's letters.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except Error as error:
            raise click.ClickException(str(error)) from None


@click.group(
    "cl-delegate",
    cls=_Commands,
    commands=[
        run,
        generate,
        chat,
        inspect,
        devices,
        bench,
        profile,
        tune,
        dump_kernels,
        verify,
        doctor,
        plugin,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="cl-delegate")
def main() -> None:
    """Run LiteRT (TFLite) models on any GPU, through OpenCL."""
