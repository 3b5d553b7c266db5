"""The `cl-delegate doctor` command."""

import sys
from pathlib import Path
from typing import Any

import click

from cl_delegate.cli import common
from cl_delegate.diagnostics import examination
from cl_delegate.diagnostics.child_process import CallFailed, ChildProcess
from cl_delegate.diagnostics.known_answers import known_answers
from cl_delegate.driver import discovery, health
from cl_delegate.errors import DeviceError, InputError, one_of, printable


@click.command()
@common.device_option
@common.json_option
def doctor(device: str | None, as_json: bool) -> None:
    """Test each storage, precision and fast path on every device, or on one.

    A feature that fails is not used afterwards. The exit status is then 3.
    """
    with ChildProcess() as child:
        try:
            found = examination.list_drivers(child, device)
        except CallFailed as error:
            raise DeviceError(f"could not list the devices: {error}") from None
        for entry in found["devices"]:
            _examine(child, entry)
    found["advice"] = None if found["devices"] else discovery.no_driver_message()
    found["passed"] = bool(found["devices"]) and all(map(_is_well, found["devices"]))
    if as_json:
        common.print_json(found)
    else:
        _print(found)
    if not found["passed"]:
        sys.exit(common.FAULT_STATUS)


def _examine(child: ChildProcess, entry: dict[str, Any]) -> None:
    checks: list[examination.Outcome] = []
    path, total = Path(entry["record"]), len(list(known_answers()))
    entry |= {"record": None, "problem": None}
    try:
        with common.progress(f"Testing device {entry['index']}") as report:
            for outcome in examination.examine(child, entry["index"]):
                checks.append(outcome)
                report(len(checks), total)
        failures = {c.feature: c.detail for c in checks if c.status == examination.FAILED}
        health.remember(path, failures)
        entry["record"] = str(path) if failures else None
    except (DeviceError, InputError) as error:
        entry["problem"] = str(error)
    entry["checks"] = [check._asdict() for check in checks]


def _is_well(entry: dict[str, Any]) -> bool:
    return not entry["problem"] and not entry["record"]


def _print(found: dict[str, Any]) -> None:
    rows = [
        (entry["name"], one_of(entry["devices"]) or "none", entry["version"][:40])
        for entry in found["platforms"]
    ]
    if rows:
        common.print_table(("platform", "devices", "version"), rows)
    for entry in found["devices"]:
        click.echo()
        click.echo(printable(f"Device {entry['index']}: {entry['name']}, driver {entry['driver']}"))
        if checks := entry["checks"]:
            common.print_table(("test", "result", ""), [list(c.values()) for c in checks])
        if entry["record"]:
            click.echo(f"What failed will not be used. That is recorded in {entry['record']}.")
        if entry["problem"]:
            click.echo(f"Problem: {printable(entry['problem'])}")
    if advice := found["advice"]:
        click.echo(advice[0].upper() + advice[1:])
    click.echo("PASSED" if found["passed"] else "FAILED")
