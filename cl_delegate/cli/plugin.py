"""The `cl-delegate plugin` command."""

import click

from cl_delegate.cli.common import json_option, print_json
from cl_delegate.delegate.plugin.library import plugin_path


@click.command()
@json_option
def plugin(as_json: bool) -> None:
    """Print the path of the library for LiteRT's load_delegate, and build it if need be."""
    if as_json:
        print_json({"path": plugin_path()})
    else:
        click.echo(plugin_path())
