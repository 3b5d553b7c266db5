"""The `cl-delegate doctor` command."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from cl_delegate import files
from cl_delegate.cli import common
from cl_delegate.diagnostics import examination
from cl_delegate.diagnostics.child_process import CallFailed, ChildProcess
from cl_delegate.diagnostics.device_report import report_of
from cl_delegate.diagnostics.known_answers import known_answers
from cl_delegate.driver import discovery, health
from cl_delegate.errors import DeviceError, InputError, one_of, printable


@click.command()
@common.device_option
@click.option(
    "--report",
    type=common.PATH,
    metavar="FILE",
    help="Also write a JSON file for a bug report, with timings and nothing personal.",
)
@common.json_option
def doctor(device: str | None, report: Path | None, as_json: bool) -> None:
    """Test each built-in function, storage, precision and fast path on every device, or on one.

    A feature that fails is not used afterwards. The exit status is then 3.
    """
    if report is not None:
        common.require_writable(report, [])
    with ChildProcess() as child:
        try:
            found = examination.list_drivers(child, device)
        except CallFailed as error:
            problem = f"could not list the devices: {error}"
            _write_report(report, {"devices": [], "problem": problem, "passed": False})
            raise DeviceError(problem) from None
        for entry in found["devices"]:
            _examine(child, entry)
            if report is not None:
                entry |= examination.details_for_report(child, entry["index"])
    found["advice"] = None if found["devices"] else discovery.no_driver_message()
    found["passed"] = bool(found["devices"]) and all(map(_is_well, found["devices"]))
    if as_json:
        common.print_json(found)
    else:
        _print(found)
    _write_report(report, found)
    if not found["passed"]:
        sys.exit(common.FAULT_STATUS)


def _write_report(path: Path | None, found: dict[str, Any]) -> None:
    if path is None:
        return
    try:
        with files.replacing(path) as file:
            file.write(json.dumps(report_of(found), indent=1).encode())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    click.echo(f"Wrote the report to {path}.", err=True)


def _examine(child: ChildProcess, entry: dict[str, Any]) -> None:
    checks: list[examination.Outcome] = []
    path, total = Path(entry["record"]), len(list(known_answers()))
    entry |= {"record": None, "problem": None}
    try:
        with common.progress(f"Testing device {entry['index']}") as report:
            for outcome in examination.examine(child, entry["index"]):
                checks.append(outcome)
                report(min(len(checks), total), total)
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
            common.print_table(("test", "result", ""), [list(c.values())[:3] for c in checks])
        if entry["record"]:
            click.echo(f"What failed will not be used. That is recorded in {entry['record']}.")
        if entry["problem"]:
            click.echo(f"Problem: {printable(entry['problem'])}")
    if advice := found["advice"]:
        click.echo(advice[0].upper() + advice[1:])
    click.echo("PASSED" if found["passed"] else "FAILED")
