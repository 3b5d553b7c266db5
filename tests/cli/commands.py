"""Runs the command line inside the test process."""

import json

from click.testing import CliRunner

from cl_delegate.cli.main import main


def invoke(*arguments, text=None):
    return CliRunner().invoke(main, list(map(str, arguments)), text, catch_exceptions=False)


def document(*arguments):
    result = invoke(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)
